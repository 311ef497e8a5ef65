//! Questions that only a reviewer can approve. They pass through the store, so a reviewer can answer
//! at any runner that shares it.

mod approver;
mod subject;

mod desk;
mod inbox;

pub use approver::{Approver, Remit};
pub use desk::Desk;
pub use inbox::{Inbox, Review, ReviewError};
pub use subject::Subject;
