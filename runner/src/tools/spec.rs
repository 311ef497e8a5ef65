//! A tool's declaration.

use serde::{Deserialize, Serialize};

use crate::json::Json;

/// A tool as the model, the policies and the audit log see it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolSpec {
    /// Any text. A Python identifier also becomes a function.
    pub name: String,
    /// For the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The JSON Schema that arguments must match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Json>,
    /// The JSON Schema of its answers. It types the stub and the values that code gets, and is not
    /// enforced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Json>,
    /// Whether a person must agree first.
    #[serde(default)]
    pub requires_approval: bool,
    /// Whether the caller may refuse arguments that match the schema. It then gets to check them
    /// before a person is asked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checks_arguments: bool,
    /// A call that takes longer fails, and the code goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
}

impl ToolSpec {
    /// The size of its texts.
    pub(crate) fn text_bytes(&self) -> usize {
        let schemas = self.input_schema.iter().chain(&self.output_schema).map(Json::as_str);
        schemas.chain(self.description.as_deref()).chain([&*self.name]).map(str::len).sum()
    }
}
