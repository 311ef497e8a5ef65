//! Runs that end their request at a question, and go on when another brings the answer.

mod journal;
mod origin;
mod position;
mod relay;

mod kept;
mod report;

mod pausable;

pub use journal::{Asked, Decided, Due};
pub use kept::{Pauses, Wake};
pub use origin::Checkpoint;
pub use pausable::{Halt, Pausable};
pub use relay::{Ended, Listener};
pub use report::{diverged, lost, paused};
