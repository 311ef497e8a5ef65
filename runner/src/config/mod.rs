//! The configuration: every key is optional, and an unknown key is an error.

mod document;
mod http;
mod issuer;
mod load;
mod profile;
mod secret;
mod store;
#[cfg(test)]
mod tests;
mod tools;
mod traces;
mod validate;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use document::{Document, nearest};
pub use http::{Http, Token};
pub use issuer::{Issuer, ProfileChoice, Role};
pub use store::Store;
pub(crate) use store::{Location, Server};
pub use tools::{CommandTool, Header, HttpRule, HttpTool, McpTools, Selection, Tools};
pub use traces::Traces;
pub use validate::Invalid;

/// Everything that a runner can be told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The file that this was read from.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// That file's text, against which a reload judges later versions.
    #[serde(skip)]
    pub text: String,
    /// The profile that has been [laid over](Self::with_profile) it.
    #[serde(skip)]
    pub profile: Option<String>,
    /// That profile's patterns for the configured tools that runs get.
    #[serde(skip)]
    pub offered_tools: Option<Vec<String>>,
    /// Of the workers' string hashes, for a paused run that began under another runner's.
    #[serde(skip)]
    pub hash_seed: Option<u32>,
    /// The interpreter; `python3` on `PATH` if absent.
    pub python: Option<PathBuf>,
    /// Modules imported once, ahead of all runs.
    pub preload: Vec<String>,
    /// How workers are confined.
    pub isolation: Isolation,
    /// Uses no Landlock feature past this ABI, to behave as on an older kernel.
    pub max_landlock_abi: Option<u32>,
    /// A mount's `path`; a private, empty folder if absent.
    pub working_directory: Option<String>,
    /// Whether only a reviewer can say yes to a question, and never the caller.
    pub needs_reviewer: bool,
    /// The code's environment.
    pub env: Env,
    /// Bounds on runs.
    pub limits: Limits,
    /// Host files and folders that code may use.
    pub mounts: Vec<Mount>,
    /// Changes to the built-in policies, and further ones.
    pub policies: BTreeMap<String, PolicyConfig>,
    /// By name, keys to lay over these for the runs that ask for it.
    pub profiles: BTreeMap<String, toml::Table>,
    /// The audit log.
    pub audit: Audit,
    /// Where the totals of budgets are kept.
    pub store: Store,
    /// Tools that the runner itself provides.
    pub tools: Tools,
    /// Serving MCP over HTTP.
    pub http: Http,
    /// OpenTelemetry traces.
    pub traces: Traces,
}

/// A tier of confinement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    /// `Namespaces` where the host allows them, otherwise `Landlock`.
    #[default]
    Kernel,
    /// Landlock and seccomp, within a private root and private namespaces.
    Namespaces,
    /// Landlock and seccomp.
    Landlock,
    /// Only a cleared environment and resource limits.
    Process,
}

/// The variables that code sees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Env {
    /// Fixed values.
    pub set: BTreeMap<String, String>,
    /// Host variables, by exact name.
    pub pass: Vec<String>,
}

/// Bounds on a run, and on the runner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Wall time, tools included and approvals excluded.
    pub timeout_seconds: f64,
    /// How long a person may take to answer; then the answer is no.
    pub approval_timeout_seconds: f64,
    /// Address space, beyond what was preloaded.
    pub memory_bytes: u64,
    /// The private working and temporary folders together.
    pub scratch_bytes: u64,
    /// Standard output past this is cut.
    pub stdout_bytes: usize,
    /// Standard error past this is cut.
    pub stderr_bytes: usize,
    /// The result, and the arguments or answer of one tool call, as JSON.
    pub result_bytes: usize,
    /// The text that a model reads.
    pub text_chars: usize,
    /// The tools' stubs in a description. Past it, a model gets an index and `find_tools`.
    pub stub_bytes: usize,
    /// Returned for each file.
    pub file_bytes: u64,
    /// Returned for all files of a run.
    pub total_file_bytes: u64,
    /// Tool calls that one run has under way; further ones wait.
    pub tool_calls_in_flight: usize,
    /// Tool calls in one run.
    pub tool_calls: usize,
    /// Runs at once; further ones queue.
    pub concurrent_runs: usize,
    /// Runs in the queue; further ones are refused as busy.
    pub queued_runs: usize,
    /// Open sessions.
    pub sessions: usize,
    /// A session unused for this long is closed.
    pub session_idle_seconds: f64,
    /// The saved sessions of one caller in one profile.
    pub snapshots: usize,
    /// The size of those together.
    pub snapshot_bytes: u64,
    /// How long a saved session is kept.
    pub snapshot_seconds: f64,
    /// A paused run that is not resumed within this time expires.
    pub paused_seconds: f64,
    /// Paused runs of one caller.
    pub paused_runs: usize,
    /// What the store keeps of one paused run's request and questions, and again of its answers.
    pub paused_bytes: usize,
    /// What it keeps of all paused runs of one caller.
    pub total_paused_bytes: u64,
    /// What the runner itself may hold of requests, output, tool calls and outcomes.
    pub runner_memory_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        const MIB: usize = 1 << 20;
        Self {
            timeout_seconds: 30.0,
            approval_timeout_seconds: 300.0,
            memory_bytes: 1 << 30,
            scratch_bytes: 256 << 20,
            stdout_bytes: 10 * MIB,
            stderr_bytes: 10 * MIB,
            result_bytes: 10 * MIB,
            text_chars: 16_000,
            stub_bytes: 12_000,
            file_bytes: 16 << 20,
            total_file_bytes: 32 << 20,
            tool_calls_in_flight: 64,
            tool_calls: 100_000,
            concurrent_runs: 64,
            queued_runs: 1024,
            sessions: 64,
            session_idle_seconds: 900.0,
            snapshots: 256,
            snapshot_bytes: 4 << 30,
            snapshot_seconds: 7.0 * 86_400.0,
            paused_seconds: 604_800.0,
            paused_runs: 20_000,
            paused_bytes: 64 * MIB,
            total_paused_bytes: 4 << 30,
            runner_memory_bytes: 512 * MIB,
        }
    }
}

/// A host file or folder that code may use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// Where it is on the host.
    pub host: PathBuf,
    /// Where code finds it.
    pub path: String,
    /// Whether code may change it.
    #[serde(default)]
    pub access: Access,
    /// The most that one run may write to it.
    #[serde(default)]
    pub write_limit_bytes: Option<u64>,
}

/// What code may do with a mount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    /// Read.
    #[default]
    ReadOnly,
    /// Read, change, add and remove.
    ReadWrite,
    /// The same, on a copy: its changes come back as files, and the host's are untouched.
    Overlay,
}

/// One entry under `[policies]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyConfig {
    /// The component; a built-in's name needs none.
    pub component: Option<PathBuf>,
    /// Refuses a component with another digest.
    pub sha256: Option<String>,
    /// Whether its decisions count.
    pub mode: Mode,
    /// Whether only a reviewer can say yes to its questions.
    pub needs_reviewer: bool,
    /// Handed to the policy, which validates them.
    pub settings: toml::Table,
}

/// Whether a policy's decisions count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// They do.
    #[default]
    Enforce,
    /// They are only reported.
    Monitor,
    /// The policy is not loaded.
    Off,
}

/// The audit log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    /// The file; no log is kept if absent.
    pub path: Option<PathBuf>,
    /// Fields of tool arguments whose values are not recorded.
    pub mask: Vec<String>,
    /// Waits for the disk after each line, so that a power cut loses none.
    pub sync: bool,
    /// What one run's tool calls may add to the log. A call past this is not made.
    pub run_bytes: usize,
}

impl Default for Audit {
    fn default() -> Self {
        Self { path: None, mask: Vec::new(), sync: false, run_bytes: 48 << 20 }
    }
}
