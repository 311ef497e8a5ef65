//! Approvals as elicitations: what a person is shown, and which answers mean yes.

use futures_util::future::BoxFuture;
use rmcp::model::{ElicitRequest, ElicitRequestParams};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::text::visible;
use crate::{ApprovalRequest, Host};

/// A question from a run. Dropping it answers no.
pub struct Question {
    pub request: ElicitRequest,
    pub answer: oneshot::Sender<bool>,
}

/// Passes a run's questions to whichever request is waiting on that run.
pub struct Questions(pub mpsc::UnboundedSender<Question>);

impl Host for Questions {
    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'static, bool> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(Question { request: elicitation(&request), answer });
        Box::pin(async { answered.await.unwrap_or(false) })
    }
}

fn elicitation(request: &ApprovalRequest) -> ElicitRequest {
    let ApprovalRequest { reason, code, tool, arguments, .. } = request;
    let message = match tool {
        Some(tool) => {
            let arguments = arguments.as_ref().map_or("{}", |json| json.as_str());
            format!(
                "Call {tool} with {arguments}?\n{reason}\n\nThe call comes from this code:\n{code}"
            )
        }
        None => format!("Run this code?\n{reason}\n\n{code}"),
    };
    // Some clients accept a form without fields on their own, so there is a field to set.
    let form = json!({
        "type": "object",
        "properties": {"approved": {"type": "boolean", "title": "Approve"}},
        "required": ["approved"],
    });
    ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: visible(&message).into_owned(),
        requested_schema: serde_json::from_value(form).expect("the form is an elicitation schema"),
    })
}

/// Whether an elicitation's result is a plain yes.
pub fn is_yes(result: &Value) -> bool {
    result["action"] == "accept" && result["content"]["approved"] == true
}
