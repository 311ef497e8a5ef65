//! What a schema asks of every call, whatever the values: which keys, and where each is described.

use serde_json::{Map, Value};

use super::mend::resolve;
use crate::tools::naming::choices;

/// Of schemas that all apply at once. A `$ref` may lead in a circle.
const MAX_PARTS: usize = 64;

#[derive(Default)]
pub struct Outline {
    /// Each key with the pointer of a schema that its value must match.
    pub properties: Vec<(String, String)>,
    required: Vec<String>,
    /// Lists of keys beyond which none is allowed.
    closed: Vec<Vec<String>>,
}

impl Outline {
    pub fn of(root: &Value) -> Self {
        // Before 2019, whatever stood beside a `$ref` was ignored.
        let is_old = root["$schema"].as_str().is_some_and(|draft| draft.contains("draft-0"));
        let (mut outline, mut queue) = (Self::default(), vec![("#".to_owned(), root)]);
        for _ in 0..MAX_PARTS {
            let Some((pointer, part)) = queue.pop() else { break };
            let target = part["$ref"].as_str().zip(resolve(root, &part["$ref"]));
            queue.extend(target.map(|(pointer, target)| (pointer.to_owned(), target)));
            if is_old && part.get("$ref").is_some() {
                continue;
            }
            let all = part["allOf"].as_array().into_iter().flatten().enumerate();
            queue.extend(all.map(|(place, part)| (format!("{pointer}/allOf/{place}"), part)));
            let keys = || part["properties"].as_object().into_iter().flat_map(Map::keys).cloned();
            outline.properties.extend(keys().map(|key| {
                let escaped = key.replace('~', "~0").replace('/', "~1");
                (key, format!("{pointer}/properties/{escaped}"))
            }));
            let required = part["required"].as_array().into_iter().flatten();
            outline.required.extend(required.filter_map(Value::as_str).map(String::from));
            if part["additionalProperties"] == false && part.get("patternProperties").is_none() {
                outline.closed.push(keys().collect());
            }
        }
        outline
    }

    /// What is wrong with the keys of a call. It may have more than these, unless `is_whole`.
    pub fn faults(&self, given: &[&str], is_whole: bool) -> Vec<String> {
        let is_declared = |key: &str| self.properties.iter().any(|(name, _)| name == key);
        let missing = self.required.iter().filter(|key| is_whole && !given.contains(&key.as_str()));
        let missing: Vec<_> =
            missing.map(|key| format!("{key:?} is a required property")).collect();
        let unknown = given.iter().filter_map(|key| {
            let known: Vec<&str> =
                match self.closed.iter().find(|all| all.iter().all(|it| it != key)) {
                    Some(all) => all.iter().map(String::as_str).collect(),
                    // It is allowed, but likely stands for what is missing.
                    None if !missing.is_empty() && !is_declared(key) => {
                        self.properties.iter().map(|(name, _)| name.as_str()).collect()
                    }
                    None => return None,
                };
            Some(format!("there is no parameter {key:?}{}", choices(key, "parameters", &known)))
        });
        unknown.take(2).chain(missing.iter().take(5).cloned()).collect()
    }
}
