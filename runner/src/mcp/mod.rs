//! The Model Context Protocol door: one tool, `execute_code`, on stdio or HTTP.

mod approval;
mod handler;
pub mod http;
mod parked;
mod result;
mod run;
pub mod stdio;
mod verbatim;

/// 128 random bits, which nobody can guess and no other replica will repeat.
fn random_id() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system provides random numbers");
    format!("{:032x}", u128::from_ne_bytes(bytes))
}
