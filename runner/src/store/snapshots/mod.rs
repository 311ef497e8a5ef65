//! Saved sessions: whose each is, how large, and until when. Nothing here looks inside one.
//!
//! A snapshot's row is written before its bytes and deleted after them. So whatever a crash leaves
//! has a row, which lapses and is swept.

mod blobs;
mod catalogue;
mod draft;

pub use catalogue::{Refusal, Snapshots, Stored, Taking};
pub use draft::{Draft, Label};
