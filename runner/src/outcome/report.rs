//! Outcomes and verdicts, as data.

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize, Serializer};

use super::question::{Question, RuleRecord};
use crate::json::Json;

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The code ran to its end.
    Ok,
    /// The code raised, crashed, exited with a failure, or did not parse.
    #[default]
    Error,
    /// A policy refused the code.
    Denied,
    /// Approval was needed and not given.
    NotApproved,
    /// The time limit passed.
    Timeout,
    /// Another limit was passed.
    LimitExceeded,
    /// The caller gave up.
    Cancelled,
    /// It waits for answers. Only a request with `pause` ends so.
    Paused,
}

/// Everything that one run did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    /// The run's id, as in the audit log.
    pub id: String,
    /// How it ended.
    pub status: Status,
    /// All that a model should read, within `limits.text_chars`.
    pub text: String,
    /// What was printed.
    pub stdout: String,
    /// What was printed to standard error.
    pub stderr: String,
    /// Whether `stdout` was cut at its limit.
    pub stdout_truncated: bool,
    /// Whether `stderr` was cut at its limit.
    pub stderr_truncated: bool,
    /// The last expression, or else the variable `result`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    /// Why it did not end well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<CodeError>,
    /// What the policies found.
    pub findings: Vec<Finding>,
    /// New and changed files.
    pub files: Vec<ReturnedFile>,
    /// Every tool call, in the order made.
    pub tool_calls: Vec<ToolCall>,
    /// This call ended its session, and with it the variables and files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub session_lost: bool,
    /// For the first call since its session was restored, what the snapshot did not keep.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// For a paused run, the id with which to resume it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<String>,
    /// Its open questions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<Question>,
}

impl Outcome {
    /// About how large it is.
    pub(crate) fn bytes(&self) -> usize {
        let files =
            self.files.iter().map(|it| it.path.len() + it.data.as_ref().map_or(0, Vec::len));
        let listed = self.files.len() + self.findings.len() + self.tool_calls.len();
        let result = self.result.as_ref().map_or(0, |result| result.as_str().len());
        let error = self.error.as_ref().map_or(0, |it| it.message.len() + it.traceback.len());
        let shown = self.pending.iter().map(|it| &it.request);
        let shown =
            shown.map(|it| it.code.len() + it.arguments.as_ref().map_or(0, |it| it.as_str().len()));
        self.stdout.len()
            + self.stderr.len()
            + shown.sum::<usize>()
            + result
            + error
            + files.sum::<usize>()
            + 100 * listed
    }
}

/// The answer of a check: `ok`, `denied` or `error`.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    /// Whether the code would be run.
    pub status: Status,
    /// What the policies found.
    pub findings: Vec<Finding>,
    /// Why the code could not be analysed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<CodeError>,
}

/// A failure, in Python's terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodeError {
    /// The exception's class, or the runner's name for the cause.
    #[serde(rename = "type")]
    pub kind: String,
    /// What went wrong.
    pub message: String,
    /// The innermost line of the code itself, from 1.
    pub line: Option<u32>,
    /// As Python prints it, without the runner's frames.
    pub traceback: String,
}

impl CodeError {
    /// An error that has no place in the code.
    pub fn new(kind: &str, message: impl Into<String>) -> Self {
        let message = message.into();
        let traceback = format!("{kind}: {message}\n");
        Self { kind: kind.into(), message, line: None, traceback }
    }
}

/// One objection of one policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The policy's name in the configuration.
    pub policy: String,
    /// The rule's stable id.
    pub rule: String,
    /// What is wrong.
    pub message: String,
    /// What to write instead.
    pub help: String,
    /// From 1.
    pub line: u32,
    /// From 1, in characters.
    pub column: u32,
    /// False under `mode = "monitor"`.
    pub enforced: bool,
    /// The bytes of the checked text to underline.
    #[serde(skip)]
    pub span: std::ops::Range<usize>,
}

impl From<&Finding> for RuleRecord {
    fn from(finding: &Finding) -> Self {
        Self { policy: finding.policy.clone(), rule: finding.rule.clone() }
    }
}

/// A file that the code made or changed.
#[derive(Clone, Debug, Serialize)]
pub struct ReturnedFile {
    /// Relative to the private working directory, or absolute under a mount's `path`.
    pub path: String,
    /// Guessed from the extension.
    pub media_type: String,
    /// In bytes.
    pub size: u64,
    /// The content; base64 in JSON.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_base64")]
    pub data: Option<Vec<u8>>,
    /// Where it was saved instead, if the request named a folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<std::path::PathBuf>,
    /// Why there is no content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<String>,
}

fn as_base64<S: Serializer>(data: &Option<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&Base64Display::new(data.as_deref().unwrap_or_default(), &STANDARD))
}

/// A tool call and how it ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The tool.
    pub name: String,
    /// `ok`, `error`, `denied`, `not_approved` or `cancelled`.
    pub status: Status,
}

impl Status {
    /// The name that JSON uses.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Denied => "denied",
            Self::NotApproved => "not_approved",
            Self::Timeout => "timeout",
            Self::LimitExceeded => "limit_exceeded",
            Self::Cancelled => "cancelled",
            Self::Paused => "paused",
        }
    }
}
