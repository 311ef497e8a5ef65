//! The Model Context Protocol door: one tool, `execute_code`, on stdio or HTTP.

mod approval;
mod handler;
pub mod http;
mod parked;
mod result;
mod run;
pub mod stdio;
mod verbatim;

fn random_id() -> String {
    crate::random::id().expect("the system provides random numbers")
}
