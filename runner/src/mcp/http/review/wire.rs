//! What goes to and from a reviewer. Every text that goes out has its hidden characters spelt out,
//! so that a page which merely prints it is safe to approve from.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Review;
use crate::text::{revealed, revealed_json, revealed_line};

pub const PATH: &str = "/approvals";

/// Some of the open questions, oldest first, without their code and arguments.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    /// The questions.
    pub approvals: Vec<Shown>,
    /// If there may be more, what to pass as `after`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// A [`Review`], as text.
#[derive(Debug, Serialize, Deserialize)]
pub struct Shown {
    /// The question's id.
    pub id: String,
    /// The run's id, as in the audit log.
    pub run: String,
    /// In RFC 3339.
    pub asked: String,
    /// In RFC 3339.
    pub expires: String,
    /// Whose run it is.
    pub caller: Option<String>,
    /// The run's profile.
    pub profile: Option<String>,
    /// The run's labels.
    pub labels: BTreeMap<String, String>,
    /// Why approval is needed.
    pub reason: String,
    /// The rules that ask, each as `policy/rule`.
    pub rules: Vec<String>,
    /// Absent if the question is about the whole run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The call's arguments, as JSON text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
    /// The code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

/// A reviewer's answer. Their token says who they are.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Said {
    pub approved: bool,
    pub reason: Option<String>,
}

impl From<Review> for Shown {
    fn from(Review { id, asked, expires, subject, code, arguments }: Review) -> Self {
        let line = |text: &str| revealed_line(text).into_owned();
        let stamp = |time: SystemTime| humantime::format_rfc3339_seconds(time).to_string();
        let rules = subject.rules.iter().map(|it| line(&format!("{}/{}", it.policy, it.rule)));
        Self {
            id,
            asked: stamp(asked),
            expires: stamp(expires),
            caller: subject.caller.as_deref().map(line),
            profile: subject.profile.as_deref().map(line),
            labels: subject.labels.iter().map(|(name, value)| (line(name), line(value))).collect(),
            reason: line(&subject.reason),
            rules: rules.collect(),
            tool: subject.tool.as_deref().map(line),
            arguments: arguments.map(|json| revealed_json(json.as_str()).into()),
            code: code.map(|code| revealed(&code).into()),
            run: subject.run,
        }
    }
}
