//! What a session's earlier calls mean for the next one.
//!
//! Earlier code is not kept. What remains of it is what each global may hold, and a summary of
//! what its functions would do with each global if a later call bound that anew.

use rustc_hash::{FxHashMap, FxHashSet};

use super::exposure::Exposure;
use super::graph::{Flow, NodeId, Origin, Target, Values};
use super::names::MODULE;
use super::{Borrower, Operand, Sink, Walker};
use crate::analysis::{Argument, Fact, Program, Span, library, parse};

/// Past this many effects of one global, further ones lose their arguments; past twice as many,
/// they count as escapes.
const MAX_EFFECTS: usize = 256;

/// What an earlier function does with a global. The text is the dotted attribute steps it takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Effect {
    Use(Box<str>, Sink),
    /// Binds it to the named global.
    Assign(Box<str>, String),
}

impl Effect {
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
    pub(super) open_stars: Vec<String>,
    pub(super) exposure: Exposure,
    pub(super) lent: FxHashSet<(Borrower, Target)>,
    readers: FxHashSet<String>,
    pub(super) replaced: Vec<Borrower>,
    pub(super) needs_event_loop: bool,
    /// A call could not be summed up, so nothing more can be checked.
    pub(super) is_incomplete: bool,
    may_exit: bool,
    /// What the last call's globals hold if it ran to its end.
    if_finished: Vec<(String, Values)>,
}

impl History {
    /// Adds a call that is about to run, or has run. It may stop at any statement.
    pub fn record(&mut self, program: &Program) {
        self.needs_event_loop |= program.needs_event_loop;
        self.may_exit |= program.facts.iter().any(may_exit);
        let tools: Vec<_> = program.tools_named.iter().map(String::as_str).collect();
        let summary = parse::with_tree(&program.source, |body| {
            let mut walker = Walker::new(&tools, Some(self), true);
            let foreign = walker.solve(body);
            walker.summarise(&foreign)
        });
        let Some(Summary { report, globals }) = summary.ok().filter(|it| it.report.is_complete)
        else {
            self.is_incomplete = true;
            return;
        };
        self.if_finished.clear();
        for Global { name, finished, stopped, assigned } in globals {
            if let Some(assigned) = assigned {
                self.assigned.insert(name.clone(), assigned);
            }
            self.globals.insert(name.clone(), stopped);
            self.if_finished.push((name, finished));
        }
        for (global, effect) in report.effects {
            let effects = self.effects.entry(global).or_default();
            effects.insert(match effect {
                _ if effects.len() < MAX_EFFECTS || effects.contains(&effect) => effect,
                Effect::Use(steps, sink) if effects.len() < 2 * MAX_EFFECTS => {
                    let arguments = vec![Argument { keyword: Some("*".into()), literal: None }];
                    Effect::Use(steps, Sink { arguments, ..sink })
                }
                _ => Effect::Use("".into(), Sink::escape("limit")),
            });
        }
        for star in report.facts.iter().filter(|fact| fact.detail == Some("star")) {
            let is_open = library::star(&star.name).is_none();
            if is_open && !self.open_stars.contains(&star.name) {
                self.open_stars.push(star.name.clone());
            }
        }
        self.exposure.extend(report.exposure);
        self.lent.extend(report.lent);
        self.readers.extend(report.readers);
        for (borrower, _) in report.replaced {
            // What was lent has now been reported as an escape, and what is lent later will be.
            self.lent.retain(|(to, _)| *to != borrower);
            if !self.replaced.contains(&borrower) {
                self.replaced.push(borrower);
            }
        }
    }

    /// Notes that the call last recorded ended without an error, so its bindings took effect.
    /// Until then, `vars = 1` may have left the builtin in place.
    pub fn finished(&mut self) {
        if !self.may_exit {
            self.globals.extend(self.if_finished.drain(..));
        }
    }
}

/// A call that exits has no error, yet stops early.
fn may_exit(fact: &Fact) -> bool {
    let name = fact.name.strip_prefix("builtins.").unwrap_or(&fact.name);
    matches!(name, "sys.exit" | "exit" | "quit" | "SystemExit" | "argparse" | "unittest.main")
}

struct Global {
    name: String,
    finished: Values,
    stopped: Values,
    assigned: Option<Values>,
}

struct Summary {
    report: super::facts::Report,
    globals: Vec<Global>,
}

impl<'a> Walker<'a> {
    /// Lets the earlier functions act on whatever this call binds to their globals.
    pub(super) fn replay_effects(&mut self) {
        let Some(history) = self.history.filter(|history| !history.effects.is_empty()) else {
            return;
        };
        // Each global that earlier functions read, and the node of what is newly bound to it.
        let mut news = FxHashMap::default();
        let mut queue = Vec::new();
        for variable in &self.scopes[MODULE].variables {
            let own = variable.bindings.iter().map(|(_, node)| Some(*node));
            let bindings = own.chain(variable.foreign.iter().copied());
            queue.extend(bindings.map(|node| (variable.name.clone(), node, variable.span)));
        }
        while let Some((name, binding, span)) = queue.pop() {
            let Some((name, effects)) = history.effects.get_key_value(&*name) else { continue };
            let is_new = !news.contains_key(name);
            let bound = *news.entry(name).or_insert_with(|| self.graph.node());
            match binding {
                Some(binding) => self.graph.copy(binding, bound),
                None => self.add_builtin(name, bound),
            }
            for effect in effects.iter().filter(|_| is_new) {
                let (Effect::Use(steps, _) | Effect::Assign(steps, _)) = effect;
                let steps = steps.split('.').filter(|step| !step.is_empty());
                let node = steps.fold(bound, |owner, step| self.graph.member(owner, step.into()));
                match effect {
                    Effect::Use(_, sink) => self.replay_use(Operand::of(node, span), sink, history),
                    Effect::Assign(_, global) => {
                        let (id, alias) = (self.variable(MODULE, global.into()), self.graph.node());
                        self.graph.connect(node, Flow::Alias(alias, global.into(), span));
                        self.scopes[MODULE].variables[id].foreign.push(Some(alias));
                        queue.push((global.into(), Some(alias), span));
                    }
                }
            }
        }
    }

    fn replay_use(&mut self, operand: Operand, sink: &Sink, history: &History) {
        let known_uses = self.uses.len();
        if sink.usage == "call" {
            self.call_with_unknown(operand, sink.clone());
        } else if sink.borrower.is_some_and(|borrower| {
            history.replaced.contains(&borrower)
                || (borrower == Borrower::Reader && self.rebound_reader().is_some())
        }) {
            self.put(operand, Sink::escape("argument"));
        } else {
            self.put(operand, sink.clone());
        }
        self.uses[known_uses..].iter_mut().for_each(|added| added.is_deferred = true);
    }

    /// Where this call binds a global that an earlier function relies on to be a reader.
    fn rebound_reader(&self) -> Option<Span> {
        let module = &self.scopes[MODULE];
        let readers = self.history?.readers.iter().filter_map(|name| module.find(name));
        let rebound = readers.map(|id| &module.variables[id]);
        let rebound = rebound.filter(|it| !it.bindings.is_empty() || !it.foreign.is_empty());
        rebound.map(|variable| variable.span).min_by_key(|span| span.start)
    }

    pub(super) fn replaced_borrowers(&self) -> Vec<(Borrower, Span)> {
        let reader = self.rebound_reader().map(|span| (Borrower::Reader, span));
        reader
            .into_iter()
            .chain(self.defines_operator.map(|span| (Borrower::Operator, span)))
            .collect()
    }

    fn summarise(&mut self, foreign: &[Option<NodeId>]) -> Summary {
        let mut globals = Vec::new();
        let mut effects = Vec::new();
        for (variable, foreign) in self.scopes[MODULE].variables.iter().zip(foreign) {
            if variable.bindings.is_empty() && variable.foreign.is_empty() {
                continue;
            }
            let name = variable.name.to_string();
            let assigned = foreign.iter().flat_map(|node| &self.graph.values(*node).known);
            for late in assigned.filter(|value| value.target.origin == Origin::Late) {
                let (global, steps) = Effect::split(&late.target);
                effects.push((global.to_owned(), Effect::Assign(steps.into(), name.clone())));
            }
            let bindings = variable.bindings.iter().map(|(_, node)| *node);
            globals.push(Global {
                name,
                finished: self.remember([variable.current()]),
                stopped: self.remember(bindings.chain([variable.entry])),
                assigned: foreign.map(|node| self.remember([node])),
            });
        }
        let mut report = self.report();
        report.effects.append(&mut effects);
        Summary { report, globals }
    }

    /// Everything that is now in any of `nodes`.
    fn remember(&self, nodes: impl IntoIterator<Item = NodeId>) -> Values {
        let mut all = Values::default();
        for values in nodes.into_iter().map(|node| self.graph.values(node)) {
            all.unknown |= values.unknown;
            all.known
                .extend(values.known.iter().filter(|it| it.target.origin != Origin::Late).cloned());
        }
        all.known.sort_by(|a, b| a.target.cmp(&b.target));
        all.known.dedup_by(|a, b| a.target == b.target);
        all
    }
}
