//! What policies know about a run, beside its code.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use crate::tools::ToolSpec;

/// What a run is given, and who asked for it. Holds no secrets, so it can be logged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    /// The registered tools.
    #[serde(deserialize_with = "none_if_null")]
    pub tools: Arc<[ToolSpec]>,
    /// The host files and folders that code may use.
    pub mounts: Vec<MountInfo>,
    /// The names of the configured environment variables.
    pub variables: Vec<String>,
    /// What the caller attached to the run.
    pub labels: BTreeMap<String, String>,
    /// The name of the token that the run came with.
    pub caller: Option<String>,
    /// The run's profile, unless it has the top level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Whether that profile leaves every question to a reviewer. Policies are not told.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_reviewer: bool,
}

/// The audit log has `null` for tools that it declares on another line.
fn none_if_null<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<[ToolSpec]>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// A mount, as the code sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MountInfo {
    /// Where code finds it.
    pub path: String,
    /// Whether code may change it.
    #[serde(default)]
    pub writable: bool,
}

impl Context {
    pub(super) fn tool(&self, name: &str) -> Option<&ToolSpec> {
        self.tools.iter().find(|tool| tool.name == name)
    }
}
