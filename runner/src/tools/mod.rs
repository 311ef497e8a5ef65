//! The tools that code can call.

pub mod configured;
mod spec;

pub use spec::ToolSpec;
