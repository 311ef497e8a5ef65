//! The endpoints at which reviewers read and answer questions, and a client of them.

mod client;
pub(super) mod endpoints;
mod wire;

pub use client::Client;
pub use wire::{Listing, Shown};
