//! The tools that code can call.

mod catalogue;
pub mod configured;
mod misfit;
mod naming;
mod schema;
mod signature;
mod spec;
mod timeout;
mod toolbox;

pub(crate) use catalogue::{FIND_TOOLS, Query, index};
pub(crate) use misfit::Misfit;
pub(crate) use naming::{is_predefined, may_reach_any_global, words_of};
pub(crate) use signature::signatures;
pub use spec::ToolSpec;
pub(crate) use timeout::late;
pub(crate) use toolbox::Toolbox;
