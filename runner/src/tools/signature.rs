//! Tools as typed Python signatures, for a model to read.

use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Map, Value};

use super::naming::{function_name, identifier};
use super::spec::ToolSpec;

const MAX_DEPTH: usize = 12;
/// A longer type that a `$ref` stands for gets a name, so that it is written only once.
const INLINE_BYTES: usize = 200;
const NAME_LETTERS: usize = 60;

/// A stub for each tool, after the `TypedDict`s that it uses.
pub fn signatures(tools: &[ToolSpec]) -> String {
    let mut taken = FxHashSet::default();
    let stubs = tools.iter().map(|tool| {
        let schema = tool.input_schema.as_ref().and_then(|schema| schema.to().ok());
        let schema = schema.unwrap_or(Value::Null);
        let mut types = Types {
            root: &schema,
            text: String::new(),
            taken: &mut taken,
            seen: FxHashMap::default(),
        };
        let stub = types.stub(tool);
        types.text + &stub
    });
    stubs.collect::<Vec<_>>().join("\n")
}

struct Types<'a> {
    root: &'a Value,
    /// The definitions so far.
    text: String,
    taken: &'a mut FxHashSet<String>,
    /// What each `$ref` came to, so that none is expanded twice.
    seen: FxHashMap<&'a str, String>,
}

impl<'a> Types<'a> {
    fn stub(&mut self, tool: &ToolSpec) -> String {
        let (mut parameters, mut notes) = (Vec::new(), Vec::new());
        notes.extend(tool.description.as_deref().map(str::trim).map(String::from));
        let (mut open, required) = (properties(self.root).is_none(), required(self.root));
        for (name, schema) in properties(self.root).into_iter().flatten() {
            let mut typed = self.of(schema, name, 0);
            if !required.contains(&**name) {
                typed += &format!(" = {}", schema.get("default").map_or("...".into(), literal));
            }
            match identifier(name) {
                Some(name) => parameters.push(format!("{name}: {typed}")),
                None => {
                    open = true;
                    notes.push(format!(
                        "Pass as **{{{}: ...}}, of type {typed}",
                        Value::from(&**name)
                    ));
                }
            }
            notes.extend(schema["description"].as_str().map(|text| format!("{name}: {text}")));
        }
        if !parameters.is_empty() {
            parameters.insert(0, "*".into());
        }
        parameters.extend(open.then(|| "**arguments: Any".into()));
        notes.extend(tool.requires_approval.then(|| "Needs a person's approval.".into()));
        let name = function_name(&tool.name).unwrap_or_else(|| {
            parameters.insert(0, format!("name: Literal[{}], /", Value::from(&*tool.name)));
            "call_tool"
        });
        let mut notes = notes.join("\n").replace('\\', "\\\\").replace("\"\"\"", "\\\"\\\"\\\"");
        if notes.ends_with('"') {
            notes.push(' ');
        }
        let body = match notes.is_empty() {
            true => " ...".into(),
            false => format!("\n    \"\"\"{}\"\"\"", notes.replace('\n', "\n    ")),
        };
        format!("async def {name}({}) -> Any:{body}\n", parameters.join(", "))
    }

    fn of(&mut self, schema: &'a Value, hint: &str, depth: usize) -> String {
        if depth > MAX_DEPTH {
            return "Any".into();
        }
        if let Some(reference) = schema["$ref"].as_str() {
            return self.referred(reference, depth);
        }
        if let Some(values) = schema
            .get("const")
            .map(std::slice::from_ref)
            .or(schema["enum"].as_array().map(Vec::as_slice))
        {
            return format!(
                "Literal[{}]",
                values.iter().map(literal).collect::<Vec<_>>().join(", ")
            );
        }
        let only_part = schema["allOf"].as_array().filter(|parts| parts.len() == 1);
        let options = schema["anyOf"].as_array().or(schema["oneOf"].as_array()).or(only_part);
        let mut union: Vec<String> = match (options, &schema["type"]) {
            (Some(options), Value::Null) => {
                options.iter().map(|one| self.of(one, hint, depth + 1)).collect()
            }
            (_, Value::Array(kinds)) => {
                // A kind that is listed twice would be expanded twice, at every level.
                let mut met = FxHashSet::default();
                let kinds = kinds.iter().filter(|kind| met.insert(kind.as_str()));
                kinds.map(|kind| self.of_kind(kind, schema, hint, depth)).collect()
            }
            (_, kind) => vec![self.of_kind(kind, schema, hint, depth)],
        };
        union.dedup();
        if union.is_empty() { "Any".into() } else { union.join(" | ") }
    }

    fn of_kind(&mut self, kind: &Value, schema: &'a Value, hint: &str, depth: usize) -> String {
        match (kind.as_str(), properties(schema).filter(|fields| !fields.is_empty())) {
            (Some("string"), _) => "str".into(),
            (Some("integer"), _) => "int".into(),
            (Some("number"), _) => "float".into(),
            (Some("boolean"), _) => "bool".into(),
            (Some("null"), _) => "None".into(),
            (Some("array"), _) => format!("list[{}]", self.of(&schema["items"], hint, depth + 1)),
            (Some("object") | None, Some(fields)) => self.typed_dict(schema, fields, hint, depth),
            (Some("object"), None) => {
                format!("dict[str, {}]", self.of(&schema["additionalProperties"], hint, depth + 1))
            }
            _ => "Any".into(),
        }
    }

    fn referred(&mut self, reference: &'a str, depth: usize) -> String {
        if !self.seen.contains_key(reference) {
            // What a type that refers to itself sees.
            self.seen.insert(reference, "Any".into());
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            let hint = reference.rsplit('/').next().unwrap_or_default();
            if let Some(found) = target.map(|target| self.of(target, hint, depth + 1)) {
                let mut short = found;
                if short.len() > INLINE_BYTES {
                    let name = self.new_name(hint, "Type");
                    let _ = writeln!(self.text, "{name} = {short}");
                    short = name;
                }
                self.seen.insert(reference, short);
            }
        }
        self.seen[reference].clone()
    }

    fn typed_dict(
        &mut self,
        schema: &Value,
        fields: &'a Map<String, Value>,
        hint: &str,
        depth: usize,
    ) -> String {
        let (mut body, required) = (String::new(), required(schema));
        for (name, field) in fields {
            let mut typed = self.of(field, name, depth + 1);
            if !required.contains(&**name) {
                typed = format!("NotRequired[{typed}]");
            }
            let words = field["description"].as_str().map(str::split_whitespace);
            let note = words.map(|words| format!("  # {}", words.collect::<Vec<_>>().join(" ")));
            let _ = writeln!(
                body,
                "    {}: {typed},{}",
                Value::from(&**name),
                note.unwrap_or_default()
            );
        }
        let name = self.new_name(hint, "Dict");
        let _ = writeln!(self.text, "{name} = TypedDict(\"{name}\", {{\n{body}}})");
        name
    }

    fn new_name(&mut self, hint: &str, suffix: &str) -> String {
        let hint = &hint[..hint.floor_char_boundary(NAME_LETTERS)];
        let words = hint.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
        let mut name: String = words.map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        name += suffix;
        if self.taken.contains(&name) {
            name += &self.taken.len().to_string();
        }
        self.taken.insert(name.clone());
        name
    }
}

fn properties(schema: &Value) -> Option<&Map<String, Value>> {
    schema["properties"].as_object()
}

fn required(schema: &Value) -> FxHashSet<&str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) if !fields.is_empty() => "...".into(),
        other => other.to_string(),
    }
}
