//! What a person is asked.

use serde::{Deserialize, Serialize};

use crate::json::Json;

/// A question for a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovalRequest {
    /// Why approval is needed.
    pub reason: String,
    /// The rules that ask. Empty if only a tool's `requires_approval` does.
    pub rules: Vec<RuleRecord>,
    /// The checked text. For a run in a session, after the earlier calls that a yes would cover.
    pub code: String,
    /// The tool, if the question is about one call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// That call's real arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Json>,
    /// Only a reviewer can say yes. A [`Host`] is never asked such a question.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_reviewer: bool,
}

impl ApprovalRequest {
    /// The size of its texts.
    pub(crate) fn bytes(&self) -> usize {
        let arguments = self.arguments.as_ref().map_or(0, |json| json.as_str().len());
        self.reason.len() + self.code.len() + arguments
    }
}

/// An open question of a paused run.
#[derive(Clone, Debug, Serialize)]
pub struct Question {
    /// What its answer names.
    pub id: String,
    /// What to show.
    #[serde(flatten)]
    pub request: ApprovalRequest,
}

/// A rule of a policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RuleRecord {
    /// The policy's name in the configuration.
    pub policy: String,
    /// The rule's id.
    pub rule: String,
}
