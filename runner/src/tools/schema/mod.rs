//! Checks arguments against a JSON Schema, in bounded time and memory.

mod compare;
mod document;
mod faults;
mod instance;
mod mend;
mod meter;
mod outline;
mod pattern;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use jsonschema::paths::Location;
use jsonschema::{
    Keyword, PatternOptions, Retrieve, ValidationError, ValidationOptions, Validator,
};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use self::document::Document;
use self::faults::{Parts, Union};
use self::instance::{Instance, Metered};
use self::mend::{Mended, mend};
use self::meter::Meter;
use self::outline::Outline;
use self::pattern::{KEY_BACKTRACKS, Pattern};
use crate::json::Json;

/// Longer arguments take too long even to index.
const QUICK_BYTES: usize = 2048;
const TOO_COSTLY: &str =
    "checking them against the schema takes too much work; pass less in one call";

pub struct Schema {
    source: Json,
    validator: Validator<Metered>,
    /// Compiled at the first refusal.
    parts: OnceLock<Option<Parts>>,
    /// Read when code that calls the tool is first checked.
    outline: OnceLock<Outline>,
    key_steps: u64,
    /// The first match of one may have to build an automaton, which is never quick.
    has_patterns: bool,
}

impl Schema {
    /// `tree` is `source`, parsed. It may mix drafts, but each of its rules must be one that can
    /// be checked.
    pub fn compile(source: &Json, tree: &Value) -> Result<Self, String> {
        Self::compile_as_is(source, tree).or_else(|error| match mend(tree.clone()) {
            Mended { schema, unchecked } if unchecked.is_empty() => {
                Self::compile_as_is(&Json::of(&schema), &schema).map_err(|_| error)
            }
            _ => Err(error),
        })
    }

    /// As much of a schema as can be checked, unless it can be checked as it is.
    pub fn mended(tree: &Value) -> Option<Mended> {
        options().build(tree).err()?;
        let mended = mend(tree.clone());
        let Err(error) = options().build(&mended.schema) else { return Some(mended) };
        let names = tree["properties"].as_object().into_iter().flat_map(Map::keys);
        let properties: Map<_, _> = names.map(|name| (name.clone(), json!({}))).collect();
        let schema = json!({"type": "object", "properties": properties});
        Some(Mended { schema, unchecked: vec![format!("all ({error})")] })
    }

    fn compile_as_is(source: &Json, tree: &Value) -> Result<Self, String> {
        let validator = options().build(tree).map_err(|error| error.to_string())?;
        let (mut key_steps, mut has_patterns) = (0, false);
        each_field(tree, &mut |key, value| match (key, value) {
            ("patternProperties", Value::Object(patterns)) => {
                let patterns = patterns.keys().filter_map(|text| Pattern::new(text));
                key_steps += patterns.map(|pattern| pattern.key_steps()).sum::<u64>();
                has_patterns = true;
            }
            ("pattern", Value::String(_)) => has_patterns = true,
            _ => {}
        });
        let (source, parts, outline) = (source.clone(), OnceLock::new(), OnceLock::new());
        Ok(Self { source, validator, parts, outline, key_steps, has_patterns })
    }

    /// The error names the values that are wrong.
    pub fn check(&self, arguments: &Json) -> Result<(), String> {
        let meter = || Meter::for_length(arguments.as_str().len());
        if self.accepts(arguments, meter()).ok_or(TOO_COSTLY)? {
            return Ok(());
        }
        let described = self.parts().and_then(|parts| {
            faults::describe(parts, "#", "", Document::new(arguments, meter(), self.key_steps)?)
        });
        Err(described.unwrap_or_else(|| "they do not match the schema".into()))
    }

    /// What [`Self::check`] is sure to refuse in a call with these keys and the values that are
    /// known. Unless it `is_whole`, the call may have further keys.
    pub fn foresee(&self, given: &[(&str, Option<Json>)], is_whole: bool) -> Option<String> {
        let meter = |value: &Json| Meter::for_literal(value.as_str().len());
        let fault = |pointer: &str, path: &str, value: &Json| {
            let document = Document::new(value, meter(value), self.key_steps)?;
            faults::describe(self.parts()?, pointer, path, document)
        };
        let known: BTreeMap<_, _> =
            given.iter().filter_map(|(key, value)| Some((*key, value.as_ref()?))).collect();
        let whole = (is_whole && known.len() == given.len()).then(|| Json::of(&known));
        if whole.as_ref().is_some_and(|all| self.accepts(all, meter(all)) == Some(true)) {
            return None;
        }
        let outline =
            self.outline.get_or_init(|| Outline::of(&self.source.to().unwrap_or_default()));
        let keys: Vec<_> = given.iter().map(|(key, _)| *key).collect();
        let mut faults = outline.faults(&keys, is_whole);
        let wrong = outline.properties.iter().filter_map(|(key, pointer)| {
            fault(pointer, &format!("/{key}"), known.get(key.as_str())?)
        });
        faults.extend(wrong.take(faults::LISTED));
        if faults.is_empty() { fault("#", "", &whole?) } else { Some(faults.join("; ")) }
    }

    /// Whether [`Self::check`] takes next to no time, as shown by doing it on a tiny allowance.
    pub fn accepts_quickly(&self, arguments: &Json) -> bool {
        !self.has_patterns
            && arguments.as_str().len() <= QUICK_BYTES
            && self.accepts(arguments, Meter::quick()) == Some(true)
    }

    /// Whether [`Self::foresee`] takes little time, even the first time.
    pub fn is_simple(&self) -> bool {
        !self.has_patterns && self.source.as_str().len() <= QUICK_BYTES
    }

    /// An upper bound on the memory of [`Self::check`], for arguments of `length` bytes.
    pub fn working_bytes(length: usize) -> usize {
        // Four times the text for the index, and as much for sets of items or of keys.
        8 * length + Meter::bytes_for(length)
    }

    /// None if the meter ran out, since the validator saw false values from then on.
    fn accepts(&self, arguments: &Json, meter: Meter) -> Option<bool> {
        let document = Document::new(arguments, meter, self.key_steps)?;
        let valid = self.validator.is_valid(Instance::root(&document));
        (!document.meter.is_spent()).then_some(valid)
    }

    fn parts(&self) -> Option<&Parts> {
        let compile = || {
            let options = options().with_keyword("anyOf", union).with_keyword("oneOf", union);
            options.build_map(&self.source.to().ok()?).ok().map(Arc::new)
        };
        self.parts.get_or_init(compile).as_ref()
    }
}

/// Replaces whatever the crate would do to a string out of the meter's sight.
fn options() -> ValidationOptions<'static, Arc<dyn Retrieve>, Metered> {
    jsonschema::options_for::<Metered>()
        .with_keyword("pattern", pattern)
        .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(KEY_BACKTRACKS))
        .should_validate_formats(false)
        .with_content_media_type("application/json", |text| {
            serde_json::from_str::<IgnoredAny>(text).is_ok()
        })
}

type Compiled<'a> = Result<Box<dyn for<'i> Keyword<'i, Metered>>, ValidationError<'a>>;

fn pattern<'a>(_: &'a Map<String, Value>, value: &'a Value, _: Location) -> Compiled<'a> {
    match value.as_str().and_then(Pattern::new) {
        Some(pattern) => Ok(Box::new(pattern)),
        None => Err(ValidationError::schema(format!("{value} is not a regular expression"))),
    }
}

fn union<'a>(_: &'a Map<String, Value>, value: &'a Value, location: Location) -> Compiled<'a> {
    Ok(Box::new(Union::new(location.as_str(), value.as_array().map_or(0, Vec::len))))
}

fn each_field(value: &Value, visit: &mut impl FnMut(&str, &Value)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| each_field(item, visit)),
        Value::Object(fields) => fields.iter().for_each(|(key, field)| {
            visit(key, field);
            each_field(field, visit);
        }),
        _ => {}
    }
}
