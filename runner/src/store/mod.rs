//! State that outlasts a run: in a SQLite file, or in PostgreSQL for replicas. Everything here
//! blocks. The SQL is written once, over the few differences that `connection` names.

mod connection;
mod files;
mod ledger;
mod paused;
mod pool;
mod postgres;
mod questions;
mod reviews;
mod schema;
mod snapshots;
mod sqlite;
#[cfg(test)]
mod tests;
mod tls;

pub use files::sensitive_paths;
pub use ledger::{Ledger, Receipt};
pub use paused::{Bid, Claim, Claimed, LEASE, Owner, Pause, PausedRuns, Written};
pub use pool::{Failed, Store};
pub use questions::{Answers, Asking};
pub use reviews::{ReviewEntry, Reviews};
pub use snapshots::{Draft, Label, Refusal, Snapshots, Stored, Taking};
