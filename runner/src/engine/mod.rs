//! The way of one run: analysis, policies, approval, a worker, and the outcome.

mod admission;
mod calls;
mod checker;
mod describe;
mod execution;
mod output;
mod request;
mod run;
mod runner;
mod sessions;

pub use checker::Checker;
pub use describe::Description;
pub use request::{ApprovalRequest, Host, NoHost, Request, RunError, Stream};
pub use runner::Runner;
