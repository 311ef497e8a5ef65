//! Workers forked from a template, and confined by the kernel.

mod forked;
mod forker;
mod metadata;
mod plan;
mod readable;
mod root;
mod ruleset;
mod seccomp;
mod steps;
mod template;

pub use forked::holdings;
pub use forker::{Forker, can_fork};
pub use metadata::change_metadata;
