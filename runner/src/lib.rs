//! Runs model-written Python in a kernel-confined CPython, under WebAssembly policies.
//!
//! Start one [`Runner`] and share it. Each [`Request`] is checked by the policies, approved where
//! they ask for that, and run in a fresh process. A [`Host`] answers its tool calls.
//!
//! ```
//! use std::sync::Arc;
//!
//! use codeward::{BoxFuture, Config, Host, Json, Request, Runner, Status, ToolSpec};
//!
//! struct Shop;
//!
//! impl Host for Shop {
//!     fn call_tool(&self, _name: &str, _arguments: Json) -> BoxFuture<'static, Result<Json, String>> {
//!         Box::pin(async { Ok(Json::of(&[12, 30])) })
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> anyhow::Result<()> {
//! let runner = Runner::start(Config::default()).await?;
//! let request = Request {
//!     code: "sum(await prices())".into(),
//!     tools: vec![ToolSpec { name: "prices".into(), ..ToolSpec::default() }],
//!     ..Request::default()
//! };
//! let outcome = runner.execute(request, Arc::new(Shop)).await?;
//! assert_eq!((outcome.status, outcome.result), (Status::Ok, Some(Json::of(&42))));
//! runner.drain().await;
//! # Ok(())
//! # }
//! ```

pub mod analysis;
pub mod audit;
mod capacity;
pub mod config;
mod descriptors;
mod digest;
pub mod doctor;
mod engine;
pub mod folders;
pub mod json;
pub mod mcp;
pub mod memory;
mod offload;
pub mod outcome;
pub mod policy;
mod process_group;
mod queue;
mod random;
pub mod reload;
mod rpc;
pub mod serve;
mod stamp;
mod store;
pub mod telemetry;
pub mod text;
pub mod tools;
mod web;
pub mod workbench;
mod worker;

pub use config::Config;
pub use engine::{
    ApprovalRequest, Approver, Checker, Description, Host, Inbox, NoHost, Remit, Request,
    Resumption, Review, ReviewError, RunError, RunInfo, Runner, Saved, Search, Stage, Stream,
    Subject,
};
pub use futures_util::future::BoxFuture;
pub use json::Json;
pub use outcome::{Answer, Outcome, Question, Status, Verdict};
pub use tokio_util::sync::CancellationToken;
pub use tools::ToolSpec;
pub use worker::{Confinement, Content, GivenFile, Interpreter};
