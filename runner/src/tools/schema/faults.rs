//! Says what is wrong with arguments that a schema has refused.
//!
//! The crate reports every error of every branch of an `anyOf` or `oneOf`, which takes exponential
//! time when they recurse. So for messages alone the schema is compiled again with [`Union`] in
//! their place, which looks at each value once and reports only the branch that was likely meant.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{Keyword, ValidationError, Validator, ValidatorMap};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::Value;

use super::document::{Document, Place};
use super::instance::{Instance, Metered, UNQUOTED};
use crate::tools::naming::nearest;

pub const LISTED: usize = 5;
const CHOICES: usize = 20;
/// Of a longer value only the first fault is sought, since there may be millions.
const SEARCHED_BYTES: usize = 4096;
const KEY_BYTES: usize = 60;
const PATH_BYTES: usize = 200;
const TEXT_BYTES: usize = 300;
/// A verdict that took fewer steps is cheaper to reach again than to keep.
const KEPT_STEPS: u64 = 64;
const MAX_VERDICTS: usize = 100_000;
/// Only a union that holds itself nests deeper.
const MAX_NESTING: usize = 1000;

/// Every subschema by its pointer.
pub type Parts = Arc<ValidatorMap<Metered>>;

/// How the value at `start` fails the subschema at `pointer`, in a few lines. None if it does not,
/// or if the faults cannot be found within the meter.
pub fn describe(
    parts: &Parts,
    pointer: &str,
    start: &str,
    mut document: Document,
) -> Option<String> {
    let (verdicts, faults, nesting) = Default::default();
    document.notes = Some(Box::new(Search { parts: parts.clone(), verdicts, faults, nesting }));
    let found = Attempt::of(parts.get(pointer)?, document.root()).faults;
    let worded = found.iter().map(|fault| match split(&format!("{start}{fault}")) {
        ("", text) => text.to_owned(),
        (path, text) => format!("{}: {text}", abridged(&path[1..], PATH_BYTES)),
    });
    let text = worded.collect::<Vec<_>>().join("; ");
    (!text.is_empty() && !document.meter.is_spent()).then_some(text)
}

/// By union and value, what is known so far.
struct Search {
    parts: Parts,
    verdicts: RefCell<Verdicts>,
    faults: RefCell<FxHashMap<(u64, u32), Vec<String>>>,
    nesting: Cell<usize>,
}

impl Search {
    fn around(instance: Instance<'_>) -> Option<(&Self, Place<'_>)> {
        let place = instance.place().filter(|place| place.document.meter.spend(4))?;
        Some((place.document.notes.as_ref()?.downcast_ref()?, place))
    }

    fn deeper<T>(&self, place: Place, work: impl FnOnce() -> T) -> T {
        if self.nesting.replace(self.nesting.get() + 1) == MAX_NESTING {
            place.document.meter.stop();
        }
        let done = stacker::maybe_grow(256 << 10, 2 << 20, work);
        self.nesting.set(self.nesting.get() - 1);
        done
    }
}

/// The verdicts that took the most steps, each with their number.
#[derive(Default)]
struct Verdicts {
    kept: FxHashMap<(u64, u32), (bool, u64)>,
    /// How often the bar of [`KEPT_STEPS`] has doubled.
    raised: u32,
}

impl Verdicts {
    fn offer(&mut self, key: (u64, u32), valid: bool, steps: u64) {
        if self.kept.len() == MAX_VERDICTS {
            while self.kept.len() > MAX_VERDICTS / 2 {
                self.raised += 1;
                self.kept.retain(|_, (_, steps)| *steps >= KEPT_STEPS << self.raised);
            }
        }
        if steps >= KEPT_STEPS << self.raised {
            self.kept.insert(key, (valid, steps));
        }
    }
}

/// How a value fails one schema.
struct Attempt {
    /// Each is `/path/from/the/value: text`, so that a union can pass it on as an error's message.
    faults: Vec<String>,
    /// Signs that another branch was meant: the wrong type, a wrong tag, missing or unknown keys.
    misfits: usize,
}

impl Attempt {
    fn of(schema: &Validator<Metered>, place: Place) -> Self {
        let instance = Instance::Placed(place);
        let errors: Vec<_> = place.document.meter.briefly(|| match place.bytes() {
            ..=SEARCHED_BYTES => schema.iter_errors(instance).collect(),
            _ => schema.validate(instance).err().into_iter().collect(),
        });
        let misfit = |error: &ValidationError| match (
            error.instance_path().as_str().matches('/').count(),
            error.kind(),
        ) {
            (0, Kind::Type { .. } | Kind::FalseSchema) => 1000,
            (0, Kind::Custom { .. }) => 0,
            (0, _) | (1, Kind::Constant { .. } | Kind::Enum { .. }) => 1,
            _ => 0,
        };
        let faults = errors.iter().take(LISTED).map(fault).collect();
        Self { faults, misfits: errors.iter().map(misfit).sum() }
    }

    fn path(&self) -> &str {
        self.faults.first().map_or("", |fault| split(fault).0)
    }

    /// Least for the branch that was likely meant.
    fn distance(&self) -> (usize, Reverse<usize>) {
        (self.misfits, Reverse(self.path().matches('/').count()))
    }
}

fn fault(error: &ValidationError) -> String {
    let keys = error.instance_path().as_str().split('/').map(|key| abridged(key, KEY_BYTES));
    let path = keys.collect::<Vec<_>>().join("/");
    let text = match error.kind() {
        Kind::Custom { keyword, message } if keyword != "pattern" => return path + message,
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected }
            if unexpected.len() > LISTED =>
        {
            format!("{} keys are not allowed, such as {:?}", unexpected.len(), unexpected[0])
        }
        Kind::Enum { options } if error.instance().is_string() => {
            let options = options.as_array().map_or(&[][..], Vec::as_slice);
            let given = error.instance();
            let words = options.iter().filter_map(Value::as_str);
            let guess = nearest(given.as_str().unwrap_or_default(), words);
            let guess = guess.map_or(String::new(), |word| format!(" (did you mean {word:?}?)"));
            let listed: Vec<_> = options.iter().take(CHOICES).map(Value::to_string).collect();
            let more = if options.len() > CHOICES { ", …" } else { "" };
            let given = if **given == UNQUOTED { "the value".into() } else { given.to_string() };
            format!("{given} is not one of {}{more}{guess}", listed.join(", "))
        }
        _ if **error.instance() == UNQUOTED => error.masked_with("the value").to_string(),
        _ => error.to_string(),
    };
    format!("{path}: {}", abridged(&text, TEXT_BYTES))
}

fn split(fault: &str) -> (&str, &str) {
    fault.split_once(": ").unwrap_or(("", fault))
}

/// Keeps both ends, since a path ends in the leaf and a message in its reason.
fn abridged(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    let (head, tail) = (bytes / 2, text.len() - bytes / 2);
    format!(
        "{}…{}",
        &text[..text.floor_char_boundary(head)],
        &text[text.ceil_char_boundary(tail)..]
    )
}

/// The keywords `anyOf` and `oneOf`.
pub struct Union {
    id: u64,
    /// The pointers of its branches.
    branches: Vec<String>,
    exactly_one: bool,
}

impl Union {
    pub fn new(location: &str, branches: usize) -> Self {
        Self {
            id: FxBuildHasher.hash_one(location),
            branches: (0..branches).map(|index| format!("#{location}/{index}")).collect(),
            exactly_one: location.ends_with("oneOf"),
        }
    }

    fn branches<'a>(&'a self, search: &'a Search) -> impl Iterator<Item = &'a Validator<Metered>> {
        self.branches.iter().filter_map(|pointer| search.parts.get(pointer))
    }

    fn faults(&self, instance: Instance) -> Vec<String> {
        let Some((search, place)) = Search::around(instance) else { return Vec::new() };
        if self.is_valid(instance) {
            return Vec::new();
        }
        if let Some(known) = search.faults.borrow().get(&(self.id, place.index)) {
            return known.clone();
        }
        let attempts = || self.branches(search).map(|branch| Attempt::of(branch, place)).collect();
        let faults = likeliest(search.deeper(place, attempts));
        search.faults.borrow_mut().insert((self.id, place.index), faults.clone());
        faults
    }
}

fn likeliest(mut attempts: Vec<Attempt>) -> Vec<String> {
    if attempts.iter().any(|attempt| attempt.faults.is_empty()) {
        return vec![": it matches more than one of the schemas in oneOf".into()];
    }
    attempts.sort_by_key(Attempt::distance);
    let Some((best, others)) = attempts.split_first() else { return Vec::new() };
    let mut faults = best.faults.clone();
    let ties =
        others.iter().filter(|it| it.distance() == best.distance() && it.path() == best.path());
    for text in ties.map(|tie| split(&tie.faults[0]).1) {
        if !faults[0].contains(text) && split(&faults[0]).1.len() + text.len() < TEXT_BYTES {
            faults[0] += &format!(", or {text}");
        }
    }
    faults
}

impl<'i> Keyword<'i, Metered> for Union {
    fn validate(&self, instance: Instance<'i>) -> Result<(), ValidationError<'i>> {
        self.iter_errors(instance).next().map_or(Ok(()), Err)
    }

    fn iter_errors(
        &self,
        instance: Instance<'i>,
    ) -> Box<dyn Iterator<Item = ValidationError<'i>> + 'i> {
        Box::new(self.faults(instance).into_iter().map(|fault| ValidationError::custom(fault)))
    }

    fn is_valid(&self, instance: Instance<'i>) -> bool {
        let Some((search, place)) = Search::around(instance) else { return true };
        if let Some((known, _)) = search.verdicts.borrow().kept.get(&(self.id, place.index)) {
            return *known;
        }
        let meter = &place.document.meter;
        let before = meter.steps_left();
        let valid = search.deeper(place, || {
            let mut matching = self.branches(search).filter(|branch| branch.is_valid(instance));
            matching.next().is_some() && !(self.exactly_one && matching.next().is_some())
        });
        let steps = before - meter.steps_left();
        search.verdicts.borrow_mut().offer((self.id, place.index), valid, steps);
        valid
    }
}
