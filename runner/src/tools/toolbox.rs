//! The tools of one run, ready to check calls against.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::catalogue::Catalogue;
use super::naming::{MAX_NAME_BYTES, choices, function_name};
use super::offer::Offer;
use super::schema::Schema;
use super::spec::ToolSpec;
use super::typing::parameter_names;
use crate::json::Json;

const MAX_TOOLS: usize = 10_000;
const QUICK_BYTES: usize = 4096;

/// Declarations that were checked, with their schemas compiled.
pub struct Toolbox {
    /// The configured tools, and then the caller's.
    pub specs: Arc<[ToolSpec]>,
    /// The names under which tools are functions.
    pub functions: Vec<String>,
    /// For workers.
    pub offer: Offer,
    tools: FxHashMap<String, Tool>,
    /// Made at the first search.
    catalogue: OnceLock<Catalogue>,
}

/// What a call of one tool needs.
pub struct Tool {
    /// The runner makes its calls, not the caller.
    pub configured: bool,
    /// The caller checks its arguments before a person is asked about them.
    pub checks_arguments: bool,
    pub timeout: Option<Duration>,
    pub(super) schema: Option<Schema>,
    /// The parameters that positional arguments stand for.
    pub(super) order: Vec<String>,
}

impl Toolbox {
    /// The error says which declaration is wrong.
    pub fn new(configured: &[ToolSpec], given: &[ToolSpec]) -> Result<Self, String> {
        if configured.len() + given.len() > MAX_TOOLS {
            return Err(format!("there are more than {MAX_TOOLS} tools"));
        }
        let specs: Arc<[ToolSpec]> = configured.iter().chain(given).cloned().collect();
        let mut tools = FxHashMap::default();
        for (index, spec) in specs.iter().enumerate() {
            let tool = Tool::compile(spec, index < configured.len())
                .map_err(|problem| format!("the tool {:?} {problem}", spec.name))?;
            if tools.insert(spec.name.clone(), tool).is_some() {
                return Err(format!("two tools are named {:?}", spec.name));
            }
        }
        let functions = specs.iter().filter_map(|spec| function_name(&spec.name)).map(Into::into);
        let (functions, offer) = (functions.collect(), Offer::new(specs.clone()));
        Ok(Self { specs, functions, offer, tools, catalogue: OnceLock::new() })
    }

    pub fn is_function(&self, name: &str) -> bool {
        self.offer.is_function(name)
    }

    pub fn get(&self, name: &str) -> Option<&Tool> {
        self.tools.get(name)
    }

    /// The stubs of the tools that match best, in about `room` bytes.
    pub fn find(&self, query: &str, room: usize) -> String {
        self.catalogue.get_or_init(|| Catalogue::new(&self.specs)).find(&self.specs, query, room)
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

    /// Whether the tool exists, and a call of it in the code takes little time to check.
    pub fn foresees_quickly(&self, name: &str) -> bool {
        self.tools.get(name).is_some_and(|tool| tool.schema.as_ref().is_none_or(Schema::is_simple))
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

    /// Whether `name` is a tool's.
    pub fn has(&self, name: &str) -> bool {
        self.tools.contains_key(name)
    }

    /// A tool that [`Self::admit`] has accepted a call of.
    pub fn tool(&self, name: &str) -> &Tool {
        &self.tools[name]
    }

    /// What to tell code that calls a tool which does not exist.
    pub fn unknown(&self, name: &str) -> String {
        let names: Vec<_> = self.specs.iter().map(|spec| spec.name.as_str()).collect();
        match names.is_empty() {
            true => format!("no tool is named {name:?}; no tools are registered"),
            false => format!("no tool is named {name:?}{}", choices(name, "tools", &names)),
        }
    }
}

impl Tool {
    fn compile(spec: &ToolSpec, configured: bool) -> Result<Self, String> {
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
        let schema = spec.input_schema.as_ref().zip(schema.as_ref());
        let schema = schema.map(|(source, tree)| Schema::compile(source, tree));
        let schema = schema.transpose().map_err(invalid)?;
        let (timeout, order) = (timeout.transpose()?, parameter_names(spec));
        let checks_arguments = spec.checks_arguments && !configured;
        Ok(Self { configured, checks_arguments, timeout, schema, order })
    }
}
