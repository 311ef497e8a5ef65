//! The tools of one run, ready to check calls against.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use super::naming::{MAX_NAME_BYTES, function_name};
use super::schema::Schema;
use super::spec::ToolSpec;
use crate::json::Json;

const MAX_TOOLS: usize = 10_000;
const LISTED_TOOLS: usize = 100;
const QUICK_BYTES: usize = 4096;

/// Declarations that were checked, with their schemas compiled.
pub struct Toolbox {
    /// The configured tools, and then the caller's.
    pub specs: Arc<[ToolSpec]>,
    /// The names under which tools are functions.
    pub functions: Vec<String>,
    /// For the worker: each function's parameters, in order.
    pub parameters: Json,
    tools: FxHashMap<String, Tool>,
}

/// What a call of one tool needs.
pub struct Tool {
    /// The runner makes its calls, not the caller.
    pub configured: bool,
    pub timeout: Option<Duration>,
    schema: Option<Schema>,
}

impl Toolbox {
    /// The error says which declaration is wrong.
    pub fn new(configured: &[ToolSpec], given: &[ToolSpec]) -> Result<Self, String> {
        if configured.len() + given.len() > MAX_TOOLS {
            return Err(format!("there are more than {MAX_TOOLS} tools"));
        }
        let specs: Arc<[ToolSpec]> = configured.iter().chain(given).cloned().collect();
        let (mut tools, mut parameters) = (FxHashMap::default(), Map::new());
        for (index, spec) in specs.iter().enumerate() {
            let (tool, order) = Tool::compile(spec, index < configured.len())
                .map_err(|problem| format!("the tool {:?} {problem}", spec.name))?;
            if tools.insert(spec.name.clone(), tool).is_some() {
                return Err(format!("two tools are named {:?}", spec.name));
            }
            if let Some(name) = function_name(&spec.name) {
                parameters.insert(name.into(), order.into());
            }
        }
        let functions = parameters.keys().cloned().collect();
        Ok(Self { specs, functions, parameters: Json::of(&parameters), tools })
    }

    /// The tool, if it exists and may be called so. The error is for the code.
    pub fn admit(&self, name: &str, arguments: &Json) -> Result<&Tool, String> {
        let tool = self.tools.get(name).ok_or_else(|| self.unknown(name))?;
        let refuse = |why: String| format!("the arguments of {name} are not valid: {why}");
        let arguments =
            arguments.clone().unambiguous().map_err(|error| refuse(error.to_string()))?;
        tool.schema.as_ref().map_or(Ok(()), |schema| schema.check(&arguments)).map_err(refuse)?;
        Ok(tool)
    }

    /// Whether [`Self::admit`] is sure to take no longer than a hop to another thread would.
    pub fn admits_quickly(&self, name: &str, arguments: &Json) -> bool {
        arguments.as_str().len() <= QUICK_BYTES
            && self.tools.get(name).is_some_and(|tool| {
                tool.schema.as_ref().is_none_or(|schema| schema.accepts_quickly(arguments))
            })
    }

    /// An upper bound on the memory that [`Self::admit`] takes.
    pub fn working_bytes(&self, name: &str, arguments: &Json) -> usize {
        let length = arguments.as_str().len();
        // The search for a repeated key has freed its sets before the schema is checked.
        let keys = (16 << 10) + 10 * length;
        match self.tools.get(name).is_some_and(|tool| tool.schema.is_some()) {
            true => keys.max(Schema::working_bytes(length)),
            false => keys,
        }
    }

    /// A tool that [`Self::admit`] has accepted a call of.
    pub fn tool(&self, name: &str) -> &Tool {
        &self.tools[name]
    }

    fn unknown(&self, name: &str) -> String {
        let names = || self.specs.iter().map(|spec| spec.name.as_str());
        let listed = names().take(LISTED_TOOLS).collect::<Vec<_>>().join(", ");
        let known = match self.specs.len() {
            0 => "no tools are registered".into(),
            1..=LISTED_TOOLS => format!("the tools are: {listed}"),
            all => format!("the tools are: {listed}, and {} more", all - LISTED_TOOLS),
        };
        format!("no tool is named {name:?}; {known}")
    }
}

impl Tool {
    fn compile(spec: &ToolSpec, configured: bool) -> Result<(Self, Vec<String>), String> {
        if spec.name.is_empty() || spec.name.len() > MAX_NAME_BYTES {
            return Err(format!("needs a name of 1 to {MAX_NAME_BYTES} bytes"));
        }
        let timeout = spec.timeout_seconds.map(|seconds| {
            let duration = Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
            duration.ok_or("needs a positive timeout_seconds")
        });
        let invalid = |error: String| format!("has an invalid input_schema: {error}");
        let schema = spec.input_schema.as_ref().map(Json::to::<Value>).transpose();
        let schema = schema.map_err(|error| invalid(error.to_string()))?;
        let properties = schema.as_ref().and_then(|schema| schema.get("properties")?.as_object());
        let order = properties.into_iter().flat_map(Map::keys).cloned().collect();
        let schema = spec.input_schema.as_ref().zip(schema.as_ref());
        let schema = schema.map(|(source, tree)| Schema::compile(source, tree));
        let schema = schema.transpose().map_err(invalid)?;
        Ok((Self { configured, timeout: timeout.transpose()?, schema }, order))
    }
}
