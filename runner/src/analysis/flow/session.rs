//! Adds a call to a session's history, and lets the earlier calls act on a new one.

use rustc_hash::FxHashMap;

use super::classes::module_of;
use super::facts::Report;
use super::graph::{Flow, NodeId, Origin, Value, Values};
use super::history::{Effect, Global, History};
use super::program::Program;
use super::scope::{BINDING_BYTES, MODULE};
use super::sink::{Borrower, Sink};
use super::walker::{Operand, Setting, Walker};
use crate::analysis::budget::{allowance, slot, text_bytes};
use crate::analysis::fact::{Detail, Fact, Span, Usage};
use crate::analysis::library;
use crate::analysis::syntax::parse;

impl History {
    /// Adds a call that is about to run, or has run. It may stop at any statement.
    pub fn record(&mut self, program: &Program) {
        self.needs_event_loop |= program.needs_event_loop;
        self.may_exit |= program.facts.iter().any(may_exit);
        let tools: Vec<_> = program.tools_named.iter().map(String::as_str).collect();
        let (source, exports) = (program.own_source(), &program.exports);
        let allowance = allowance(source.len(), self.bytes());
        let setting =
            Setting { tools: &tools, history: Some(self), exports, package: "", allowance };
        let summary = parse::with_tree(source, |body| {
            let mut walker = Walker::new(source, setting, true);
            let foreign = walker.solve(body);
            walker.summarise(&foreign)
        });
        let Some(Summary { report, globals }) = summary.ok().filter(|it| it.report.is_complete)
        else {
            return self.give_up();
        };
        self.set_globals(globals, !program.returns);
        report.effects.into_iter().for_each(|(global, effect)| self.add_effect(global, effect));
        for star in report.facts.iter().filter(|fact| fact.detail == Some(Detail::Star)) {
            if library::star(&star.name).is_none() {
                self.add(|it| &mut it.open_stars, &star.name);
            }
        }
        self.exposure.extend(report.exposure);
        if !program.helpers.is_empty() {
            self.exposure.extend(program.exposure.clone());
            self.set_exports(exports.clone());
        }
        report.lent.into_iter().for_each(|lent| self.add_lent(lent));
        report.readers.iter().for_each(|global| self.add(|it| &mut it.readers, global));
        report.attributes.iter().for_each(|name| self.add(|it| &mut it.attributes, name));
        for module in report.facts.iter().chain(&program.facts).filter_map(module_of) {
            self.add(|it| &mut it.modules, module);
        }
        for (borrower, _) in report.replaced {
            // What was lent has now been reported as an escape, and what is lent later will be.
            self.lent.retain(|(to, _)| *to != borrower);
            if !self.replaced.contains(&borrower) {
                self.replaced.push(borrower);
            }
        }
        self.check_size(program.source.len());
    }
}

/// A call that exits has no error, yet stops early.
fn may_exit(fact: &Fact) -> bool {
    let name = fact.name.strip_prefix("builtins.").unwrap_or(&fact.name);
    matches!(name, "sys.exit" | "exit" | "quit" | "SystemExit" | "argparse" | "unittest.main")
}

struct Summary {
    report: Report,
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
        let (mut queue, known_uses) = (Vec::new(), self.uses.len());
        for variable in &self.scopes[MODULE].variables {
            let Some((name, _)) = history.effects.get_key_value(&*variable.name) else { continue };
            let own = variable.bindings.iter().map(|(_, node)| Some(*node));
            let bindings = own.chain(variable.foreign.iter().copied());
            queue.extend(bindings.map(|node| (name, node, variable.span)));
        }
        while let Some((name, binding, span)) = queue.pop() {
            let Some((name, effects)) = history.effects.get_key_value(name) else { continue };
            let is_new = !news.contains_key(name);
            let bound = *news.entry(name).or_insert_with(|| self.graph.node());
            match binding {
                Some(binding) => self.graph.copy(binding, bound),
                None => self.add_builtin(name, bound),
            }
            for effect in effects.iter().filter(|_| is_new) {
                if !self.graph.spend(BINDING_BYTES) {
                    return;
                }
                let (Effect::Use(steps, _) | Effect::Assign(steps, _)) = effect;
                let steps = steps.split('.').filter(|step| !step.is_empty());
                let node = steps.fold(bound, |owner, step| self.graph.member(owner, step.into()));
                match effect {
                    Effect::Use(_, sink) => self.replay_use(Operand::of(node, span), sink),
                    Effect::Assign(_, global) => {
                        let (id, alias) = (self.variable(MODULE, global.into()), self.graph.node());
                        self.graph.connect(node, Flow::Alias(alias, global.into(), span));
                        self.scopes[MODULE].variables[id].foreign.push(Some(alias));
                        queue.push((global, Some(alias), span));
                    }
                }
            }
        }
        let rebound = self.rebound_reader().map(|_| Borrower::Reader);
        let is_replaced = |it| history.replaced.contains(&it) || rebound == Some(it);
        for used in &mut self.uses[known_uses..] {
            if used.sink.borrower.is_some_and(is_replaced) {
                used.sink = Sink::escape(Detail::Argument);
            }
        }
    }

    fn replay_use(&mut self, operand: Operand, sink: &Sink) {
        let known_uses = self.uses.len();
        if sink.usage == Usage::Call {
            self.call_with_unknown(operand, sink.clone());
        } else {
            self.put(operand, sink.clone());
        }
        self.uses[known_uses..].iter_mut().for_each(|added| added.is_deferred = true);
    }

    /// Where this call binds a global that an earlier function relies on to be a reader.
    fn rebound_reader(&self) -> Option<Span> {
        let (readers, variables) = (&self.history?.readers, &self.scopes[MODULE].variables);
        let bound = variables.iter().filter(|it| !it.bindings.is_empty() || !it.foreign.is_empty());
        let rebound = bound.filter(|variable| readers.contains(&*variable.name));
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
            // Once here, and once more in each of the history's tables.
            if !self.graph.spend(2 * (slot::<Global>() + text_bytes(&variable.name))) {
                break;
            }
            let name = variable.name.to_string();
            let assigned = foreign.iter().flat_map(|node| &self.graph.values(*node).known);
            for late in assigned.filter(|value| value.target.origin == Origin::Late) {
                let (global, steps) = Effect::split(&late.target);
                let effect = Effect::Assign(steps.into(), name.clone());
                if self.graph.spend(text_bytes(global) + slot::<String>() + effect.bytes()) {
                    effects.push((global.to_owned(), effect));
                }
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
    pub(super) fn remember(&self, nodes: impl IntoIterator<Item = NodeId>) -> Values {
        let mut all = Values::default();
        for values in nodes.into_iter().map(|node| self.graph.values(node)) {
            if !self.graph.spend(values.known.len() * slot::<Value>()) {
                break;
            }
            all.unknown |= values.unknown;
            all.known
                .extend(values.known.iter().filter(|it| it.target.origin != Origin::Late).cloned());
        }
        all.known.sort_by(|a, b| a.target.cmp(&b.target));
        all.known.dedup_by(|a, b| a.target == b.target);
        all.known.shrink_to_fit();
        all
    }
}
