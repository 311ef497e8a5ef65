//! Where the arguments of a call came from.
//!
//! Code can forge whatever its worker reports, so nothing is followed through the program. The
//! runner compares values: it keeps a digest of each leaf of the code's literals, of the inputs and
//! of each tool's answers, and an argument has an origin if all its leaves are found there.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use rustc_hash::FxHashMap;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use siphasher::sip::SipHasher13;

use super::call::Call;
use super::context::Context;
use crate::analysis::{Node, NodeKind, Program};
use crate::json::{Json, Kind, Token, tokens};
use crate::offload::SMALL_BYTES;

/// For each argument of a call, where its value came from.
pub type Origins = BTreeMap<String, Vec<String>>;

/// For one run or session. Values past these count as computed.
const MAX_DIGESTS: usize = 1 << 20;
/// With the slack of a hash table.
const DIGEST_BYTES: usize = 40;
/// No float needs more. Further digits would carry data, and still compare equal.
const MAX_FLOAT_CHARS: usize = 24;

/// It is secret, so code cannot search for a value that shares another's digest. A saved session
/// keeps the one that its digests were made with.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Key([u64; 2]);

/// What the code of a run or session has been given. Clones share it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Provenance(Arc<Mutex<Sources>>);

#[derive(Debug, Default, Serialize, Deserialize)]
struct Sources {
    key: Key,
    /// By origin.
    given: BTreeMap<String, Leaves>,
    /// Too large to digest on the thread that handed them in. The next call does it.
    undigested: Vec<(String, Json)>,
    #[serde(skip)]
    code: (Weak<Program>, Leaves),
    digests: usize,
}

/// How often each value occurs, by its digest. A key is there too, and counts 0.
type Leaves = FxHashMap<u64, u32>;

enum Leaf<'a> {
    Text(&'a str),
    /// As it is written.
    Number(&'a str),
    Float(u64),
    /// The first letter of `true`, `false` or `null`.
    Word(u8),
    /// A list or an object.
    Empty,
}

impl Provenance {
    /// Notes the value of an input. It does not block.
    pub fn add_input(&self, value: &Json) {
        self.add("input".into(), value);
    }

    /// Notes an answer as the code gets it. It does not block.
    pub fn add_answer(&self, tool: &str, answer: &Json) {
        self.add(format!("tool:{tool}"), answer);
    }

    fn add(&self, origin: String, value: &Json) {
        match value.as_str().len() <= SMALL_BYTES {
            true => self.lock().digest(origin, value),
            false => self.lock().undigested.push((origin, value.clone())),
        }
    }

    /// Whether it holds answers that [`Self::settle`] would replace with their digests.
    pub fn is_unsettled(&self) -> bool {
        !self.lock().undigested.is_empty()
    }

    /// Digests the large values. Blocks.
    pub fn settle(&self) {
        let mut sources = self.lock();
        for (origin, value) in std::mem::take(&mut sources.undigested) {
            sources.digest(origin, &value);
        }
    }

    /// The memory that it takes, or will take once it is settled.
    pub fn bytes(&self) -> usize {
        let sources = self.lock();
        let waiting: usize = sources.undigested.iter().map(|(_, json)| json.as_str().len()).sum();
        let digests = (sources.digests + waiting / 2).min(MAX_DIGESTS) + sources.code.1.len();
        waiting + digests * DIGEST_BYTES
    }

    /// An upper bound on the further memory that [`Self::trace`] takes.
    pub fn working_bytes(program: &Program, call: &Call) -> usize {
        let leaves = (call.arguments.as_str().len() / 2).min(MAX_DIGESTS);
        crate::analysis::working_bytes(program.source.len()) + leaves * DIGEST_BYTES
    }

    /// The origins of a call that `program` makes. Its arguments are unambiguous. Blocks.
    pub fn trace(&self, program: &Arc<Program>, context: &Context, call: &Call) -> Origins {
        self.settle();
        let mut sources = self.lock();
        let key = sources.key;
        if !std::ptr::eq(sources.code.0.as_ptr(), &**program) {
            sources.code = (Arc::downgrade(program), literals(program, key));
        }
        let (code, parameters) = (&sources.code.1, LazyLock::new(|| parameters(context, call)));
        let trace = |(name, value): (String, &RawValue)| {
            let mut leaves = Leaves::default();
            let is_whole = count(value.get(), key, &mut leaves, MAX_DIGESTS);
            // A name can carry data as well as a value can.
            if !code.contains_key(&key.digest(Leaf::Text(&name))) && !parameters.contains_key(&name)
            {
                leaves.entry(key.digest(Leaf::Text(&name))).or_default();
            }
            // No leaf may be used more often than it occurs, or two of them could spell anything.
            let is_within = |source: &Leaves| {
                leaves.iter().all(|(leaf, &times)| match source.get(leaf) {
                    Some(&occurs) => times <= occurs,
                    None => times == 0 && code.contains_key(leaf),
                })
            };
            let given = sources.given.iter().map(|(origin, source)| (origin.as_str(), source));
            let found = [("code", code)].into_iter().chain(given);
            let found = found.filter(|(_, source)| is_whole && is_within(source));
            let origins: Vec<String> = found.map(|(origin, _)| origin.into()).collect();
            (name, if origins.is_empty() { vec!["computed".into()] } else { origins })
        };
        let arguments: BTreeMap<String, &RawValue> = call.arguments.to().unwrap_or_default();
        arguments.into_iter().map(trace).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Sources> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sources {
    fn digest(&mut self, origin: String, value: &Json) {
        let leaves = self.given.entry(origin).or_default();
        let of_others = self.digests - leaves.len();
        count(value.as_str(), self.key, leaves, MAX_DIGESTS - of_others);
        self.digests = of_others + leaves.len();
    }
}

/// The names that the tool's schema gives its arguments.
fn parameters(context: &Context, call: &Call) -> BTreeMap<String, IgnoredAny> {
    #[derive(serde::Deserialize)]
    struct Schema {
        properties: BTreeMap<String, IgnoredAny>,
    }
    let schema = context.tool(&call.name).and_then(|tool| tool.input_schema.as_ref());
    schema.and_then(|json| json.to::<Schema>().ok()).map(|it| it.properties).unwrap_or_default()
}

fn literals(program: &Program, key: Key) -> Leaves {
    let (tree, mut leaves) = (program.tree(), Leaves::default());
    // Code can write data to a file, and import that as a helper.
    let is_own = |node: &Node| node.span.start as usize <= program.own_source().len();
    for (index, node) in tree.iter().enumerate().filter(|(_, node)| is_own(node)) {
        let has_children = tree.get(index + 1).is_some_and(|it| it.parent == Some(index as u32));
        let parent = node.parent.map(|parent| &tree[parent as usize]);
        let is_negated = parent
            .is_some_and(|it| it.kind == NodeKind::UnaryOp && it.value.as_deref() == Some("-"));
        let mut add = |json: &str| _ = count(json, key, &mut leaves, usize::MAX);
        match (node.kind, node.value.as_deref()) {
            (NodeKind::Constant, Some(json)) if is_negated => add(&format!("-{json}")),
            (NodeKind::Constant, Some(json)) => add(json),
            (NodeKind::List | NodeKind::Tuple | NodeKind::Dict, _) if !has_children => add("[]"),
            (NodeKind::Keyword, Some(name)) => {
                _ = leaves.entry(key.digest(Leaf::Text(name))).or_default()
            }
            _ => {}
        }
    }
    leaves
}

/// Adds the leaves and keys of `json`, until there are `most`. Says whether that was all of them.
fn count(json: &str, key: Key, leaves: &mut Leaves, most: usize) -> bool {
    let mut is_whole = true;
    let mut add = |leaf: Leaf, times: u32| {
        let leaf = key.digest(leaf);
        if leaves.len() < most || leaves.contains_key(&leaf) {
            let occurs = leaves.entry(leaf).or_default();
            *occurs = occurs.saturating_add(times);
        } else {
            is_whole = false;
        }
    };
    let (mut end, mut is_empty) = (0, false);
    for token in tokens(json).map(Some).chain([None]) {
        // The scanner passes over these words, and no other has one of their first letters.
        let between = &json[end..token.as_ref().map_or(json.len(), |token| token.start)];
        for word in between.bytes().filter(|letter| b"tfn".contains(letter)) {
            add(Leaf::Word(word), 1);
            is_empty = false;
        }
        let Some(token) = token else { break };
        match token.kind {
            Kind::Key => add(Leaf::Text(&token.text()), 0),
            Kind::Text => add(Leaf::Text(&token.text()), 1),
            Kind::Number => add(number(&token), 1),
            Kind::Close if is_empty => add(Leaf::Empty, 1),
            Kind::Open | Kind::Close => {}
        }
        (end, is_empty) = (token.range().end, token.kind == Kind::Open);
    }
    is_whole
}

/// Python writes a float in its own way, such as `1e-07`, so floats are compared by value.
fn number<'a>(token: &Token<'a>) -> Leaf<'a> {
    let is_float = !token.is_integer() && token.raw.len() <= MAX_FLOAT_CHARS;
    let float = is_float.then(|| token.raw.parse::<f64>().ok()).flatten();
    float.map_or(Leaf::Number(token.raw), |float| Leaf::Float(float.to_bits()))
}

impl Default for Key {
    fn default() -> Self {
        let random = || getrandom::u64().expect("the system provides random numbers");
        static OWN: std::sync::OnceLock<Key> = std::sync::OnceLock::new();
        *OWN.get_or_init(|| Self([random(), random()]))
    }
}

impl Key {
    /// Digests are stored, so this must give the same on every machine and in every release.
    fn digest(self, leaf: Leaf) -> u64 {
        let (kind, bytes): (u8, &[u8]) = match leaf {
            Leaf::Text(text) => (0, text.as_bytes()),
            Leaf::Number(digits) => (1, digits.as_bytes()),
            Leaf::Float(bits) => (2, &bits.to_le_bytes()),
            Leaf::Word(letter) => (3, &[letter]),
            Leaf::Empty => (4, &[]),
        };
        let mut hasher = SipHasher13::new_with_keys(self.0[0], self.0[1]);
        hasher.write_u8(kind);
        hasher.write(bytes);
        hasher.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Saved sessions hold this form, and these digests.
    #[test]
    fn digests_that_were_stored_are_still_found() {
        let given = r#"{"tool:find":{"8869290691209414100":1,"5366879790052936821":1}}"#;
        let stored = format!(r#"{{"key":[1,2],"given":{given},"undigested":[],"digests":2}}"#);
        let provenance: Provenance = serde_json::from_str(&stored).unwrap();
        let arguments = Json::parse(br#"{"a":"ann","b":2.50,"c":"bob"}"#).unwrap();
        let program = crate::analysis::analyse("f(a=x, b=y, c=z)", &[], None).unwrap().into();
        let call = Call { name: "send".into(), arguments };
        let origins = provenance.trace(&program, &Context::default(), &call);
        assert_eq!(
            Vec::from_iter(origins.into_values()),
            [["tool:find"], ["tool:find"], ["computed"]]
        );
    }
}
