//! The tools that code can call.

mod catalogue;
pub mod configured;
mod misfit;
mod naming;
mod offer;
mod schema;
mod spec;
mod timeout;
mod toolbox;
mod typing;
mod undelivered;

pub(crate) use catalogue::{FIND_TOOLS, Query, index};
pub(crate) use misfit::Misfit;
pub(crate) use naming::{identifier, is_predefined, is_provided, may_reach_any_global, words_of};
pub(crate) use offer::Offer;
pub use spec::ToolSpec;
pub(crate) use timeout::late;
pub(crate) use toolbox::Toolbox;
pub(crate) use typing::{parameter_names, signatures};
pub(crate) use undelivered::{failure, undelivered};
