//! What the runner and a worker say to each other.

mod channel;
mod frame;
mod order;

pub use channel::{Channel, Socket};
pub use frame::{FromWorker, Piece, Service, ToWorker, Violation};
pub use order::{Afterwards, Order, Repeat};
