//! Takes a request through the queue, the policies and any approval to a worker, and reports what
//! happened. Each module here uses only those listed before it.

mod request;

mod charges;
mod ending;
mod foresight;
mod output;
mod review;
mod roster;
mod rulebook;

mod witness;

mod approval;
mod case;

mod checker;
mod given;
mod helpers;
mod packages;
mod profile;
mod record;

mod pause;
mod profiles;

mod screening;

mod calls;
mod screened_files;

mod describe;
mod sessions;
mod supervisor;
mod trial;

mod server;

mod examination;
mod execution;

mod snapshots;

mod run;

mod resumption;

mod runner;

pub use checker::Checker;
pub use describe::{Description, Search};
pub use request::{ApprovalRequest, Host, NoHost, Request, Resumption, RunError, Stream};
pub use review::{Approver, Inbox, Remit, Review, ReviewError, Subject};
pub use roster::{RunInfo, Stage};
pub use runner::Runner;
pub use snapshots::Saved;
