//! One tool of a server: its arguments on the way there, and its answer on the way back.

use std::sync::Arc;

use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, JsonObject};
use serde_json::{Value, json};

use super::connection::Endpoint;
use super::integers;
use super::server::Server;
use crate::json::{Json, tokens};
use crate::offload;
use crate::tools::configured::answer::parse_json;
use crate::tools::configured::exact;
use crate::tools::configured::identity::Identity;

/// The MCP library needs arguments as a tree, which takes about 100 bytes for each key and value.
const MAX_VALUES: usize = 500_000;
/// The key for images and other blocks that came beside structured content.
const ATTACHMENTS: &str = "_attachments";

pub struct RemoteTool {
    pub server: Arc<Server>,
    pub name: String,
    /// Whether the server puts the real answer under the single key `result`.
    pub wraps_result: bool,
    /// Whether the answer is declared to be text, however much it looks like JSON.
    pub returns_text: bool,
    pub is_told_identity: bool,
}

impl RemoteTool {
    pub async fn call(
        self: &Arc<Self>,
        arguments: Json,
        identity: &Identity,
    ) -> Result<Json, String> {
        let bytes = arguments.as_str().len();
        let arguments = offload::if_large(bytes, move || as_tree(&arguments)).await?;
        let mut call = CallToolRequestParams::new(self.name.clone()).with_arguments(arguments);
        call.meta = self.is_told_identity.then(|| identity.meta());
        let result = self.server.call(call).await?;
        // The library does not tell how large the answer was.
        let tool = self.clone();
        offload::run(move || tool.masked_answer(result)).await
    }

    fn masked_answer(&self, result: CallToolResult) -> Result<Json, String> {
        let secrets = self.server.endpoint.secrets();
        if result.is_error == Some(true) {
            let texts: Vec<&str> = result.content.iter().filter_map(text_of).collect();
            let message = match texts.is_empty() {
                true => format!("the tool failed: {}", self.answer(result).as_str()),
                false => texts.join("\n"),
            };
            return Err(secrets.mask_text(message));
        }
        Ok(match self.server.endpoint {
            Endpoint::Http { .. } => secrets.mask_json(self.answer(result)),
            // Passed variables such as `HOME` are rightly part of many answers.
            Endpoint::Stdio(_) => self.answer(result),
        })
    }

    fn answer(&self, result: CallToolResult) -> Json {
        integers::restore(match (result.structured_content, &result.content[..]) {
            (Some(structured), blocks) => Json::of(&self.structured(structured, blocks)),
            (None, []) => Json::of(&()),
            (None, [only]) => self.block(only),
            (None, several) => {
                Json::of(&several.iter().map(|it| self.block(it)).collect::<Vec<_>>())
            }
        })
    }

    fn block(&self, block: &ContentBlock) -> Json {
        let Some(text) = text_of(block) else { return Json::of(block) };
        let parsed = parse_json(text.as_bytes()).ok().filter(|_| !self.returns_text);
        let container = parsed.filter(|json| json.as_str().starts_with(['{', '[']));
        container.and_then(|json| json.unambiguous().ok()).unwrap_or_else(|| Json::of(text))
    }

    /// Text blocks repeat the structured content. Any other block is kept, unless that holds it.
    fn structured(&self, mut value: Value, blocks: &[ContentBlock]) -> Value {
        let others = blocks.iter().filter(|block| text_of(block).is_none());
        let beside: Vec<_> = others.map(|it| json!(it)).filter(|it| !holds(&value, it)).collect();
        if let Some(wrapped) = value.get_mut("result").filter(|_| self.wraps_result) {
            value = wrapped.take();
        }
        if !beside.is_empty() {
            if !value.is_object() || value.get(ATTACHMENTS).is_some() {
                value = json!({"result": value});
            }
            value[ATTACHMENTS] = beside.into();
        }
        value
    }
}

fn holds(value: &Value, block: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| holds(item, block)),
        Value::Object(fields) => value == block || fields.values().any(|it| holds(it, block)),
        _ => false,
    }
}

fn as_tree(arguments: &Json) -> Result<JsonObject, String> {
    let refuse = |cause: String| format!("MCP cannot carry these arguments: {cause}");
    let (mut values, mut read) = (0, 0);
    for token in tokens(arguments.as_str()) {
        // Between tokens stand `true`, `false` and `null`, which take five bytes with their comma.
        values += 1 + (token.start - read) / 5;
        read = token.range().end;
    }
    if values > MAX_VALUES {
        return Err(refuse(format!("they hold more than {MAX_VALUES} keys and values")));
    }
    match exact::to_value(arguments).map_err(refuse)? {
        Value::Object(arguments) => Ok(arguments),
        _ => Err("the arguments must be an object".into()),
    }
}

fn text_of(block: &ContentBlock) -> Option<&str> {
    block.as_text().map(|content| content.text.as_str())
}
