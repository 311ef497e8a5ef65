//! What is known of a loaded policy.

use std::path::PathBuf;

use serde::Serialize;

use crate::config::Mode;

/// A loaded policy, as configured and as it describes itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PolicyInfo {
    /// Its name in the configuration.
    pub name: String,
    /// The component's digest, in hexadecimal.
    pub sha256: String,
    /// The digest of its settings, as they are handed to it.
    pub settings_sha256: String,
    /// Whether its decisions count.
    pub mode: Mode,
    /// Whether only a reviewer can say yes to its questions.
    pub needs_reviewer: bool,
    /// The name that it gives itself.
    pub package: String,
    /// The version that it gives itself.
    pub version: String,
    /// What it can object to.
    pub rules: Vec<Rule>,
    /// The rules in force, for a model.
    pub instructions: String,
    /// Its file; `None` if it is built in.
    pub component: Option<PathBuf>,
    /// Whether it judges code.
    pub validates: bool,
    /// Whether it decides about runs and tool calls.
    pub approves: bool,
    /// Whether it sees answers and outcomes.
    pub filters: bool,
    /// Whether it reads the origins of arguments.
    pub needs_origins: bool,
    /// The tools that its settings name, where `*` stands for any text.
    pub mentioned_tools: Vec<String>,
}

/// Something that a policy can object to.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rule {
    /// As in findings.
    pub id: String,
    /// One line for people.
    pub summary: String,
}
