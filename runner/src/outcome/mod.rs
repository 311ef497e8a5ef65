//! What a run or a check reports, as data and in words for a model.

mod answer;
mod question;
mod report;
mod wording;

pub use answer::{Answer, Reply};
pub use question::{ApprovalRequest, Question, RuleRecord};
pub use report::*;
pub(crate) use wording::shorten;
