//! The Model Context Protocol door: one tool, `execute_code`, on stdio or HTTP.

mod approval;
mod handler;
pub mod http;
mod parked;
mod result;
mod run;
mod shelf;
pub mod stdio;
mod summary;
mod verbatim;
