//! Keeping masked fields and environment values out of the log, wherever they turn up.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::analysis::Program;
use crate::config::Config;
use crate::json::Json;

/// Stands for what was left out. It is a Python identifier, so that masked code still parses.
pub const MASKED: &str = "__masked__";

/// Shorter values, such as `UTC` or `1`, occur in any text by chance, and are not searched for.
const SHORTEST_SECRET: usize = 6;
/// Each secret is one more pass over the text.
const MAX_SECRETS: usize = 128;

/// What no run may put in the log.
pub(super) struct Mask {
    fields: Vec<String>,
    environment: Vec<String>,
}

impl Mask {
    pub(super) fn new(config: &Config) -> Self {
        let passed = config.env.pass.iter().filter_map(|name| std::env::var(name).ok());
        let mut environment: Vec<_> = config.env.set.values().cloned().chain(passed).collect();
        environment.retain(|value| value.len() >= SHORTEST_SECRET);
        // Names match at any depth, so `login.password` is covered by masking every `password`.
        let names =
            config.audit.mask.iter().flat_map(|name| [Some(&**name), name.rsplit('.').next()]);
        Self { fields: names.flatten().map(str::to_lowercase).collect(), environment }
    }

    fn covers(&self, field: &str) -> bool {
        !self.fields.is_empty() && self.fields.contains(&field.to_lowercase())
    }
}

/// The mask, and the values that one run has put in masked fields: its code may spell them out,
/// and a policy's message may quote them.
pub(super) struct Masker {
    mask: Arc<Mask>,
    program: Option<Arc<Program>>,
    learnt: Vec<String>,
    /// Some masked value is too short, or one too many, to be searched for.
    untracked: bool,
}

impl Masker {
    /// Learns literals such as `login(password="...")` at once: the call may never be made.
    pub(super) fn new(mask: Arc<Mask>, program: Option<&Arc<Program>>) -> Self {
        let program = program.filter(|_| !mask.fields.is_empty());
        let mut masker =
            Self { mask, program: program.cloned(), learnt: Vec::new(), untracked: false };
        let facts = program.iter().flat_map(|program| &program.facts);
        for argument in facts.flat_map(|fact| &fact.arguments) {
            if let (Some(keyword), Some(literal)) = (&argument.keyword, &argument.literal)
                && masker.mask.covers(keyword)
            {
                masker.learn(literal);
            }
        }
        masker
    }

    fn learn(&mut self, json: &str) {
        let mut secrets: Vec<_> =
            strings(json).filter(|found| !found.is_key).map(|found| found.text).collect();
        if json.starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            secrets.push(json.into());
        }
        for secret in secrets {
            if secret.is_empty() || self.learnt.iter().any(|known| *known == secret) {
                continue;
            }
            match secret.len() >= SHORTEST_SECRET && self.learnt.len() < MAX_SECRETS {
                true => self.learnt.push(secret.into_owned()),
                false => self.untracked = true,
            }
        }
    }

    /// Replaces environment values.
    pub(super) fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        without(text, occurrences(text, &self.mask.environment).collect())
    }

    /// Also replaces masked values, but only within literals. The code chooses what it puts in a
    /// masked field, and must not be able to hide its own statements that way.
    pub(super) fn code<'a>(&'a self, as_sent: &'a str) -> Cow<'a, str> {
        let Some(program) = &self.program else { return self.text(as_sent) };
        let source = &program.source;
        if occurrences(source, &self.learnt).next().is_none() {
            return self.text(as_sent);
        }
        let literals = program.tree().iter().filter(|node| node.kind == "Constant");
        let within = literals.flat_map(|node| {
            let start = node.span.start as usize;
            let found = occurrences(&source[start..node.span.end as usize], &self.learnt);
            found.map(move |(from, to)| (start + from, start + to))
        });
        let found = within.chain(occurrences(source, &self.mask.environment)).collect();
        match without(source, found) {
            Cow::Borrowed(_) => self.text(as_sent),
            masked => masked,
        }
    }

    /// What a policy said. It is left out altogether if it might quote an untracked value.
    pub(super) fn message(&self, text: &str) -> String {
        if self.untracked && !text.is_empty() {
            return MASKED.into();
        }
        let found =
            occurrences(text, &self.mask.environment).chain(occurrences(text, &self.learnt));
        without(text, found.collect()).into()
    }

    /// Masks a call's arguments. Everything else in them stays as it was, byte for byte.
    pub(super) fn arguments(&mut self, arguments: &Json) -> Json {
        if self.mask.fields.is_empty() && self.mask.environment.is_empty() {
            return arguments.clone();
        }
        let json = self.without_fields(arguments.as_str());
        let mut edit = Edit::new(&json);
        for found in strings(&json) {
            if let Cow::Owned(masked) = self.text(&found.text) {
                edit.replace(found.start, found.end, Json::of(&masked).as_str());
            }
        }
        Json::parse(edit.finish().as_bytes()).expect("only whole values were replaced")
    }

    fn without_fields(&mut self, json: &str) -> String {
        let mut edit = Edit::new(json);
        for key in strings(json) {
            if key.is_key && key.start >= edit.done && self.mask.covers(&key.text) {
                let rest = json[key.end..].trim_start()[1..].trim_start();
                let mut values = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
                let value = values.next().and_then(Result::ok).expect("a key has a value").get();
                self.learn(value);
                let start = json.len() - rest.len();
                edit.replace(start, start + value.len(), Json::of(MASKED).as_str());
            }
        }
        edit.finish()
    }
}

fn occurrences(text: &str, secrets: &[String]) -> impl Iterator<Item = (usize, usize)> {
    let found = secrets.iter().flat_map(move |secret| text.match_indices(secret));
    found.map(|(start, secret)| (start, start + secret.len()))
}

/// Ranges that overlap are replaced together.
fn without(text: &str, mut ranges: Vec<(usize, usize)>) -> Cow<'_, str> {
    if ranges.is_empty() {
        return Cow::Borrowed(text);
    }
    ranges.sort_unstable();
    let mut edit = Edit::new(text);
    ranges.into_iter().for_each(|(start, end)| edit.replace(start, end, MASKED));
    Cow::Owned(edit.finish())
}

/// Replacements from left to right.
struct Edit<'a> {
    original: &'a str,
    edited: String,
    done: usize,
}

impl<'a> Edit<'a> {
    fn new(original: &'a str) -> Self {
        Self { original, edited: String::new(), done: 0 }
    }

    /// A range that overlaps the one before only widens it.
    fn replace(&mut self, start: usize, end: usize, with: &str) {
        if start >= self.done {
            self.edited.extend([&self.original[self.done..start], with]);
        }
        self.done = self.done.max(end);
    }

    fn finish(self) -> String {
        self.edited + &self.original[self.done..]
    }
}

struct JsonString<'a> {
    start: usize,
    end: usize,
    text: Cow<'a, str>,
    is_key: bool,
}

/// The strings of valid JSON, in order.
fn strings(json: &str) -> impl Iterator<Item = JsonString<'_>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + json[end..].find('"')?;
        end = start + 1;
        while *json.as_bytes().get(end)? != b'"' {
            end += if json.as_bytes()[end] == b'\\' { 2 } else { 1 };
        }
        end += 1;
        let raw = &json[start + 1..end - 1];
        // Half a surrogate pair cannot be decoded; such a string is searched as it is written.
        let decoded = raw.contains('\\').then(|| serde_json::from_str(&json[start..end]).ok());
        let text = decoded.flatten().map_or(Cow::Borrowed(raw), Cow::Owned);
        Some(JsonString { start, end, text, is_key: json[end..].trim_start().starts_with(':') })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn masker() -> Masker {
        let text = "audit.mask = ['login.Password']\nenv.set = { A = 'sk-12345', B = '12345678', C = '1' }";
        Masker::new(Arc::new(Mask::new(&toml::from_str(text).unwrap())), None)
    }

    fn masked(masker: &mut Masker, json: &str) -> String {
        masker.arguments(&Json::parse(json.as_bytes()).unwrap()).as_str().to_owned()
    }

    #[test]
    fn fields_are_masked_at_any_depth_and_the_rest_is_untouched() {
        let given = r#"{"n": 2.0, "big": 123456789012345678901234, "a": [{"PASS\u0077ORD" : {"password": 1}}], "b": "password"}"#;
        let expected = given.replace(r#"{"password": 1}"#, r#""__masked__""#);
        assert_eq!(masked(&mut masker(), given), expected);
    }

    #[test]
    fn environment_values_are_masked_even_when_escaped_or_overlapping() {
        let given = r#"{"auth": "Bearer \u0073k-12345678!", "count": "1"}"#;
        assert_eq!(masked(&mut masker(), given), r#"{"auth": "Bearer __masked__!", "count": "1"}"#);
    }

    #[test]
    fn a_masked_field_hides_literals_and_nothing_else_of_the_code() {
        let code = "login(password='send(to)')\nsend(to)\nkey = f'{1} hunter2'";
        let program = Arc::new(crate::analysis::analyse(code, &["login"], None).unwrap());
        let mut masker = Masker::new(masker().mask, Some(&program));
        let call = masked(&mut masker, r#"{"to": "hunter2", "password": "hunter2"}"#);
        assert_eq!(call, r#"{"to": "hunter2", "password": "__masked__"}"#);
        let expected = "login(password='__masked__')\nsend(to)\nkey = f'{1} __masked__'";
        assert_eq!(masker.code(code), expected);
    }

    #[test]
    fn a_policy_cannot_quote_a_masked_value() {
        let mut masker = masker();
        masked(&mut masker, r#"{"password": "hunter2"}"#);
        assert_eq!(masker.message("hunter2 is weak"), "__masked__ is weak");
        masked(&mut masker, r#"{"password": 1234}"#);
        assert_eq!(masker.message("1234 is weak"), MASKED);
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<i32>().prop_map(Value::from),
            "[a\"\\\\:é\n]{0,5}".prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 30, 4, |inner| {
            let fields = prop::collection::vec(("password|a|\":", inner.clone()), 0..4);
            prop_oneof![
                prop::collection::vec(inner, 0..4).prop_map(Value::from),
                fields.prop_map(|fields| Value::Object(fields.into_iter().collect())),
            ]
        })
    }

    fn mask_tree(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(mask_tree),
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(key, value)| match key.as_str() {
                    "password" => *value = json!(MASKED),
                    _ => mask_tree(value),
                })
            }
            _ => {}
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn masking_the_text_agrees_with_masking_the_tree(mut value in any_json()) {
            let text = masker().without_fields(&serde_json::to_string_pretty(&value).unwrap());
            mask_tree(&mut value);
            prop_assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
        }
    }
}
