//! The tools of another MCP server, made callable from code.

mod connection;
mod server;
mod thread;

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, JsonObject, Tool};
use serde_json::Value;

use self::connection::Endpoint;
pub use self::server::Server;
use super::answer::Bounds;
use super::process::{Program, start_folder};
use super::secrets::Secrets;
use super::{exact, web};
use crate::config::{Config, McpTools, Selection};
use crate::json::{Json, tokens};
use crate::offload;
use crate::tools::spec::ToolSpec;

/// The MCP library needs arguments as a tree, which takes about 100 bytes for each key and value.
const MAX_VALUES: usize = 500_000;

/// One tool of a server.
pub struct RemoteTool {
    server: Arc<Server>,
    name: String,
    /// Whether the server puts the real answer under the single key `result`.
    wraps_result: bool,
}

pub async fn start(
    name: &str,
    declared: &McpTools,
    config: &Config,
) -> Result<(Arc<Server>, Vec<(ToolSpec, RemoteTool)>)> {
    let bounds = Bounds::new(declared.timeout_seconds, declared.output_bytes);
    let start = Bounds::new(declared.start_timeout_seconds, declared.output_bytes);
    let server = Arc::new(Server::new(name, endpoint(declared, config)?, bounds, start)?);
    let mut listed = server.list().await.map_err(|message| anyhow!(message))?;

    // A misspelt name under `requires_approval` would leave the real tool unguarded.
    let guarded = match &declared.requires_approval {
        Selection::Named(names) => names.as_slice(),
        Selection::All(_) => &[],
    };
    let offered: Vec<&str> = listed.iter().map(|tool| &*tool.name).collect();
    let mut named = declared.allow.iter().flatten().chain(guarded);
    if let Some(unknown) = named.find(|name| !offered.contains(&name.as_str())) {
        bail!("the server has no tool named {unknown:?}; it has {offered:?}");
    }
    listed.retain(|tool| declared.allow.as_ref().is_none_or(|names| names_tool(names, tool)));

    let tools = listed.iter().map(|tool| {
        let wrapped = tool.output_schema.as_deref().and_then(wrapped_result);
        let returns = wrapped.map(Json::of).or_else(|| tool.output_schema.as_ref().map(Json::of));
        let returns = returns.map(|schema| format!("Returns, as JSON Schema: {}", schema.as_str()));
        let parts: Vec<&str> =
            tool.description.as_deref().into_iter().chain(returns.as_deref()).collect();
        let spec = ToolSpec {
            timeout_seconds: None,
            name: format!("{}{}", declared.prefix, tool.name),
            description: (!parts.is_empty()).then(|| parts.join("\n")),
            input_schema: Some(Json::of(&tool.input_schema)),
            requires_approval: declared.requires_approval == Selection::All(true)
                || names_tool(guarded, tool),
        };
        let name = tool.name.to_string();
        (spec, RemoteTool { server: server.clone(), name, wraps_result: wrapped.is_some() })
    });
    Ok((server.clone(), tools.collect()))
}

fn names_tool(names: &[String], tool: &Tool) -> bool {
    names.iter().any(|name| *name == tool.name)
}

fn endpoint(declared: &McpTools, config: &Config) -> Result<Endpoint> {
    let Some(url) = &declared.url else {
        let folder = start_folder(config, &declared.working_directory);
        return Ok(Endpoint::Stdio(Arc::new(Program::new(&declared.argv, &declared.env, folder)?)));
    };
    let mut secrets = Secrets::default();
    let headers = web::headers(&declared.headers, config, &mut secrets)?;
    Ok(Endpoint::Http { url: web::parse_url(url)?, headers, secrets })
}

/// Older revisions allow only an object as structured content, so servers wrap other values.
fn wrapped_result(schema: &JsonObject) -> Option<&Value> {
    let properties = schema.get("properties")?.as_object().filter(|all| all.len() == 1)?;
    let required = schema.get("required")?.as_array().is_some_and(|names| *names == ["result"]);
    properties.get("result").filter(|_| required)
}

impl RemoteTool {
    pub async fn call(self: &Arc<Self>, arguments: Json) -> Result<Json, String> {
        let bytes = arguments.as_str().len();
        let arguments = offload::if_large(bytes, move || as_tree(&arguments)).await?;
        let call = CallToolRequestParams::new(self.name.clone()).with_arguments(arguments);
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
                true => format!("the tool failed: {}", self.answer(&result).as_str()),
                false => texts.join("\n"),
            };
            return Err(secrets.mask_text(message));
        }
        Ok(match self.server.endpoint {
            Endpoint::Http { .. } => secrets.mask_json(self.answer(&result)),
            // Passed variables such as `HOME` are rightly part of many answers.
            Endpoint::Stdio(_) => self.answer(&result),
        })
    }

    fn answer(&self, result: &CallToolResult) -> Json {
        let Some(structured) = &result.structured_content else {
            let block = |block| text_of(block).map_or_else(|| Json::of(block), Json::of);
            return match result.content.as_slice() {
                [] => Json::of(&()),
                [only] => block(only),
                several => Json::of(&several.iter().map(block).collect::<Vec<_>>()),
            };
        };
        let value = structured.get("result").filter(|_| self.wraps_result).unwrap_or(structured);
        // The tree has rounded any integer past 64 bits, but servers repeat the value as text,
        // whole or one item to a block.
        let texts: Vec<&str> = result.content.iter().filter_map(text_of).collect();
        let joined = texts.join(",");
        [format!("[{joined}]"), joined]
            .into_iter()
            .filter_map(|text| Json::parse(text.as_bytes()).ok())
            .find(|twin| twin.to::<Value>().is_ok_and(|tree| tree == *value))
            .unwrap_or_else(|| Json::of(value))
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
