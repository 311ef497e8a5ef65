//! Runs model-written Python in a kernel-confined CPython, under WebAssembly policies.

pub mod analysis;
pub mod audit;
pub mod config;
mod digest;
pub mod folders;
pub mod json;
pub mod outcome;
pub mod policy;
pub mod reload;
mod stamp;
pub mod telemetry;
pub mod text;
pub mod tools;
pub mod workbench;
