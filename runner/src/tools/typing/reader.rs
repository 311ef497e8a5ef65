//! Reads any JSON as a schema. What it cannot make sense of is `Any`.

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::shape::{ANY, Field, Id, Kind, Record, Shape, Shapes, Written};
use crate::json::Json;

const MAX_DEPTH: usize = 64;
/// Choices within `allOf` multiply, so the work is bounded by the schema's size.
const STEPS_PER_BYTE: usize = 8;
/// The keywords that say something of a type.
const TYPING: &str = "additionalProperties const contentEncoding enum format items nullable \
    patternProperties prefixItems properties required type";

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Arguments,
    Answer,
}

/// One of the things that must all hold of a value.
#[derive(Clone, Copy)]
enum Rule<'a> {
    /// A schema's own keywords, and the name under which it was referred to.
    Own(&'a Value, Option<&'a str>),
    /// The list under `anyOf` or `oneOf`.
    Choice(&'a Value),
}

struct Reader<'a> {
    root: &'a Value,
    side: Side,
    shapes: &'a mut Shapes,
    known: FxHashMap<Vec<*const Value>, Id>,
    steps_left: usize,
}

/// Adds the type that `schema` describes.
pub fn read(shapes: &mut Shapes, schema: Option<&Json>, side: Side, hint: &str) -> Id {
    let Some(root) = schema.and_then(|schema| schema.to::<Value>().ok()) else { return ANY };
    let steps_left = STEPS_PER_BYTE * schema.map_or(0, |schema| schema.as_str().len());
    let mut reader = Reader { root: &root, side, shapes, known: FxHashMap::default(), steps_left };
    reader.all_of(&[&root], hint, 0)
}

impl<'a> Reader<'a> {
    fn all_of(&mut self, schemas: &[&'a Value], hint: &str, depth: usize) -> Id {
        let rules = self.rules(schemas);
        self.shape(rules, hint, depth)
    }

    /// Follows `$ref` and `allOf`.
    fn rules(&mut self, schemas: &[&'a Value]) -> Vec<Rule<'a>> {
        let mut waiting: Vec<_> = schemas.iter().rev().map(|schema| (*schema, None)).collect();
        let (mut rules, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some((schema, name)) = waiting.pop().filter(|_| self.spend(1)) {
            if !seen.insert(std::ptr::from_ref(schema)) {
                continue;
            }
            rules.push(Rule::Own(schema, name));
            let choices = [&schema["anyOf"], &schema["oneOf"]].into_iter();
            rules.extend(choices.filter(|list| list.is_array()).map(Rule::Choice));
            waiting.extend(list(&schema["allOf"]).iter().rev().map(|part| (part, name)));
            let reference = schema["$ref"].as_str().unwrap_or_default();
            let target = reference.strip_prefix('#').and_then(|pointer| {
                self.root
                    .pointer(&percent_encoding::percent_decode_str(pointer).decode_utf8_lossy())
            });
            waiting.extend(target.map(|it| (it, reference.rsplit_once('/').map(|path| path.1))));
        }
        rules
    }

    fn spend(&mut self, steps: usize) -> bool {
        self.steps_left = self.steps_left.saturating_sub(steps);
        self.steps_left > 0
    }

    fn shape(&mut self, mut rules: Vec<Rule<'a>>, hint: &str, depth: usize) -> Id {
        let name =
            rules.iter().find_map(|rule| if let Rule::Own(_, it) = rule { *it } else { None });
        let (mut key, mut seen) = (Vec::new(), FxHashSet::default());
        rules.retain(|rule| {
            let (value, matters) = match *rule {
                Rule::Own(own, _) => (own, TYPING.split(' ').any(|word| own.get(word).is_some())),
                Rule::Choice(options) => (options, true),
            };
            let is_kept = matters && seen.insert(std::ptr::from_ref(value));
            key.extend(is_kept.then_some(std::ptr::from_ref(value)));
            is_kept
        });
        if let Some(known) = self.known.get(&key) {
            return *known;
        }
        if rules.is_empty() || depth > MAX_DEPTH || !self.spend(rules.len()) {
            return ANY;
        }
        // It has its place before its parts are read, since they may refer back to it.
        let (id, hint) = (self.shapes.add(Kind::Any, Vec::new()), name.unwrap_or(hint));
        self.known.insert(key, id);
        let mut options = self.options(rules, name, hint, depth + 1);
        let (kind, parts) = match options.len() {
            1 => options.remove(0),
            _ => {
                let add = |(kind, parts)| {
                    self.shapes.0.push(Shape { kind, parts, hint: hint.into() });
                    self.shapes.0.len() - 1
                };
                (Kind::Union, options.into_iter().map(add).collect())
            }
        };
        self.shapes.0[id] = Shape { kind, parts, hint: hint.into() };
        id
    }

    fn options(
        &mut self,
        mut rules: Vec<Rule<'a>>,
        name: Option<&str>,
        hint: &str,
        depth: usize,
    ) -> Vec<(Kind, Vec<Id>)> {
        if let Some(at) = rules.iter().position(|rule| matches!(rule, Rule::Choice(_)))
            && let Rule::Choice(choices) = rules.remove(at)
        {
            let option = |choice| {
                let mut all = self.rules(&[choice]);
                if !self.spend(rules.len()) {
                    return ANY;
                }
                all.splice(0..0, rules.iter().copied());
                self.shape(all, hint, depth)
            };
            return vec![(Kind::Union, list(choices).iter().map(option).collect())];
        }
        let own: Vec<&Value> = schemas_of(&rules).collect();
        let mut options = match literals(&own) {
            Some(values) => vec![(Kind::Literal(values), Vec::new())],
            None => {
                let kinds = json_types(&own);
                let written = written(&own).filter(|_| kinds.contains(&"string"));
                let is_spare = |kind: &&str| written == Some(Written::Decimal) && *kind == "number";
                let option = |kind| match kind {
                    "null" => (Kind::None, Vec::new()),
                    "boolean" => (Kind::Bool, Vec::new()),
                    "integer" => (Kind::Int, Vec::new()),
                    "number" => (Kind::Float, Vec::new()),
                    "string" => (written.map_or(Kind::Str, Kind::Written), Vec::new()),
                    "array" => self.array(&own, hint, depth),
                    _ => self.record(&own, name, hint, depth),
                };
                kinds.into_iter().filter(|kind| !is_spare(kind)).map(option).collect()
            }
        };
        // OpenAPI's word. The check of arguments does not know it.
        let is_nullable = self.side == Side::Answer && own.iter().any(|it| it["nullable"] == true);
        if is_nullable && !options.is_empty() {
            options.push((Kind::None, Vec::new()));
        }
        options
    }

    fn array(&mut self, own: &[&'a Value], hint: &str, depth: usize) -> (Kind, Vec<Id>) {
        let listed = |key| own.iter().find_map(|it| Some((*it, it.get(key)?.as_array()?)));
        let Some((schema, positions)) = listed("prefixItems").or(listed("items")) else {
            let items: Vec<_> = own.iter().filter_map(|it| it.get("items")).collect();
            return (Kind::List, vec![self.all_of(&items, hint, depth)]);
        };
        let mut parts: Vec<_> =
            positions.iter().map(|it| self.all_of(&[it], hint, depth)).collect();
        let rest = if schema["items"].is_array() { "additionalItems" } else { "items" };
        if !schema[rest].is_object() && !parts.is_empty() {
            return (Kind::Tuple, parts);
        }
        parts.push(self.all_of(&[&schema[rest]], hint, depth));
        (Kind::List, vec![self.shapes.add(Kind::Union, parts)])
    }

    fn record(
        &mut self,
        own: &[&'a Value],
        name: Option<&str>,
        hint: &str,
        depth: usize,
    ) -> (Kind, Vec<Id>) {
        let tables = |key| own.iter().filter_map(move |it| it.get(key)?.as_object()).flatten();
        let required = || own.iter().flat_map(|it| list(&it["required"])).filter_map(Value::as_str);
        let declared = tables("properties").map(|(key, schema)| (&**key, schema));
        let (mut order, mut schemas) = (Vec::new(), FxHashMap::<&str, Vec<&Value>>::default());
        for (key, schema) in declared.chain(required().map(|key| (key, &Value::Null))) {
            order.extend((!schemas.contains_key(key)).then_some(key));
            schemas.entry(key).or_default().push(schema);
        }
        let required: FxHashSet<_> = required().collect();
        let (mut fields, mut parts) = (Vec::new(), Vec::new());
        for key in order.into_iter().filter(|key| !schemas[key].contains(&&Value::Bool(false))) {
            let rules = self.rules(&schemas[key]);
            // A named record's description stands in its own definition.
            let is_definition = |rule: &&Rule| matches!(rule, Rule::Own(own, Some(_)) if own.get("properties").is_some());
            let notes = schemas_of(rules.iter().filter(|rule| !is_definition(rule)));
            let default = schemas_of(&rules).find_map(|it| it.get("default"));
            fields.push(Field {
                name: key.into(),
                is_required: required.contains(key) || schemas[key][0]["required"] == true,
                description: text(notes, "description"),
                default: default.filter(|_| self.side == Side::Arguments).map(python),
            });
            parts.push(self.shape(rules, key, depth));
        }
        let patterned = tables("patternProperties").map(|(_, schema)| schema);
        let others = own.iter().filter_map(|it| it.get("additionalProperties")).chain(patterned);
        let others = others.filter(|schema| **schema != false);
        let others: Vec<_> = others.map(|schema| self.all_of(&[schema], hint, depth)).collect();
        let is_listed =
            |it: &&Value| it["properties"].is_object() || it["additionalProperties"] == false;
        match others[..] {
            [] if own.iter().any(is_listed) => {}
            [] => parts.push(ANY),
            [only] => parts.push(only),
            _ => parts.push(self.shapes.add(Kind::Union, others)),
        }
        let holders = || own.iter().copied().filter(|it| it["properties"].is_object());
        let title = text(holders(), "title").or(name.map(String::from));
        let description = text(holders(), "description").filter(|_| title.is_some());
        (Kind::Record(Record { title, description, fields }), parts)
    }
}

fn schemas_of<'a: 'r, 'r>(
    rules: impl IntoIterator<Item = &'r Rule<'a>>,
) -> impl Iterator<Item = &'a Value> {
    rules
        .into_iter()
        .filter_map(|rule| if let Rule::Own(own, _) = rule { Some(*own) } else { None })
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text<'a>(mut schemas: impl Iterator<Item = &'a Value>, key: &str) -> Option<String> {
    schemas.find_map(|it| it[key].as_str().filter(|text| !text.trim().is_empty())).map(Into::into)
}

/// The shortest list of allowed values, if Python's `Literal` can hold them.
fn literals(own: &[&Value]) -> Option<Vec<String>> {
    let lists =
        own.iter().map(|it| it.get("const").map_or(list(&it["enum"]), std::slice::from_ref));
    let values = lists.filter(|values| !values.is_empty()).min_by_key(|values| values.len())?;
    values.iter().map(|it| (!it.is_array() && !it.is_object()).then(|| it.to_string())).collect()
}

/// The JSON types that all the schemas allow. If none names any, their keywords may imply one.
fn json_types(own: &[&Value]) -> Vec<&'static str> {
    let names = |schema: &Value, kind: &str| {
        schema["type"] == kind || list(&schema["type"]).iter().any(|it| it == kind)
    };
    let typed: Vec<_> = own.iter().filter(|it| it.get("type").is_some()).collect();
    let all_allow = |kind: &str| {
        typed.iter().all(|it| names(it, kind) || (kind == "integer" && names(it, "number")))
    };
    let has = |key: &str| own.iter().any(|it| it.get(key).is_some());
    let kinds = ["string", "integer", "number", "boolean", "array", "object", "null"].into_iter();
    let is_allowed = |kind: &&str| match *kind {
        "object" if typed.is_empty() => has("properties") || has("required"),
        "array" if typed.is_empty() => has("items") || has("prefixItems"),
        _ if typed.is_empty() => false,
        "integer" => all_allow("integer") && !all_allow("number"),
        kind => all_allow(kind),
    };
    kinds.filter(is_allowed).collect()
}

fn written(own: &[&Value]) -> Option<Written> {
    own.iter().find_map(|it| match it["format"].as_str() {
        _ if it["contentEncoding"] == "base64" => Some(Written::Bytes),
        Some("byte") => Some(Written::Bytes),
        Some("date-time") => Some(Written::DateTime),
        Some("date") => Some(Written::Date),
        Some("time") => Some(Written::Time),
        Some("duration") => Some(Written::Duration),
        Some("decimal") => Some(Written::Decimal),
        Some("uuid") => Some(Written::Uuid),
        _ => None,
    })
}

/// A value as Python writes it.
pub fn python(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(python).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) if !fields.is_empty() => "...".into(),
        other => other.to_string(),
    }
}
