//! What the runner has only so much of, and how it is divided. Nothing here needs a process.

mod budget;
mod scheduler;
mod shares;

pub use budget::{Budget, Held, Hold};
pub use scheduler::{Full, Place, Scheduler};
pub use shares::{Caps, Claimant, Shares};
