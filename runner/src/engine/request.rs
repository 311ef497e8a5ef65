//! What a caller hands to the runner.

use std::collections::BTreeMap;
use std::future::ready;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::json::Json;
use crate::tools::ToolSpec;

/// Code to run or to check.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Python, perhaps inside one Markdown fence.
    pub code: String,
    /// Tools that the [`Host`] answers, beside the configured ones.
    pub tools: Vec<ToolSpec>,
    /// From [`Runner::open_session`](crate::Runner::open_session).
    pub session: Option<String>,
    /// Whether the [`Host`] gets output as it comes. The outcome holds it in any case.
    pub stream: bool,
    /// For policies and the audit log.
    pub labels: BTreeMap<String, String>,
    /// Who asks. Only they can use their sessions.
    pub caller: Option<String>,
    /// Shortens the configured time limit.
    pub timeout_seconds: Option<f64>,
    /// Files are saved here, whatever their size, and not put in the outcome. The folder is made
    /// when the first file needs it.
    pub output_folder: Option<std::path::PathBuf>,
    /// Ends the run, with the status `cancelled`.
    pub cancel: CancellationToken,
}

/// The caller's side of a run. When the runner no longer needs an answer, it drops the future.
pub trait Host: Send + Sync {
    /// Calls a tool of the request, once its arguments and the approvers allow that. The code gets
    /// an error's text as a `ToolError`.
    fn call_tool(&self, name: &str, _arguments: Json) -> BoxFuture<'static, Result<Json, String>> {
        ready(Err(format!("nothing here implements {name}"))).boxed()
    }

    /// Asks a person. With nobody to ask, the answer is no.
    fn approve(&self, _request: ApprovalRequest) -> BoxFuture<'static, bool> {
        ready(false).boxed()
    }

    /// Takes output. No more comes until the future is done.
    fn output(&self, _stream: Stream, _text: String) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }

    /// Holds a queued run back while earlier outcomes lie unread, which bounds their memory.
    fn caught_up(&self) -> BoxFuture<'_, ()> {
        ready(()).boxed()
    }
}

/// A host with no tools and nobody to ask.
pub struct NoHost;

impl Host for NoHost {}

/// A question for a person.
#[derive(Clone, Debug, Serialize)]
pub struct ApprovalRequest {
    /// Why approval is needed.
    pub reason: String,
    /// The checked text.
    pub code: String,
    /// The tool, if the question is about one call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// That call's real arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Json>,
}

/// Where output was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// Why a request has no outcome. None of its code has run.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    /// The request is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The session was never opened, or is closed.
    #[error("{0}")]
    UnknownSession(String),
    /// Too much is under way; try again.
    #[error("{0}")]
    Busy(String),
    /// The runner is draining, cannot write its audit log, or cannot get a worker.
    #[error("{0}")]
    Unavailable(String),
}

impl RunError {
    pub(super) fn unavailable(cause: anyhow::Error) -> Self {
        Self::Unavailable(format!("{cause:#}"))
    }

    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "invalid",
            Self::UnknownSession(_) => "unknown_session",
            Self::Busy(_) => "busy",
            Self::Unavailable(_) => "unavailable",
        }
    }
}
