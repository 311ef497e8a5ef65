//! What is masked, and what one run has shown of it.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashSet};
use serde_json::value::RawValue;

use super::code;
use super::edit::{MASKED, Replacement, hidden, occurrences, replaced, without};
use super::feeding::{self, Signatures};
use crate::analysis::{NodeKind, Program};
use crate::config::Config;
use crate::json::{Json, Kind, tokens};
use crate::tools::{ToolSpec, parameter_names};

/// Shorter values, such as `UTC` or `1`, occur in any text by chance, and are not searched for.
const SHORTEST_SECRET: usize = 6;
/// Each secret is one more pass over the text.
const MAX_SECRETS: usize = 128;
/// Past so many different masked values in one run, every literal of its code is hidden.
const MAX_DIGESTS: usize = 10_000;
/// Longer code that does not parse may have been cut short before it names a masked field.
const SURELY_WHOLE_BYTES: usize = 60_000;

/// What no run may put in the log.
pub(in crate::audit) struct Mask {
    fields: Vec<String>,
    environment: Vec<String>,
}

impl Mask {
    pub(in crate::audit) fn new(config: &Config) -> Self {
        let passed = config.env.pass.iter().filter_map(|name| std::env::var(name).ok());
        let mut environment: Vec<_> = config.env.set.values().cloned().chain(passed).collect();
        environment.retain(|value| value.len() >= SHORTEST_SECRET);
        // Names match at any depth, so `login.password` is covered by masking every `password`.
        let names =
            config.audit.mask.iter().flat_map(|name| [Some(&**name), name.rsplit('.').next()]);
        Self { fields: names.flatten().map(lowercase).collect(), environment }
    }

    fn covers(&self, field: &str) -> bool {
        let lowered = || field.chars().flat_map(char::to_lowercase);
        self.fields.iter().any(|masked| masked.chars().eq(lowered()))
    }
}

fn lowercase(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

/// The mask, and the values that one run has put in masked fields: its code may spell them out,
/// and a policy's message may quote them.
pub(in crate::audit) struct Masker {
    mask: Arc<Mask>,
    program: Option<Arc<Program>>,
    tools: Signatures,
    /// The literals that may end up in a masked field, by their index in the tree.
    feeding: FxHashSet<usize>,
    learnt: Vec<String>,
    /// Of every value that reached a masked field, however short, to know a literal that equals it.
    digests: FxHashSet<u64>,
    /// Some masked value is too short, or one too many, to be searched for.
    untracked: bool,
}

impl Masker {
    /// Learns literals such as `login(password="...")` at once: the call may never be made.
    pub(in crate::audit) fn new(mask: Arc<Mask>, program: Option<&Arc<Program>>) -> Self {
        let mut masker = Self {
            mask,
            program: program.cloned(),
            tools: Signatures::default(),
            feeding: FxHashSet::default(),
            learnt: Vec::new(),
            digests: FxHashSet::default(),
            untracked: false,
        };
        masker.learn_literals();
        masker
    }

    /// Also learns the literals that `code` passes to `tools` by position.
    pub(in crate::audit) fn with_tools(mut self, tools: &[ToolSpec], code: &str) -> Self {
        let is_named = |tool: &&ToolSpec| match &self.program {
            _ if self.mask.fields.is_empty() => false,
            Some(program) => program.facts.iter().any(|fact| fact.name == tool.name),
            None => code.contains(&tool.name),
        };
        let signature = |tool: &ToolSpec| {
            let names = parameter_names(tool);
            names.iter().any(|name| self.mask.covers(name)).then(|| (tool.name.clone(), names))
        };
        self.tools = tools.iter().filter(is_named).filter_map(signature).collect();
        if !self.tools.is_empty() {
            self.learn_literals();
        }
        self
    }

    fn learn_literals(&mut self) {
        let Some(program) = self.program.clone().filter(|_| !self.mask.fields.is_empty()) else {
            return;
        };
        for index in feeding::literals(&program, &self.tools, |name| self.mask.covers(name)) {
            let node = &program.tree()[index];
            let value = feeding::value(node);
            // `None`, `True` and the empty string hide nothing. Bytes have no value in the tree.
            if node.value.is_none() || value.as_ref().is_some_and(|value| !value.is_empty()) {
                self.feeding.insert(index);
            }
            value.inspect(|value| self.learn(value));
        }
    }

    fn learn(&mut self, secret: &str) {
        if secret.is_empty() || self.learnt.iter().any(|known| known == secret) {
            return;
        }
        match secret.len() >= SHORTEST_SECRET && self.learnt.len() < MAX_SECRETS {
            true => self.learnt.push(secret.into()),
            false => self.untracked = true,
        }
    }

    /// Replaces environment values.
    pub(in crate::audit) fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        without(text, [&self.mask.environment, &[]])
    }

    /// Also replaces masked values, but only within literals and comments. The code chooses what it
    /// puts in a masked field, and must not be able to hide its own statements that way.
    pub(in crate::audit) fn code<'a>(&'a self, as_sent: &'a str) -> Cow<'a, str> {
        let Some(program) = &self.program else { return self.unparsed(as_sent) };
        if self.feeding.is_empty() && self.digests.is_empty() && self.mask.environment.is_empty() {
            return as_sent.into();
        }
        let source = &program.source;
        let mut all: Vec<_> = occurrences(source, &self.mask.environment).map(hidden).collect();
        for (index, node) in program.tree().iter().enumerate() {
            if node.kind == NodeKind::Constant {
                all.extend(self.in_literal(program, index));
            }
        }
        for comment in code::comments(program) {
            all.extend(self.learnt_within(source, comment));
        }
        if all.is_empty() { self.text(as_sent) } else { replaced(source, all) }
    }

    fn learnt_within(&self, source: &str, place: Range<usize>) -> Vec<Replacement> {
        let found = occurrences(&source[place.clone()], &self.learnt);
        found.map(|range| hidden(place.start + range.start..place.start + range.end)).collect()
    }

    fn in_literal(&self, program: &Program, index: usize) -> Vec<Replacement> {
        let node = &program.tree()[index];
        let written = &program.source[node.span.range()];
        let holds_secret = |text: &str| {
            occurrences(text, &self.learnt)
                .chain(occurrences(text, &self.mask.environment))
                .next()
                .is_some()
        };
        let is_secret = match feeding::value(node) {
            Some(value) => {
                self.digests.len() >= MAX_DIGESTS
                    || self.digests.contains(&FxBuildHasher.hash_one(&*value))
                    // Escapes, or strings side by side, spell a value that the text does not hold.
                    || (!written.contains(&*value) && holds_secret(&value))
            }
            // Bytes, whose value is not in the tree.
            None => node.value.is_none() && !self.digests.is_empty() && written != "...",
        };
        if is_secret || self.feeding.contains(&index) {
            vec![code::hidden_literal(program, index)]
        } else {
            self.learnt_within(&program.source, node.span.range())
        }
    }

    fn unparsed<'a>(&self, code: &'a str) -> Cow<'a, str> {
        let (code, fields) = (self.text(code), &self.mask.fields);
        let names_one = || {
            let lowered = lowercase(&code);
            fields.iter().any(|field| lowered.contains(field))
        };
        if fields.is_empty()
            || (code.len() < SURELY_WHOLE_BYTES && self.tools.is_empty() && !names_one())
        {
            return code;
        }
        let kept = code::without_values(&code, |name| self.mask.covers(name));
        if kept == code { code } else { kept.into() }
    }

    /// What a policy said. It is left out altogether if it might quote an untracked value.
    pub(in crate::audit) fn message(&self, text: &str) -> String {
        if self.untracked && !text.is_empty() {
            return MASKED.into();
        }
        without(text, [&self.mask.environment, &self.learnt]).into()
    }

    /// Masks a call's arguments. Everything else in them stays as it was, byte for byte.
    pub(in crate::audit) fn arguments(&mut self, arguments: &Json) -> Json {
        if self.mask.fields.is_empty() && self.mask.environment.is_empty() {
            return arguments.clone();
        }
        let json = match self.without_fields(arguments.as_str()) {
            Cow::Borrowed(_) => arguments.clone(),
            Cow::Owned(json) => Json::parse(json.as_bytes()).expect("whole values were replaced"),
        };
        json.rewrite(|token| {
            let text = matches!(token.kind, Kind::Key | Kind::Text).then(|| token.text())?;
            let Cow::Owned(masked) = self.text(&text) else { return None };
            Some(Json::of(&masked).as_str().to_owned())
        })
    }

    pub(super) fn without_fields<'a>(&mut self, json: &'a str) -> Cow<'a, str> {
        let (mut all, mut masked_until) = (Vec::<Replacement>::new(), 0);
        for token in tokens(json) {
            match token.kind {
                Kind::Text | Kind::Number if token.start < masked_until => {
                    let value = token.text();
                    self.learn(&value);
                    if !value.is_empty() && self.digests.len() < MAX_DIGESTS {
                        self.digests.insert(FxBuildHasher.hash_one(&*value));
                    }
                }
                Kind::Key if token.start >= masked_until && self.mask.covers(&token.text()) => {
                    let rest = json[token.range().end..].trim_start()[1..].trim_start();
                    let mut values =
                        serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
                    let value = values.next().and_then(Result::ok).expect("a key has a value");
                    let start = json.len() - rest.len();
                    masked_until = start + value.get().len();
                    all.push((start..masked_until, format!("\"{MASKED}\"").into()));
                }
                _ => {}
            }
        }
        replaced(json, all)
    }
}
