//! An outcome as a tool's result.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde::Serialize;
use serde_json::{Value, json};

use super::run::Finished;
use super::verbatim;
use crate::json::Json;
use crate::outcome::{Outcome, ReturnedFile, Status};

/// The formats that models accept, by their first bytes. A file that is only named like one could
/// make a model's provider refuse the rest of the conversation.
const IMAGES: [(&str, &[u8]); 4] = [
    ("image/png", b"\x89PNG\r\n\x1a\n"),
    ("image/jpeg", b"\xff\xd8\xff"),
    ("image/gif", b"GIF8"),
    ("image/webp", b"RIFF"),
];
const NOT_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn output_schema() -> Value {
    let objects = json!({"type": "array", "items": {"type": "object"}});
    json!({
        "type": "object",
        "properties": {
            "status": {
                "type": "string",
                "description": "ok, error, denied, not_approved, timeout, limit_exceeded or cancelled",
            },
            "stdout": {"type": "string"},
            "stderr": {"type": "string"},
            "result": {"description": "The last expression, or else the variable `result`."},
            "error": {"type": "object"},
            "findings": objects,
            "files": objects,
            "tool_calls": objects,
            "session": {"type": "string", "description": "Pass it on to keep the variables."},
            "session_lost": {"type": "boolean"},
        },
        "required": ["status"],
    })
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<&'a str>,
}

/// Files' contents become blocks of their own, so that no model is made to read base64.
pub fn of(Finished { mut outcome, session }: Finished) -> CallToolResult {
    let attachments: Vec<_> = outcome.files.iter_mut().filter_map(attachment).collect();
    let session = session.as_deref();
    let text = Json::of(&Report { outcome: &outcome, session });
    let value = outcome.result.take();
    let mut structured = json!(Report { outcome: &outcome, session });
    if let Some(value) = value {
        structured["result"] = verbatim::pack(&value);
    }
    let content = std::iter::once(ContentBlock::text(text.as_str())).chain(attachments).collect();
    let mut result = CallToolResult::success(content);
    result.structured_content = Some(structured);
    result.is_error = Some(outcome.status != Status::Ok);
    result
}

/// A call that was not run, in words that a model can act on.
pub fn refusal(message: impl Into<String>) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(message)])
}

fn attachment(file: &mut ReturnedFile) -> Option<ContentBlock> {
    let data = file.data.take()?;
    if let Some((media_type, _)) = IMAGES.iter().find(|(_, start)| data.starts_with(start))
        && file.media_type == *media_type
    {
        return Some(ContentBlock::image(BASE64_STANDARD.encode(data), *media_type));
    }
    let path = utf8_percent_encode(file.path.trim_start_matches('/'), NOT_IN_PATHS);
    // Not `file:`, which a client might take for a path on its own machine.
    let uri = format!("codeward:///{path}");
    let contents = match String::from_utf8(data) {
        Ok(text) => ResourceContents::text(text, uri),
        Err(binary) => ResourceContents::blob(BASE64_STANDARD.encode(binary.as_bytes()), uri),
    };
    Some(ContentBlock::resource(contents.with_mime_type(&file.media_type)))
}
