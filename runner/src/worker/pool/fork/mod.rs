//! Workers forked from a template.

mod briefing;
mod forked;
mod forker;
mod keeper;
mod newborn;
mod rights;
mod template;

pub use forker::{Forker, can_fork};
pub use newborn::Newborn;
