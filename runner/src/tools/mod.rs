//! The tools that code can call.

pub mod configured;
mod naming;
mod schema;
mod signature;
mod spec;
mod timeout;
mod toolbox;

pub(crate) use signature::signatures;
pub use spec::ToolSpec;
pub(crate) use timeout::late;
pub(crate) use toolbox::Toolbox;
