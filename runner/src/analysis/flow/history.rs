//! What a session's earlier calls mean for the next one.
//!
//! Earlier code is not kept. What remains of it is what each global may hold, and a summary of
//! what its functions would do with each global if a later call bound that anew.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::exposure::Exposure;
use super::graph::{Exports, Target, Value, Values};
use super::sink::{Borrower, Sink};
use crate::analysis::budget::{self, argument_bytes, slot, text_bytes};
use crate::analysis::fact::{Argument, Detail};

/// Past this many effects of one global, further ones lose their arguments; past twice as many,
/// they count as escapes.
const MAX_EFFECTS: usize = 256;
/// The most that a session remembers: the names of tens of thousands of variables.
const MAX_BYTES: usize = 16 << 20;

/// What an earlier function does with a global. The text is the dotted attribute steps it takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Effect {
    Use(Box<str>, Sink),
    /// Binds it to the named global.
    Assign(Box<str>, String),
}

impl Effect {
    pub(super) fn bytes(&self) -> usize {
        slot::<Self>()
            + match self {
                Self::Use(steps, sink) => text_bytes(steps) + argument_bytes(&sink.arguments),
                Self::Assign(steps, global) => text_bytes(steps) + text_bytes(global),
            }
    }

    /// The global and the attribute steps of a late target.
    pub(super) fn split(target: &Target) -> (&str, &str) {
        target.text.split_once('.').unwrap_or((&target.text, ""))
    }
}

/// What the earlier calls of a session left behind.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// What each global that has been bound may hold.
    pub(super) globals: FxHashMap<String, Values>,
    /// What the functions may bind to each global, whenever they are called.
    pub(super) assigned: FxHashMap<String, Values>,
    pub(super) effects: FxHashMap<String, FxHashSet<Effect>>,
    pub(super) open_stars: BTreeSet<String>,
    /// The top-level modules that have been used.
    pub(super) modules: BTreeSet<String>,
    /// What the functions take of objects that could be of a library's class.
    pub(super) attributes: BTreeSet<String>,
    pub(super) exposure: Exposure,
    pub(super) exports: Arc<Exports>,
    export_bytes: usize,
    pub(super) lent: FxHashSet<(Borrower, Target)>,
    pub(super) readers: BTreeSet<String>,
    pub(super) replaced: Vec<Borrower>,
    pub(super) needs_event_loop: bool,
    /// A call could not be summed up, so nothing more can be checked.
    pub(super) is_incomplete: bool,
    pub(super) may_exit: bool,
    /// What the last call's globals hold if it ran to its end.
    if_finished: Vec<(String, Values)>,
    bytes: usize,
    /// The size of all the calls so far.
    source_bytes: usize,
}

/// What one call leaves in a global.
pub(super) struct Global {
    pub name: String,
    /// What it holds if the call runs to its end.
    pub finished: Values,
    /// What it may hold if the call stops anywhere.
    pub stopped: Values,
    /// What the functions may bind to it.
    pub assigned: Option<Values>,
}

impl History {
    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.bytes + self.exposure.bytes + self.export_bytes
    }

    /// How much more than [`working_bytes`](crate::analysis::working_bytes) it may take to analyse
    /// or record the session's next call.
    pub fn working_bytes(&self) -> usize {
        budget::allowance(0, self.bytes()) - budget::allowance(0, 0)
    }

    /// Notes that the call last recorded ended without an error, so its bindings took effect.
    /// Until then, `vars = 1` may have left the builtin in place.
    pub fn finished(&mut self) {
        for (name, values) in std::mem::take(&mut self.if_finished) {
            if !self.may_exit {
                store(&mut self.globals, name, values, &mut self.bytes);
            }
        }
    }

    /// A call that can `return` ends without an error, and yet need not `run_to_its_end`.
    pub(super) fn set_globals(&mut self, globals: Vec<Global>, run_to_its_end: bool) {
        self.if_finished = Vec::with_capacity(globals.len());
        for Global { name, finished, stopped, assigned } in globals {
            if let Some(assigned) = assigned {
                store(&mut self.assigned, name.clone(), assigned, &mut self.bytes);
            }
            store(&mut self.globals, name.clone(), stopped, &mut self.bytes);
            self.if_finished.extend(run_to_its_end.then_some((name, finished)));
        }
    }

    pub(super) fn set_exports(&mut self, exports: Arc<Exports>) {
        let entry = |name: &String| slot::<(String, Values)>() + text_bytes(name);
        let globals = exports.values().flatten();
        let held = globals
            .map(|(name, it)| entry(name) + it.known.iter().map(Value::bytes).sum::<usize>());
        self.export_bytes = exports.keys().map(entry).chain(held).sum();
        self.exports = exports;
    }

    pub(super) fn add_effect(&mut self, global: String, effect: Effect) {
        let effects = self.effects.entry(global).or_insert_with_key(|global| {
            self.bytes += slot::<(String, FxHashSet<Effect>)>() + text_bytes(global);
            FxHashSet::default()
        });
        let effect = match effect {
            _ if effects.len() < MAX_EFFECTS || effects.contains(&effect) => effect,
            Effect::Use(steps, sink) if effects.len() < 2 * MAX_EFFECTS => {
                let arguments = vec![Argument { keyword: Some("*".into()), literal: None }];
                Effect::Use(steps, Sink { arguments, ..sink })
            }
            _ => Effect::Use("".into(), Sink::escape(Detail::Limit)),
        };
        let bytes = effect.bytes();
        self.bytes += usize::from(effects.insert(effect)) * bytes;
    }

    /// Adds `name` to one of the sets of names.
    pub(super) fn add(&mut self, set: fn(&mut Self) -> &mut BTreeSet<String>, name: &str) {
        if !set(self).contains(name) {
            set(self).insert(name.to_owned());
            self.bytes += slot::<String>() + text_bytes(name);
        }
    }

    pub(super) fn add_lent(&mut self, lent: (Borrower, Target)) {
        let bytes = slot::<(Borrower, Target)>() + text_bytes(&lent.1.text);
        self.bytes += usize::from(self.lent.insert(lent)) * bytes;
    }

    /// Gives up on a session that has outgrown its limit, given the size of its latest call.
    pub(super) fn check_size(&mut self, source_bytes: usize) {
        self.source_bytes = self.source_bytes.saturating_add(source_bytes);
        if self.bytes() > budget::allowance(self.source_bytes, 0).min(MAX_BYTES) {
            self.give_up();
        }
    }

    pub(super) fn give_up(&mut self) {
        *self = Self { is_incomplete: true, ..Self::default() };
    }
}

/// Replaces an entry of `table`, and keeps `bytes` up to date.
fn store(table: &mut FxHashMap<String, Values>, name: String, values: Values, bytes: &mut usize) {
    let entry = slot::<(String, Values)>() + text_bytes(&name);
    let size = |values: &Values| entry + values.known.iter().map(Value::bytes).sum::<usize>();
    *bytes += size(&values);
    *bytes -= table.insert(name, values).as_ref().map_or(0, size);
}
