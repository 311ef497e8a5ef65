//! Workers forked from a template.

mod forked;
mod forker;
mod template;

pub use forker::{Forker, can_fork};
