//! What a caller hands to the runner.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::config::Mount;
use crate::json::Json;
use crate::outcome::Answer;
pub use crate::outcome::ApprovalRequest;
use crate::tools::ToolSpec;
use crate::worker::GivenFile;

/// Code to run or to check.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Python, perhaps inside one Markdown fence.
    pub code: String,
    /// Tools that the [`Host`] answers, beside the configured ones.
    pub tools: Vec<ToolSpec>,
    /// In place of `tools`, for many tools that go with many runs: clones of one `Arc` cost a run
    /// nothing, however many tools they hold.
    pub toolset: Option<Arc<[ToolSpec]>>,
    /// They are in the working directory when the code starts.
    pub files: Vec<GivenFile>,
    /// Variables that the code starts with.
    pub inputs: BTreeMap<String, Json>,
    /// For this run alone, beside the profile's. A session gets its own when it is opened.
    pub mounts: Vec<Mount>,
    /// From [`Runner::open_session`](crate::Runner::open_session).
    pub session: Option<String>,
    /// The interpreter exits after this call, as it does after a script, and the session closes.
    pub end_session: bool,
    /// A question ends the request with the status `paused`, and the [`Host`] is not asked.
    pub pause: bool,
    /// With `pause`: each question still expires after `approval_timeout_seconds`, and the run soon
    /// after. It keeps its worker for that long.
    pub questions_expire: bool,
    /// Whether the [`Host`] gets output as it comes. The outcome holds it in any case.
    pub stream: bool,
    /// One of the configuration's profiles. A session's calls have the one that it was opened with.
    pub profile: Option<String>,
    /// For policies and the audit log.
    pub labels: BTreeMap<String, String>,
    /// Who asks. Only they can use their sessions.
    pub caller: Option<String>,
    /// W3C Trace Context: the caller's span, of which the run's becomes a child.
    pub traceparent: Option<String>,
    /// Shortens the configured time limit.
    pub timeout_seconds: Option<f64>,
    /// Files are saved here, whatever their size, and not put in the outcome. The folder is made
    /// when the first file needs it.
    pub output_folder: Option<std::path::PathBuf>,
    /// Ends the run, with the status `cancelled`.
    pub cancel: CancellationToken,
}

impl Request {
    /// Its `toolset`, or else its `tools`.
    pub(super) fn own_tools(&self) -> &[ToolSpec] {
        self.toolset.as_deref().unwrap_or(&self.tools)
    }

    /// The memory that it takes, with the copies that are made of it.
    pub(super) fn bytes(&self) -> usize {
        let texts = self.code.len() + self.traceparent.as_ref().map_or(0, String::len);
        let lists =
            self.label_bytes() + Self::bytes_of(&self.tools) + Self::input_bytes(&self.inputs);
        3 * (texts + lists) + self.files.iter().map(GivenFile::bytes).sum::<usize>()
    }

    pub(super) fn input_bytes(inputs: &BTreeMap<String, Json>) -> usize {
        inputs.iter().map(|(name, value)| name.len() + value.as_str().len()).sum()
    }

    pub(super) fn label_bytes(&self) -> usize {
        self.labels.iter().map(|(key, value)| key.len() + value.len() + 1).sum()
    }

    pub(crate) fn bytes_of(tools: &[ToolSpec]) -> usize {
        tools.iter().map(|tool| size_of::<ToolSpec>() + tool.text_bytes()).sum()
    }
}

/// Answers for a paused run. All else is as in the request with which it began.
#[derive(Clone, Debug, Default)]
pub struct Resumption {
    /// From the outcome.
    pub paused: String,
    /// Each with its question's id. A question that gets none stays open.
    pub answers: Vec<(String, Answer)>,
    /// In place of the tools that the run began with.
    pub tools: Option<Arc<[ToolSpec]>>,
    /// Whether the [`Host`] gets output that no earlier one has had.
    pub stream: bool,
    /// Only the run's own caller can resume it.
    pub caller: Option<String>,
    /// With a caller, it must be the run's.
    pub profile: Option<String>,
    /// As in a [`Request`].
    pub traceparent: Option<String>,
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

    /// For a host whose tools do not stop when their future is dropped. `withdrawn` says that the
    /// code has stopped waiting; the call counts as in flight until the future is done.
    fn start_tool(
        &self,
        name: &str,
        arguments: Json,
        withdrawn: CancellationToken,
    ) -> BoxFuture<'static, Result<Json, String>> {
        until(withdrawn, self.call_tool(name, arguments))
    }

    /// For a tool that `checks_arguments`, before a person is asked about a call. After an error
    /// nobody is asked, and the code gets its text. It must not act.
    fn check_call(&self, _name: &str, _arguments: Json) -> BoxFuture<'static, Result<(), String>> {
        ready(Ok(())).boxed()
    }

    /// Asks a person. With nobody to ask, the answer is no.
    fn approve(&self, _request: ApprovalRequest) -> BoxFuture<'static, bool> {
        ready(false).boxed()
    }

    /// In place of [`Self::approve`], for a host that knows who answered, or why.
    fn answer(&self, request: ApprovalRequest) -> BoxFuture<'static, Answer> {
        self.approve(request).map(Answer::from).boxed()
    }

    /// Takes output. No more comes until the future is done.
    fn output(&self, _stream: Stream, _text: String) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }

    /// Whether nobody is there any more, so that a tool's error may only mean that its answer was
    /// lost. A run that has paused before then stays in the store, with that call in doubt.
    fn has_gone(&self) -> bool {
        false
    }

    /// Holds a queued run back while earlier outcomes lie unread, which bounds their memory.
    fn caught_up(&self) -> BoxFuture<'_, ()> {
        ready(()).boxed()
    }
}

/// Drops a call once it is withdrawn.
pub(super) fn until(
    withdrawn: CancellationToken,
    call: BoxFuture<'static, Result<Json, String>>,
) -> BoxFuture<'static, Result<Json, String>> {
    let answer = withdrawn.run_until_cancelled_owned(call);
    answer.map(|answer| answer.unwrap_or_else(|| Err("the call was withdrawn".into()))).boxed()
}

/// A host with no tools and nobody to ask.
pub struct NoHost;

impl Host for NoHost {}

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
    /// No paused run of this caller has that id, or another request has taken it up.
    #[error("{0}")]
    NotPaused(String),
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

    pub(super) fn draining() -> Self {
        Self::Unavailable("the runner is shutting down".into())
    }

    pub(crate) fn short_of_memory(limit: usize) -> Self {
        Self::Busy(format!(
            "busy: runner_memory_bytes ({limit}) has no room for this request; try again shortly"
        ))
    }

    /// As the audit log names it.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "Invalid",
            Self::UnknownSession(_) => "UnknownSession",
            Self::NotPaused(_) => "NotPaused",
            Self::Busy(_) => "Busy",
            Self::Unavailable(_) => "Unavailable",
        }
    }

    /// As the metrics name it.
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "invalid",
            Self::UnknownSession(_) => "unknown_session",
            Self::NotPaused(_) => "not_paused",
            Self::Busy(_) => "busy",
            Self::Unavailable(_) => "unavailable",
        }
    }
}
