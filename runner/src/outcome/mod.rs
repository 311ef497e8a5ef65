//! What a run or a check reports, as data and in words for a model.

mod report;
mod wording;

pub use report::*;
pub(crate) use wording::shorten;
