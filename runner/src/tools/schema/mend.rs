//! Turns a schema that does not compile into one that does. Real ones mix drafts, use patterns
//! that only JavaScript reads, and refer to definitions that were left behind.

use serde_json::{Map, Value, json};

use super::pattern::{Pattern, from_javascript};

/// Keywords whose value is a schema, a list of schemas, or a table of them.
const ONE: &str = "additionalProperties contains contentSchema else if items not propertyNames \
    then unevaluatedItems unevaluatedProperties";
const LIST: &str = "allOf anyOf oneOf prefixItems";
const TABLE: &str = "$defs definitions dependentSchemas patternProperties properties";
/// Keywords that accept and refuse nothing.
const NOTES: &str = "$comment deprecated description examples format readOnly title writeOnly";
/// Keywords by which a part that accepts more makes the whole accept less.
const INVERTING: &str = "if maxContains not unevaluatedItems unevaluatedProperties";

type Fields = Map<String, Value>;

/// A schema of draft 2020-12 that accepts all that the original was meant to.
pub struct Mended {
    pub schema: Value,
    /// The rules that had to be left out.
    pub unchecked: Vec<String>,
}

pub fn mend(mut schema: Value) -> Mended {
    let mut unchecked = Vec::new();
    each_part(&mut schema, &mut |part| modernise(part, &mut unchecked));
    let whole = schema.clone();
    each_part(&mut schema, &mut |part| {
        let leads_nowhere = |target: &Value| resolve(&whole, target).is_none();
        if let Some(target) = part.get("$ref").filter(|target| leads_nowhere(target)) {
            unchecked.push(format!("$ref {target}"));
            part.shift_remove("$ref");
        }
        part.retain(|keyword, value| {
            let is_valid = holds_parts(keyword, value)
                || jsonschema::draft202012::meta::is_valid(&json!({ keyword: value }));
            if !is_valid && !is_among(NOTES, keyword) {
                unchecked.push(format!("{keyword} {value}"));
            }
            is_valid
        });
    });
    if !unchecked.is_empty() {
        each_part(&mut schema, &mut stop_inverting);
    }
    Mended { schema, unchecked }
}

/// The subschema that a `$ref` within the same document points to.
pub fn resolve<'a>(root: &'a Value, target: &Value) -> Option<&'a Value> {
    let pointer = percent_encoding::percent_decode_str(target.as_str()?.strip_prefix('#')?);
    root.pointer(&pointer.decode_utf8().ok()?).filter(|found| is_schema(found))
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

fn is_schema(value: &Value) -> bool {
    value.is_object() || value.is_boolean()
}

fn holds_parts(keyword: &str, value: &Value) -> bool {
    match value {
        Value::Object(_) => is_among(ONE, keyword) || is_among(TABLE, keyword),
        Value::Array(parts) => is_among(LIST, keyword) && !parts.is_empty(),
        _ => false,
    }
}

fn parts_of(schema: &mut Fields) -> Vec<&mut Value> {
    let mut parts = Vec::new();
    for (keyword, value) in schema.iter_mut().filter(|(key, value)| holds_parts(key, value)) {
        match value {
            _ if is_among(ONE, keyword) => parts.push(value),
            Value::Array(list) => parts.extend(list),
            Value::Object(table) => parts.extend(table.values_mut()),
            _ => {}
        }
    }
    parts
}

/// Visits a schema before its parts. The JSON reader has bounded the depth.
fn each_part(schema: &mut Value, visit: &mut impl FnMut(&mut Fields)) {
    if let Value::Object(fields) = schema {
        visit(fields);
        parts_of(fields).into_iter().for_each(|part| each_part(part, visit));
    }
}

/// Rewrites the forms of earlier drafts.
fn modernise(schema: &mut Fields, unchecked: &mut Vec<String>) {
    schema.retain(|keyword, value| match &**keyword {
        "$schema" | "$id" | "id" => false,
        "const" | "default" => true,
        "required" => !value.is_boolean() && !value.is_null(),
        _ => !value.is_null(),
    });
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if schema.get(flag).is_some_and(Value::is_boolean)
            && schema.shift_remove(flag) == Some(true.into())
            && let Some(bound) = schema.shift_remove(bound)
        {
            schema.insert(flag.into(), bound);
        }
    }
    if let Some(tuple @ Value::Array(_)) = schema.get("items").cloned() {
        schema.insert("prefixItems".into(), tuple);
        let rest = schema.shift_remove("additionalItems");
        schema.insert("items".into(), rest.unwrap_or(true.into()));
    }
    gather_required(schema);
    translate_patterns(schema, unchecked);
    for part in parts_of(schema).into_iter().filter(|part| !is_schema(part)) {
        unchecked.push(format!("the schema {part}"));
        *part = json!({});
    }
}

/// Draft 3 marks each required property where it is declared. Later ones list each name once.
fn gather_required(schema: &mut Fields) {
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    let marked = properties.filter(|(_, property)| property["required"] == true);
    let listed = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    let mut names: Vec<&str> =
        listed.filter_map(Value::as_str).chain(marked.map(|(name, _)| &**name)).collect();
    names.sort_unstable();
    names.dedup();
    if !names.is_empty() {
        schema.insert("required".into(), json!(names));
    }
}

fn translate_patterns(schema: &mut Fields, unchecked: &mut Vec<String>) {
    let mut translate = |text: &str| {
        let forms = [text.to_owned(), from_javascript(text)];
        let usable = forms.into_iter().find(|form| Pattern::new(form).is_some());
        if usable.is_none() {
            unchecked.push(format!("pattern {text:?}"));
        }
        usable
    };
    if let Some(text) = schema.get("pattern").and_then(Value::as_str) {
        match translate(text) {
            Some(usable) => schema.insert("pattern".into(), usable.into()),
            None => schema.shift_remove("pattern"),
        };
    }
    if let Some(Value::Object(table)) = schema.get_mut("patternProperties") {
        let (all, old) = (table.len(), std::mem::take(table));
        table.extend(old.into_iter().filter_map(|(text, part)| Some((translate(&text)?, part))));
        if table.len() < all {
            schema.shift_remove("additionalProperties");
        }
    }
}

fn stop_inverting(schema: &mut Fields) {
    schema.retain(|keyword, _| !is_among(INVERTING, keyword));
    if let Some(options) = schema.shift_remove("oneOf") {
        schema.entry("anyOf").or_insert(options);
    }
}
