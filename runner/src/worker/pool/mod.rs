//! Starting workers, keeping spare ones, and ending them.

mod bytecode;
#[cfg(windows)]
mod callback;
mod fonts;
#[cfg(target_os = "linux")]
mod fork;
mod handle;
pub mod holdings;
mod launcher;
mod pipe;
mod probe;
mod shards;
mod spares;
mod spawn;
mod supply;
mod warm;
mod warmth;

pub use handle::{Exit, Process, Worker};
pub use probe::Probed;
pub use supply::{Demand, FirstCode, Pool};
pub use warm::Packages;
