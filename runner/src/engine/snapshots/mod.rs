//! Saved sessions. A snapshot has two parts. The runner writes the history that policies judge by.
//! The worker writes the rest, which code can forge, and which only another worker ever reads.

mod capture;
mod checkpoint;
mod history;
mod idle;
mod restore;

pub use capture::{Saved, delete, save, sweep};
pub use checkpoint::{checkpoint, reopen};
pub use idle::{Gates, Occasion, put_away, wake};
pub use restore::open;
