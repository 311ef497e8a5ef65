//! Approvals as elicitations: what a person is shown, and what their answer means.

use futures_util::future::BoxFuture;
use rmcp::model::{ElicitRequest, ElicitRequestParams};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::identity::Identity;
use crate::text::{revealed, revealed_json, revealed_line};
use crate::{Answer, ApprovalRequest, Host};

/// A question from a run. Dropping it answers no.
pub struct Question {
    pub request: ElicitRequest,
    pub answer: oneshot::Sender<Answer>,
}

/// Passes a run's questions to whichever request is waiting on that run.
pub struct Questions(pub mpsc::UnboundedSender<Question>);

impl Host for Questions {
    fn answer(&self, request: ApprovalRequest) -> BoxFuture<'static, Answer> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(Question { request: elicitation(&request), answer });
        Box::pin(async { answered.await.unwrap_or_else(|_| Answer::no("nobody could be asked")) })
    }
}

pub fn elicitation(request: &ApprovalRequest) -> ElicitRequest {
    let ApprovalRequest { reason, code, tool, arguments, .. } = request;
    let (reason, code) = (revealed_line(reason), revealed(code));
    let message = match tool.as_deref().map(revealed_line) {
        Some(tool) => {
            let arguments = revealed_json(arguments.as_ref().map_or("{}", |json| json.as_str()));
            format!(
                "Call {tool} with {arguments}?\n{reason}\n\nThe call comes from this code:\n{code}"
            )
        }
        None => format!("Run this code?\n{reason}\n\n{code}"),
    };
    // Some clients accept a form without fields on their own, so there is a field to set.
    let form = json!({
        "type": "object",
        "properties": {
            "approved": {"type": "boolean", "title": "Approve"},
            "approver": {"type": "string", "title": "Your name"},
            "reason": {"type": "string", "title": "Reason"},
        },
        "required": ["approved"],
    });
    ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message,
        requested_schema: serde_json::from_value(form).expect("the form is an elicitation schema"),
    })
}

/// Reads an elicitation's result. Only a plain yes approves. A name in the form is a claim; without
/// one, the approver is the caller whose token came with the result.
pub fn answer_in(result: &Value, identity: &Identity) -> Answer {
    let form = &result["content"];
    let text = |field: &str| form[field].as_str().map(str::to_owned);
    let approved = result["action"] == "accept" && form["approved"] == true;
    let (approver, reason) = (text("approver"), text("reason"));
    match (Answer { approved, approver, reason, verified: false }).claimed() {
        named @ Answer { approver: Some(_), .. } => named,
        unnamed => {
            Answer { approver: identity.caller.clone(), verified: true, ..unnamed }.bounded()
        }
    }
}
