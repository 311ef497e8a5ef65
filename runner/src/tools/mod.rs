//! The tools that code can call.

mod spec;

pub use spec::ToolSpec;
