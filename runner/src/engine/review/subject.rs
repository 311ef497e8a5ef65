//! A question as the store keeps it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::audit::record::RuleRecord;
use crate::engine::request::Request;
use crate::outcome::ApprovalRequest;
use crate::store::Asking;

/// What a question is about, and whose run asks it. It holds neither code nor arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    /// The run's id, as in the audit log.
    pub run: String,
    /// Who asked for the run.
    pub caller: Option<String>,
    /// `None` at the top level.
    pub profile: Option<String>,
    /// What was attached to the run.
    pub labels: BTreeMap<String, String>,
    /// Why approval is needed.
    pub reason: String,
    /// The rules that ask.
    pub rules: Vec<RuleRecord>,
    /// The tool, if the question is about one call.
    pub tool: Option<String>,
}

impl Subject {
    /// A question of this run, in the form for the store. Only a reviewer's has a subject.
    pub(in crate::engine) fn stored(
        question: &ApprovalRequest,
        run: &str,
        request: &Request,
        profile: Option<&str>,
    ) -> Asking {
        let subject = question.needs_reviewer.then(|| Self {
            run: run.into(),
            caller: request.caller.clone(),
            profile: profile.map(Into::into),
            labels: request.labels.clone(),
            reason: question.reason.clone(),
            rules: question.rules.clone(),
            tool: question.tool.clone(),
        });
        Asking {
            shown: encode(question),
            subject: subject.as_ref().map(encode).unwrap_or_default(),
        }
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("questions have a JSON form")
}
