//! The tools that code can call.

pub mod configured;
mod schema;
mod signature;
mod spec;
mod toolbox;

pub(crate) use signature::signatures;
pub use spec::ToolSpec;
pub(crate) use toolbox::Toolbox;
