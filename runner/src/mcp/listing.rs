//! The tools that the server lists.

use std::sync::Arc;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};

use super::run::NEW_SESSION;
use super::summary::output_schema;
use crate::tools::FIND_TOOLS;
use crate::{Request, RunError, Runner};

pub const EXECUTE_CODE: &str = "execute_code";
/// Some clients cut a description here. Many never show a server's instructions to the model.
const DESCRIPTION_BYTES: usize = 2048;

/// Generated for each listing, so that they follow a swap. `request` says whose they are. Blocks.
pub fn tools(runner: &Runner, request: &Request) -> Result<Vec<Tool>, RunError> {
    let described = runner.describe_within(request, DESCRIPTION_BYTES)?;
    let mut input = described.input_schema;
    let text = |about: &str| json!({"type": "string", "description": about});
    input["properties"]["files"] = json!({
        "type": "array",
        "description": "Small files to put in the working directory before the code starts.",
        "items": {
            "type": "object",
            "properties": {
                "path": text("A relative path."),
                "text": text("The content, if it is text."),
                "data": text("Or else the content in base64."),
            },
            "required": ["path"],
        },
    });
    if runner.config().limits.sessions > 0 {
        input["properties"]["session"] = json!({
            "type": "string",
            "description": format!(
                "Leave it out for a fresh interpreter. To keep variables and files between \
                 calls, pass \"{NEW_SESSION}\", and then the `session` that comes back."
            ),
        });
        input["properties"]["end_session"] =
            json!({"type": "boolean", "description": "Close the session after this call."});
    }
    // Clients ask less about a harmless tool. This one is never called so, since a swap can give
    // the code new tools while a client keeps its listing.
    let hints = ToolAnnotations::with_title("Run Python")
        .read_only(false)
        .destructive(true)
        .idempotent(false)
        .open_world(true);
    let execute = Tool::new(EXECUTE_CODE, described.description, object(input))
        .with_raw_output_schema(object(output_schema()))
        .with_annotations(hints);
    let find = described.find_tools.map(|search| {
        let hints = ToolAnnotations::with_title("Find tools").read_only(true).open_world(false);
        Tool::new(FIND_TOOLS, search.description, object(search.input_schema))
            .with_annotations(hints)
    });
    Ok([execute].into_iter().chain(find).collect())
}

fn object(schema: Value) -> Arc<JsonObject> {
    Arc::new(rmcp::model::object(schema))
}
