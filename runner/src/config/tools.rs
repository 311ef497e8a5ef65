//! The keys under `[tools]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Env;
use super::validate::{Invalid, Key};

/// Shorter than a run's default, so that code can catch a tool's time-out.
const TIMEOUT_SECONDS: f64 = 20.0;
const OUTPUT_BYTES: usize = 10 << 20;

/// Tools that the runner itself provides, in every mode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    /// Programs, by tool name.
    pub command: BTreeMap<String, CommandTool>,
    /// MCP servers, by a name that only messages use.
    pub mcp: BTreeMap<String, McpTools>,
    /// Outbound HTTP, by tool name.
    pub http: BTreeMap<String, HttpTool>,
}

/// A program that reads its arguments as JSON and prints its answer as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandTool {
    /// The program and its fixed arguments.
    pub argv: Vec<String>,
    /// Its whole environment.
    pub env: Env,
    /// Where it starts; the configuration's folder if absent.
    pub working_directory: Option<PathBuf>,
    /// For the model.
    pub description: Option<String>,
    /// The JSON Schema that arguments must match.
    pub input_schema: Option<toml::Table>,
    /// The JSON Schema of its answers.
    pub output_schema: Option<toml::Table>,
    /// Whether a person must agree first.
    pub requires_approval: bool,
    /// For one call.
    pub timeout_seconds: f64,
    /// The largest answer.
    pub output_bytes: usize,
    /// Processes at once, over all runs; further calls wait.
    pub concurrent_calls: usize,
}

impl Default for CommandTool {
    fn default() -> Self {
        Self {
            argv: Vec::new(),
            env: Env::default(),
            working_directory: None,
            description: None,
            input_schema: None,
            output_schema: None,
            requires_approval: false,
            timeout_seconds: TIMEOUT_SECONDS,
            output_bytes: OUTPUT_BYTES,
            concurrent_calls: 64,
        }
    }
}

/// An MCP server, given by either `argv` or `url`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpTools {
    /// A server on standard input and output.
    pub argv: Vec<String>,
    /// Its whole environment.
    pub env: Env,
    /// Where it starts; the configuration's folder if absent.
    pub working_directory: Option<PathBuf>,
    /// A server on streamable HTTP.
    pub url: Option<String>,
    /// Sent with every request to `url`.
    pub headers: BTreeMap<String, Header>,
    /// Whether the server at `url` is told each call's run, caller and labels.
    pub identify: bool,
    /// The tools that code may call, by the server's names; all if absent.
    pub allow: Option<Vec<String>>,
    /// Put before each name.
    pub prefix: String,
    /// The tools to which a person must agree first.
    pub requires_approval: Selection,
    /// Whether the runner refuses to start without it.
    pub required: bool,
    /// For starting the server and listing its tools.
    pub start_timeout_seconds: f64,
    /// For one call.
    pub timeout_seconds: f64,
    /// The largest message from the server.
    pub output_bytes: usize,
}

impl Default for McpTools {
    fn default() -> Self {
        Self {
            argv: Vec::new(),
            env: Env::default(),
            working_directory: None,
            url: None,
            headers: BTreeMap::new(),
            identify: false,
            allow: None,
            prefix: String::new(),
            requires_approval: Selection::All(false),
            required: false,
            start_timeout_seconds: 60.0,
            timeout_seconds: TIMEOUT_SECONDS,
            output_bytes: OUTPUT_BYTES,
        }
    }
}

/// Some of a server's tools.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected true, false or a list of tool names")]
pub enum Selection {
    /// All, or none.
    All(bool),
    /// These, by the server's names.
    Named(Vec<String>),
}

/// Requests that the runner makes for the code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpTool {
    /// What may be requested.
    pub allow: Vec<HttpRule>,
    /// For the model, ahead of the generated description.
    pub description: Option<String>,
    /// Whether a person must agree first.
    pub requires_approval: bool,
    /// For one call, redirects included.
    pub timeout_seconds: f64,
    /// The largest response body.
    pub output_bytes: usize,
}

impl Default for HttpTool {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            description: None,
            requires_approval: false,
            timeout_seconds: TIMEOUT_SECONDS,
            output_bytes: OUTPUT_BYTES,
        }
    }
}

/// One entry of an HTTP tool's allow-list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpRule {
    /// The origin, and the path at or below which requests may go.
    pub url: String,
    /// The methods allowed there.
    #[serde(default = "only_get")]
    pub methods: Vec<String>,
    /// Added by the runner.
    #[serde(default)]
    pub headers: BTreeMap<String, Header>,
    /// Further headers that code may set.
    #[serde(default)]
    pub code_headers: Vec<String>,
    /// Private addresses or networks to which the host's name may resolve.
    #[serde(default)]
    pub private_addresses: Vec<String>,
    /// Whether each request tells its run, caller and labels.
    #[serde(default)]
    pub identify: bool,
}

fn only_get() -> Vec<String> {
    vec!["GET".into()]
}

/// A header's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected a string, or a table with `variable` and an optional `prefix`")]
pub enum Header {
    /// Fixed text, which is no secret.
    Text(String),
    /// A credential.
    Secret {
        /// The runner's environment variable that holds it.
        variable: String,
        /// Put before it, such as `Bearer `.
        #[serde(default)]
        prefix: String,
    },
}

impl Tools {
    pub(super) fn validate(&self, key: &Key) -> Result<(), Invalid> {
        let bounds = |key: &Key, timeout_seconds, output_bytes| {
            key.name("timeout_seconds").seconds(timeout_seconds)?;
            key.name("output_bytes").within(output_bytes, 1..=1 << 30)
        };
        for (name, command) in &self.command {
            let key = key.name("command").name(name);
            key.require(!command.argv.is_empty(), "needs `argv`: a program and its arguments")?;
            key.name("concurrent_calls").within(command.concurrent_calls, 1..=65_536)?;
            command.env.validate(&key.name("env"))?;
            bounds(&key, command.timeout_seconds, command.output_bytes)?;
        }
        for (name, server) in &self.mcp {
            let key = key.name("mcp").name(name);
            let remote = server.url.is_some();
            key.require(remote == server.argv.is_empty(), "needs either `argv` or `url`")?;
            key.name("headers").require(remote || server.headers.is_empty(), "needs `url`")?;
            key.name("env").require(!remote || server.env == Env::default(), "needs `argv`")?;
            let folder = key.name("working_directory");
            folder.require(!remote || server.working_directory.is_none(), "needs `argv`")?;
            key.name("start_timeout_seconds").seconds(server.start_timeout_seconds)?;
            server.env.validate(&key.name("env"))?;
            bounds(&key, server.timeout_seconds, server.output_bytes)?;
        }
        for (name, tool) in &self.http {
            let key = key.name("http").name(name);
            key.require(!tool.allow.is_empty(), "needs `allow`: at least one URL")?;
            for (index, rule) in tool.allow.iter().enumerate() {
                let methods = key.name("allow").index(index).name("methods");
                methods.require(!rule.methods.is_empty(), "must not be empty")?;
            }
            bounds(&key, tool.timeout_seconds, tool.output_bytes)?;
        }
        Ok(())
    }
}
