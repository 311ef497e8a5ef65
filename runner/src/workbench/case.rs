//! A case: code, its settings and context, and what a policy should make of it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::text_case::TextCase;
use crate::json::Json;
use crate::outcome::Status;
use crate::policy::{Context, Decision, MountInfo, Origins, json_of};
use crate::tools::ToolSpec;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Case {
    pub name: String,
    pub code: String,
    /// The session's earlier calls.
    pub earlier: Vec<String>,
    pub settings: Option<toml::Table>,
    pub tools: Option<Vec<Tool>>,
    mounts: Vec<MountInfo>,
    variables: Vec<String>,
    labels: BTreeMap<String, String>,
    caller: Option<String>,
    pub profile: Option<String>,
    pub inputs: toml::Table,
    pub spent: Vec<Spent>,
    pub verdict: Option<Decision>,
    pub rules: Option<Vec<String>>,
    pub findings: Option<Vec<ExpectedFinding>>,
    pub calls: Vec<CallCase>,
    pub texts: Vec<TextCase>,
    /// The policy should refuse the settings, with this in its message.
    pub settings_error: Option<String>,
    pub mutate: Option<bool>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tool {
    name: String,
    description: Option<String>,
    input_schema: Option<toml::Value>,
    #[serde(default)]
    requires_approval: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectedFinding {
    pub rule: String,
    pub line: Option<u32>,
    pub column: Option<u32>,
    /// A part of the message.
    pub message: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CallCase {
    pub tool: String,
    #[serde(default)]
    pub arguments: toml::Table,
    pub verdict: Decision,
    pub rules: Option<Vec<String>>,
    /// A part of the reason that is given.
    pub message: Option<String>,
    /// How the call ends, as later ones see it.
    pub status: Option<Status>,
    /// What the tool returns.
    pub answer: Option<toml::Value>,
    /// In place of those that the runner would find.
    #[serde(default)]
    pub origins: Origins,
    /// Since the call before.
    #[serde(default)]
    pub after_seconds: u64,
}

/// What a budget had been charged just before the case.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Spent {
    pub budget: String,
    #[serde(default)]
    pub key: String,
    pub amount: f64,
}

impl Case {
    /// A case that expects nothing, or tests nothing, would always pass.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.name.is_empty(), "it needs a `name`");
        let goes_on = !self.calls.is_empty() || !self.texts.is_empty();
        ensure!(
            self.verdict.is_some() || self.settings_error.is_some() || goes_on,
            "it needs a `verdict` (\"allow\", \"ask\" or \"deny\"), `calls`, `texts` or a \
             `settings_error`"
        );
        ensure!(
            self.settings_error.is_none() || (self.verdict.is_none() && !goes_on),
            "with a `settings_error` there is no `verdict` and there are no `calls` or `texts`"
        );
        ensure!(
            self.verdict != Some(Decision::Deny) || !goes_on,
            "a denied run makes no `calls` or `texts`; give each its own `verdict`"
        );
        Ok(())
    }

    /// A tool that is called need not be listed.
    pub fn context(&self) -> Result<Context> {
        let listed = self.tools.iter().flatten().map(|tool| {
            Ok(ToolSpec {
                timeout_seconds: None,
                checks_arguments: false,
                output_schema: None,
                name: tool.name.clone(),
                description: tool.description.clone(),
                input_schema: tool.input_schema.as_ref().map(as_json).transpose()?,
                requires_approval: tool.requires_approval,
            })
        });
        let mut tools = listed.collect::<Result<Vec<_>>>()?;
        let called = self.calls.iter().map(|call| call.tool.as_str());
        for name in called.chain(self.texts.iter().filter_map(TextCase::tool)) {
            if tools.iter().all(|tool| tool.name != name) {
                tools.push(ToolSpec { name: name.into(), ..ToolSpec::default() });
            }
        }
        Ok(Context {
            tools: tools.into(),
            mounts: self.mounts.clone(),
            variables: self.variables.clone(),
            labels: self.labels.clone(),
            caller: self.caller.clone(),
            profile: self.profile.clone(),
            needs_reviewer: false,
        })
    }
}

pub(super) fn as_json(value: &toml::Value) -> Result<Json> {
    Ok(Json::of(&json_of(value)?))
}
