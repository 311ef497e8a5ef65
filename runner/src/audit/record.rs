//! The log's lines. Old logs must stay readable: add fields with defaults, and change none.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use crate::config::Mode;
use crate::json::Json;
pub use crate::outcome::RuleRecord;
use crate::outcome::{Finding, Status};
use crate::policy::{Amount, Context, Decision, Origins, PolicyInfo};
use crate::tools::ToolSpec;

/// The format that this release writes.
pub const VERSION: u32 = 1;
/// A line refers only to a `tools` line in the same file, which ends at most this far before it.
pub const TOOLS_REACH_BYTES: u64 = 16 << 20;
/// Tools that take more than this get a line of their own.
const INLINE_TOOL_BYTES: usize = 16 << 10;

/// What every line starts with.
#[derive(Debug, Serialize, Deserialize)]
pub struct Header<'a> {
    /// The format.
    pub version: u32,
    /// `run`, `tool_call`, `tools` or `reload`.
    pub kind: &'a str,
}

/// A `run` line: all that it takes to decide the run again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunRecord {
    /// Random, and shared with the run's `tool_call` lines.
    pub id: String,
    /// When it was received, in RFC 3339.
    pub time: String,
    /// How it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// As it was sent.
    pub code: String,
    /// The code or a label is not exactly what the policies saw.
    #[serde(default, skip_serializing_if = "is_false")]
    pub masked: bool,
    /// What the run was given, and who asked.
    #[serde(serialize_with = "without_many_tools")]
    pub context: Arc<Context>,
    /// Names the `tools` line that stands for the context's tools, if they are many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools_sha256: Option<String>,
    /// The session that it was a call of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionRecord>,
    /// The set that judged it.
    pub policies: Vec<PolicyRecord>,
    /// What the policies found.
    pub findings: Vec<Finding>,
    /// Absent if the code did not get past the validators.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalRecord>,
    /// Whether the code was handed to a worker.
    pub started: bool,
    /// In the order made.
    pub tool_calls: Vec<CallRecord>,
    /// New and changed files.
    pub files: Vec<FileRecord>,
    /// Why it did not end well. The message is left out: it may hold anything that the code saw.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorRecord>,
    /// From receipt to outcome.
    pub seconds: f64,
}

/// A `tool_call` line, written before the call is made.
#[derive(Serialize)]
pub(super) struct CallAhead<'a> {
    pub run: &'a str,
    pub index: usize,
    pub time: String,
    pub name: &'a str,
    pub arguments: &'a Json,
    pub approval: Option<&'a ApprovalRecord>,
    /// On a run's first such line, since a crash would leave no `run` line to hold the code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_so_far: Option<RunRecord>,
}

/// A `tools` line.
#[derive(Serialize, Deserialize)]
pub struct ToolsRecord {
    /// The digest of `tools`, as they are written.
    pub sha256: String,
    /// As a context holds them.
    pub tools: Arc<[ToolSpec]>,
}

/// A `reload` line.
#[derive(Serialize)]
pub(super) struct Reload<'a> {
    pub time: String,
    /// If not, the policies and tools from before stay in force.
    pub ok: bool,
    pub changes: &'a [ChangeRecord],
    /// Those now in force at the top level.
    pub policies: Vec<PolicyRecord>,
}

/// A key of the configuration that differs. Its value is left out, since it may be a secret.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChangeRecord {
    /// Its dotted path, in which an `id` names an entry of a list.
    pub key: String,
    /// `added`, `removed` or `changed`.
    pub change: &'static str,
}

/// A run's place in its session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionRecord {
    /// The session.
    pub id: String,
    /// How many of its runs had started before this one.
    pub earlier_runs: usize,
}

/// Exactly which policy judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRecord {
    /// Its name in the configuration.
    pub name: String,
    /// The component's digest.
    pub sha256: String,
    /// The digest of its settings.
    pub settings_sha256: String,
    /// Whether its decisions counted.
    pub mode: Mode,
}

/// What the approvers decided about a run or a call, and what a person answered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovalRecord {
    /// The strictest enforced decision.
    pub decision: Decision,
    /// The rules behind it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleRecord>,
    /// As the person or the code was told.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Whether the question was for a reviewer.
    #[serde(default, skip_serializing_if = "is_false")]
    pub needs_reviewer: bool,
    /// The answer, if the question was put.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<bool>,
    /// Who answered, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    /// Whether a credential proved who `approver` is, or the name was only claimed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<bool>,
    /// The reason that came with the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver_reason: Option<String>,
    /// Nobody answered in time.
    #[serde(default, skip_serializing_if = "is_false")]
    pub expired: bool,
    /// The totals of the budgets that were read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub totals: Vec<Amount>,
}

/// A tool call within a `run` line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallRecord {
    /// The tool.
    pub name: String,
    /// Absent from a call past `audit.run_bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Json>,
    /// The arguments are not exactly what the policies saw.
    #[serde(default, skip_serializing_if = "is_false")]
    pub masked: bool,
    /// Where its arguments came from, if a policy wanted to know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origins: Option<Arc<Origins>>,
    /// The set that came into force during the run, and judged this call and those after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policies: Option<Vec<PolicyRecord>>,
    /// Absent if the call failed before it reached the approvers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalRecord>,
    /// How it ended.
    pub status: Status,
    /// The index of the first call that saw it ended. Those before saw it pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_before: Option<usize>,
}

/// A returned file, without its content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileRecord {
    /// As in the outcome.
    pub path: String,
    /// In bytes.
    pub size: u64,
}

/// The kind and place of a failure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorRecord {
    /// The exception's class, or the runner's name for the cause.
    #[serde(rename = "type")]
    pub kind: String,
    /// From 1.
    pub line: Option<u32>,
}

/// About what these tools take in a line.
pub(super) fn tool_bytes(tools: &[ToolSpec]) -> usize {
    tools.iter().map(|tool| tool.text_bytes() + 120).sum()
}

pub(super) fn are_many(tools: &[ToolSpec]) -> bool {
    tool_bytes(tools) > INLINE_TOOL_BYTES
}

/// Many tools become `null`. Given an empty list or no key, an older release would replay the run
/// as if it had no tools.
fn without_many_tools<S: Serializer>(context: &Context, out: S) -> Result<S::Ok, S::Error> {
    if !are_many(&context.tools) {
        return context.serialize(out);
    }
    let mut rest = serde_json::json!(Context { tools: [].into(), ..context.clone() });
    rest["tools"] = serde_json::Value::Null;
    rest.serialize(out)
}

fn is_false(value: &bool) -> bool {
    !value
}

impl From<&PolicyInfo> for PolicyRecord {
    fn from(policy: &PolicyInfo) -> Self {
        Self {
            name: policy.name.clone(),
            sha256: policy.sha256.clone(),
            settings_sha256: policy.settings_sha256.clone(),
            mode: policy.mode,
        }
    }
}

pub(super) fn line(kind: &str, body: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Line<'a, T> {
        #[serde(flatten)]
        header: Header<'a>,
        #[serde(flatten)]
        body: T,
    }
    let mut line = Vec::with_capacity(2048);
    serde_json::to_writer(&mut line, &Line { header: Header { version: VERSION, kind }, body })
        .expect("records have a JSON form");
    line.push(b'\n');
    line
}
