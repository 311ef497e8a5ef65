//! Source to [`Program`]: what the code imports, reaches and calls. Pure.

mod program;

pub use program::*;
