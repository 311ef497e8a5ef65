//! The runner's readers of hostile bytes, included by path so that fuzzing builds no Wasmtime.
// The runner lints these modules, where much of what is public here is not.
#![allow(clippy::all, dead_code, unused_imports)]

#[path = "../../runner/src/analysis/mod.rs"]
pub mod analysis;
#[path = "../../runner/src/worker/protocol/frame.rs"]
pub mod frame;
#[path = "../../runner/src/json/mod.rs"]
pub mod json;
#[path = "../../runner/src/rpc/message.rs"]
pub mod message;
#[path = "../../runner/src/outcome/mod.rs"]
pub mod outcome;
