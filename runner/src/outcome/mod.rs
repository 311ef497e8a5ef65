//! What a run or a check reports, as data and in words for a model.

mod answer;
mod report;
mod wording;

pub use answer::{Answer, Reply};
pub use report::*;
pub(crate) use wording::shorten;
