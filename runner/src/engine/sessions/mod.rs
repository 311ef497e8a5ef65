//! Sessions: one worker, kept stopped between calls.

mod state;
mod table;

pub use state::{Beginning, MAX_CODE_BYTES, Ran, State};
pub use table::{Session, Sessions};
