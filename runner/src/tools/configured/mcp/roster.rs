//! Which tools a server has, kept up to date. An odd tool never costs the others their place.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::sync::watch;

use super::integers;
use super::server::{FIRST_PAUSE, LONGEST_PAUSE, Server};
use super::tool::RemoteTool;
use crate::config::{McpTools, Selection};
use crate::json::Json;
use crate::tools::naming::MAX_NAME_BYTES;
use crate::tools::schema::Schema;
use crate::tools::spec::ToolSpec;

const WARNING_CHARS: usize = 1000;

pub type Listed = Vec<(ToolSpec, Arc<RemoteTool>)>;

pub struct Roster {
    server: Arc<Server>,
    declared: McpTools,
    /// What was said of the last listing, and is not said again.
    warned: HashSet<String>,
    is_failing: bool,
}

impl Roster {
    pub fn new(server: Arc<Server>, declared: McpTools) -> Self {
        Self { server, declared, warned: HashSet::new(), is_failing: false }
    }

    /// Lists the tools again whenever they may have changed, until nobody reads them any more.
    pub async fn follow(mut self, tools: watch::Sender<Option<Listed>>) {
        let following = async {
            let (mut pause, mut known) = (FIRST_PAUSE, None);
            loop {
                if self.is_failing {
                    tokio::time::sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                } else {
                    self.server.changed.notified().await;
                    pause = FIRST_PAUSE;
                }
                match self.server.list().await {
                    Ok(listed) => {
                        self.is_failing = false;
                        if known.as_ref() != Some(&listed) {
                            tools.send_replace(Some(self.read(known.insert(listed))));
                        }
                        // A server may announce changes without end.
                        tokio::time::sleep(FIRST_PAUSE).await;
                    }
                    Err(cause) => self.report_failure(&cause),
                }
            }
        };
        tokio::select! {
            () = tools.closed() => {}
            () = following => {}
        }
    }

    pub fn report_failure(&mut self, cause: &str) {
        if !std::mem::replace(&mut self.is_failing, true) {
            let server = &self.server.name;
            tracing::warn!(server, cause, "an MCP server's tools cannot be listed; trying again");
        }
    }

    /// A misspelt name under `requires_approval` would leave the real tool unguarded.
    pub fn check_names(&self, listed: &[Value]) -> Result<()> {
        let named = self.declared.allow.iter().flatten().chain(self.guarded());
        if let Some(unknown) = missing(named, listed).next() {
            let offered: Vec<_> = listed.iter().filter_map(|tool| tool["name"].as_str()).collect();
            bail!("the server has no tool named {unknown:?}; it has {offered:?}");
        }
        Ok(())
    }

    pub fn read(&mut self, listed: &[Value]) -> Listed {
        let McpTools { allow, prefix, requires_approval, .. } = &self.declared;
        let mut warnings: Vec<_> = missing(self.guarded(), listed)
            .map(|name| format!("no tool is named {name:?}, so every tool needs approval"))
            .collect();
        let guards_all = *requires_approval == Selection::All(true) || !warnings.is_empty();
        let unlisted = missing(allow.iter().flatten(), listed);
        warnings.extend(unlisted.map(|name| format!("no tool is named {name:?}")));

        let (mut tools, mut seen) = (Vec::new(), HashSet::new());
        for tool in listed {
            let name = tool["name"].as_str().unwrap_or_default();
            let is_among = |names: &[String]| names.iter().any(|it| it == name);
            if allow.as_deref().is_some_and(|names| !is_among(names)) {
                continue;
            }
            if name.is_empty() || prefix.len() + name.len() > MAX_NAME_BYTES || !seen.insert(name) {
                warnings.push(format!("left out {name:?}: the name is empty, long or repeated"));
                continue;
            }
            let (spec, remote) = self.declare(name, tool, &mut warnings);
            let requires_approval = guards_all || is_among(self.guarded());
            tools.push((ToolSpec { requires_approval, ..spec }, Arc::new(remote)));
        }
        for warning in warnings.iter().filter(|warning| !self.warned.contains(*warning)) {
            let problem = self.server.endpoint.secrets().mask_text(warning.clone());
            let (server, problem) = (&self.server.name, format!("{problem:.WARNING_CHARS$}"));
            tracing::warn!(server, problem, "an MCP server's list of tools has a fault");
        }
        self.warned = warnings.into_iter().collect();
        tools
    }

    fn declare(
        &self,
        name: &str,
        tool: &Value,
        warnings: &mut Vec<String>,
    ) -> (ToolSpec, RemoteTool) {
        let schema = |key: &str| {
            let exact = integers::restore(Json::of(tool.get(key).filter(|it| it.is_object())?));
            exact.to::<Value>().ok()
        };
        let input = schema("inputSchema").map(|schema| {
            let Some(mended) = Schema::mended(&schema) else { return schema };
            let unchecked = match &mended.unchecked[..] {
                [] => "nothing".into(),
                rules => rules.join(", "),
            };
            warnings
                .push(format!("{name:?} has a loose input schema; left unchecked: {unchecked}"));
            mended.schema
        });
        let output = schema("outputSchema");
        let wrapped = output.as_ref().and_then(wrapped_result);
        let returns = wrapped.or(output.as_ref());
        let spec = ToolSpec {
            name: format!("{}{name}", self.declared.prefix),
            description: tool["description"].as_str().map(String::from),
            input_schema: input.as_ref().map(Json::of),
            output_schema: output.as_ref().map(answer_schema),
            ..ToolSpec::default()
        };
        let remote = RemoteTool {
            server: self.server.clone(),
            name: name.into(),
            is_told_identity: self.declared.url.is_none() || self.declared.identify,
            wraps_result: wrapped.is_some(),
            returns_text: returns.is_some_and(|schema| schema["type"] == "string"),
        };
        (spec, remote)
    }

    fn guarded(&self) -> &[String] {
        match &self.declared.requires_approval {
            Selection::Named(names) => names,
            Selection::All(_) => &[],
        }
    }
}

fn missing<'a>(
    names: impl IntoIterator<Item = &'a String>,
    listed: &[Value],
) -> impl Iterator<Item = &'a String> {
    names.into_iter().filter(|name| !listed.iter().any(|tool| tool["name"] == **name))
}

/// Older revisions allow only an object as structured content, so servers wrap other values.
fn wrapped_result(schema: &Value) -> Option<&Value> {
    let properties = schema["properties"].as_object().filter(|all| all.len() == 1)?;
    let required = schema["required"].as_array().is_some_and(|names| *names == ["result"]);
    properties.get("result").filter(|_| required)
}

/// The schema of what code gets, which is the wrapped value if there is one.
fn answer_schema(declared: &Value) -> Json {
    let Some(wrapped) = wrapped_result(declared) else { return Json::of(declared) };
    let mut schema = wrapped.as_object().cloned().unwrap_or_default();
    for key in ["$defs", "definitions"].into_iter().filter(|key| declared.get(key).is_some()) {
        schema.entry(key).or_insert(declared[key].clone());
    }
    let moved = |rest: &str| format!("\"#{rest}");
    Json::of(&schema).rewrite(|token| token.raw.strip_prefix("\"#/properties/result").map(moved))
}
