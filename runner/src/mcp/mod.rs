//! The Model Context Protocol door: `execute_code` and `find_tools`, on stdio or HTTP.

mod approval;
mod batch;
mod exchange;
mod handler;
pub mod http;
mod identity;
mod listing;
mod parked;
mod paused;
mod progress;
mod result;
mod run;
mod shelf;
pub mod stdio;
mod summary;
mod verbatim;
