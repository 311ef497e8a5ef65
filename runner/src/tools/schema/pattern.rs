//! Regular expressions. A match cannot be interrupted, so its worst case is paid for beforehand.

use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind;
use jsonschema::json::Node;
use jsonschema::{Keyword, PatternOptions, ValidationError, Validator};
use serde_json::{Value, json};

use super::instance::{Instance, Metered};

/// Look-around and back-references need an engine that backtracks. It gets these limits in turn.
const BACKTRACKS: [usize; 4] = [32, 512, 8192, 131_072];
/// The one limit for `patternProperties`, which the crate matches itself.
pub const KEY_BACKTRACKS: usize = BACKTRACKS[1];
/// What any match costs.
const LEAST_STEPS: u64 = 10;

/// The keyword `pattern`.
pub struct Pattern {
    text: String,
    steps_per_byte: u64,
    /// Absent if the pattern needs backtracking.
    linear: Option<Validator<Metered>>,
    backtracking: [OnceLock<Option<Validator<Metered>>>; BACKTRACKS.len()],
}

impl Pattern {
    /// None if it is not a regular expression.
    pub fn new(text: &str) -> Option<Self> {
        // An automaton follows at worst all of its states at once. Unless the pattern is anchored,
        // that includes every copy that a count such as `{1000}` makes.
        let counts = text.split('{').skip(1).filter(|_| !text.starts_with('^'));
        let counts = counts.filter_map(|rest| {
            rest.split('}').next()?.split(',').filter_map(|count| count.parse::<u32>().ok()).max()
        });
        let states = text.len() as u64 + counts.map(u64::from).sum::<u64>();
        let pattern = Self {
            text: text.into(),
            steps_per_byte: 1 + states / 8,
            linear: compile(text, PatternOptions::regex()),
            backtracking: Default::default(),
        };
        (pattern.linear.is_some() || pattern.backtracking(0).is_some()).then_some(pattern)
    }

    fn backtracking(&self, attempt: usize) -> Option<&Validator<Metered>> {
        let options = PatternOptions::fancy_regex().backtrack_limit(BACKTRACKS[attempt]);
        self.backtracking[attempt].get_or_init(|| compile(&self.text, options)).as_ref()
    }

    /// The steps for each byte of a key that is matched against it.
    pub fn key_steps(&self) -> u64 {
        self.steps_per_byte + if self.linear.is_some() { 0 } else { KEY_BACKTRACKS as u64 / 16 }
    }
}

/// The strict form of a pattern that JavaScript accepts only without its `u` flag, where `[\w-.]`,
/// `\_` and a lone `{` stand for plain characters.
pub fn from_javascript(pattern: &str) -> String {
    let is_set = |text: &str| {
        matches!(text.as_bytes(), [b'\\', b'd' | b'D' | b's' | b'S' | b'w' | b'W', ..])
    };
    let count = |text: &str| {
        let inner = &text[1..=text[1..].find(|c: char| !c.is_ascii_digit() && c != ',')?];
        let is_count = inner.starts_with(|c: char| c.is_ascii_digit());
        (is_count && text[1 + inner.len()..].starts_with('}')).then_some(inner.len() + 2)
    };
    let (mut strict, mut rest, mut previous, mut in_class) = (String::new(), pattern, "", false);
    while let Some(first) = rest.chars().next() {
        let second = rest.chars().nth(1);
        let length = match first {
            '\\' if rest.starts_with("\\p{") || rest.starts_with("\\P{") => {
                rest.find('}').map_or(2, |end| end + 1)
            }
            '\\' => 1 + second.map_or(0, char::len_utf8),
            '[' if !in_class && rest.starts_with("[^]") => 3,
            '{' if !in_class => count(rest).unwrap_or(1),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        let needs_no_escape =
            |c: char| !c.is_ascii_alphanumeric() && !"^$\\.*+?()[]{}|-".contains(c);
        match token {
            "[^]" => strict += r"[\s\S]",
            "[" | "]" if in_class == (token == "]") => {
                in_class = !in_class;
                strict += token;
            }
            "-" if in_class && (is_set(previous) || is_set(rest)) => strict += r"\-",
            r"\-" if !in_class => strict += "-",
            "[" | "]" | "{" | "}" => strict.extend(["\\", token]),
            _ if first == '\\' && second.is_some_and(needs_no_escape) => strict.extend(second),
            _ => strict += token,
        }
        previous = token;
    }
    strict
}

fn compile<E>(text: &str, options: PatternOptions<E>) -> Option<Validator<Metered>> {
    let options = jsonschema::options_for::<Metered>().with_pattern_options(options);
    options.build(&json!({ "pattern": text })).ok()
}

impl<'i> Keyword<'i, Metered> for Pattern {
    fn validate(&self, instance: Instance<'i>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) {
            return Ok(());
        }
        let (value, pattern) = (instance.to_value(), Value::from(&*self.text));
        Err(ValidationError::custom(format!("{value} does not match {pattern}")))
    }

    fn is_valid(&self, instance: Instance<'i>) -> bool {
        if !instance.is_string() {
            return true;
        }
        let Some(place) = instance.place() else { return false };
        let (meter, length) = (&place.document.meter, place.bytes() as u64);
        if !meter.spend(LEAST_STEPS + self.steps_per_byte * length) {
            return false;
        }
        if let Some(linear) = &self.linear {
            return linear.is_valid(instance);
        }
        for (attempt, limit) in BACKTRACKS.into_iter().enumerate() {
            // Each time that it backtracks, the engine may scan the rest of the text.
            let affordable = meter.spend(limit as u64 * (4 + length / 16));
            let Some(engine) = affordable.then(|| self.backtracking(attempt)).flatten() else {
                break;
            };
            match meter.briefly(|| engine.validate(instance)) {
                Ok(()) => return true,
                Err(error) if matches!(error.kind(), ValidationErrorKind::Pattern { .. }) => {
                    return false;
                }
                Err(_) => {}
            }
        }
        // "No match" would be a guess, and under `not` a guess that admits the call.
        meter.stop();
        false
    }
}
