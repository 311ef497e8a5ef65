//! Reads the facts off the solved graph.

use rustc_hash::FxHashSet;

use super::calls::{attribute_name, borrowing};
use super::exposure::{Exposure, Tracker};
use super::graph::{Exports, Origin, Target, Value};
use super::history::Effect;
use super::sink::{Borrower, Sink};
use super::walker::{Use, Walker};
use crate::analysis::budget::{Budget, fact_bytes, slot, text_bytes};
use crate::analysis::fact::{Detail, Fact, FactKind, Span, Usage};
use crate::analysis::library;

/// The facts, and what a session must remember besides.
#[derive(Default)]
pub(super) struct Report {
    pub facts: Vec<Fact>,
    /// False if a limit cut the work short.
    pub is_complete: bool,
    pub exposure: Exposure,
    /// What the functions do with globals, each with the global's name.
    pub effects: Vec<(String, Effect)>,
    /// What the functions hand to borrowers.
    pub lent: Vec<(Borrower, Target)>,
    /// The globals that the functions rely on to be readers.
    pub readers: Vec<String>,
    /// What the functions take of unknown objects.
    pub attributes: Vec<String>,
    /// The borrowers that this call may have replaced.
    pub replaced: Vec<(Borrower, Span)>,
}

struct Reporter<'a> {
    report: Report,
    tracker: Tracker<'a>,
    /// Format strings whose fields have been reported, by address.
    templates: FxHashSet<*const u8>,
    summarises: bool,
    budget: &'a Budget,
    /// Until they have been reported as escaping.
    exports: Option<&'a Exports>,
    /// How much of the tracker's growth has been paid for.
    tracked_bytes: usize,
}

impl Walker<'_> {
    pub(super) fn report(&mut self) -> Report {
        let mut readers = self.find_borrowed_arguments();
        if self.spell_out_names() {
            readers = self.find_borrowed_arguments();
        }
        for (used, object) in std::mem::take(&mut self.namespaces) {
            if self.graph.values(object).present().all(|it| it.origin.is_object()) {
                self.uses[used].sink.detail = Some(Detail::Attribute);
            }
        }
        let facts = std::mem::take(&mut self.imports);
        let mut reporter = Reporter {
            report: Report { facts, readers, ..Report::default() },
            tracker: Tracker::new(self.history.map(|history| &history.exposure)),
            templates: FxHashSet::default(),
            summarises: self.summarises,
            budget: &self.graph.budget,
            exports: Some(self.graph.exports),
            tracked_bytes: 0,
        };
        reporter.report.replaced = self.replaced_borrowers();
        let has_operators = self.has_operators();
        for mut used in std::mem::take(&mut self.uses) {
            if self.graph.is_exhausted() {
                break;
            }
            if has_operators && used.sink.borrower == Some(Borrower::Operator) {
                used.sink = Sink::escape(Detail::Operand);
            }
            self.report_use(&used, &mut reporter);
        }
        for value in &self.graph.lost {
            reporter.value(value, &Sink::escape(Detail::Limit), value.span, false);
        }
        for (borrower, span) in reporter.report.replaced.clone() {
            let lent = self.history.iter().flat_map(|history| &history.lent);
            for (_, target) in lent.filter(|(to, _)| *to == borrower) {
                let value = Value { target: target.clone(), via: None, span };
                reporter.value(&value, &Sink::escape(Detail::Argument), span, false);
            }
        }
        while !self.graph.is_exhausted()
            && let Some(fact) = reporter.tracker.advance()
        {
            reporter.add(fact);
        }
        let mut earlier = Vec::new();
        self.earlier(&reporter.report.facts, |fact| {
            earlier.extend(self.graph.spend(fact_bytes(&fact)).then_some(fact));
        });
        reporter.report.facts.append(&mut earlier);
        let Reporter { mut report, tracker, .. } = reporter;
        report.is_complete = !self.graph.is_exhausted();
        report.exposure = tracker.added;
        report.facts.sort_by_key(|fact| (fact.span.start, fact.span.end));
        report.facts.dedup();
        report.facts.shrink_to_fit();
        report
    }

    /// An argument does not escape if everything that the callee may be only borrows it.
    /// Returns the globals that are relied on for that.
    fn find_borrowed_arguments(&mut self) -> Vec<String> {
        let mut readers = Vec::new();
        for call in &self.calls {
            let callee = self.graph.values(call.callee);
            if callee.unknown {
                continue;
            }
            for (position, index) in call.passed.iter().enumerate() {
                let Some(index) = *index else { continue };
                let arguments = &self.uses[call.used].sink.arguments;
                let mut sinks = callee.present().map(|it| borrowing(it, position, arguments));
                let Some(Some(sink)) = sinks.next() else { continue };
                if sinks.all(|other| other.as_ref() == Some(&sink)) {
                    self.uses[index].sink = sink;
                    let late = callee.known.iter().filter(|it| it.target.origin == Origin::Late);
                    let paid = late.filter(|it| self.graph.spend(it.bytes()));
                    readers.extend(paid.map(|it| Effect::split(&it.target).0.to_owned()));
                }
            }
        }
        readers
    }

    fn report_use(&self, used: &Use, reporter: &mut Reporter) {
        let Use { operand, sink, is_deferred } = used;
        for value in &self.graph.values(operand.node).known {
            reporter.value(value, sink, operand.span, operand.attribute.is_none());
            if let Some(borrower) = sink.borrower.filter(|_| *is_deferred && self.summarises)
                && matches!(value.target.origin, Origin::Name | Origin::Tool)
                && self.graph.spend(slot::<(Borrower, Target)>())
            {
                reporter.report.lent.push((borrower, value.target.clone()));
            }
        }
        let Some(attribute) = operand.attribute.map(|index| &self.attributes[index]) else {
            return;
        };
        let owner = self.graph.values(attribute.owner);
        if self.graph.values(attribute.node).unknown || owner.present().next().is_none() {
            let of_class = owner.present().any(|target| target.origin == Origin::Class);
            let detail = if of_class { Some(Detail::Class) } else { sink.detail };
            reporter.attribute(&attribute.name, sink, detail, attribute.span);
            self.members(attribute, sink.usage).for_each(|member| reporter.add(member));
            if *is_deferred
                && self.summarises
                && self.graph.spend(slot::<String>() + text_bytes(&attribute.name))
            {
                reporter.report.attributes.push(attribute.name.to_string());
            }
        }
    }
}

impl Reporter<'_> {
    /// Each use of a variable is a fact for every name that it may hold, so they are paid for.
    fn add(&mut self, fact: Fact) {
        let paid = std::mem::replace(&mut self.tracked_bytes, self.tracker.added.bytes);
        if self.budget.spend(fact_bytes(&fact) + self.tracked_bytes - paid) {
            self.report.facts.push(fact);
        }
    }

    fn attribute(&mut self, name: &str, sink: &Sink, detail: Option<Detail>, span: Span) {
        if sink.usage != Usage::Write || sink.detail.is_some() {
            self.tracker.take(name, span);
        }
        let arguments = sink.arguments.clone();
        self.add(Fact {
            detail,
            arguments,
            ..Fact::new(FactKind::Attribute, name, sink.usage, span)
        });
    }

    /// `is_variable` tells a package's module from its functions, as well as can be known.
    fn value(&mut self, value: &Value, sink: &Sink, span: Span, is_variable: bool) {
        let text = &*value.target.text;
        if self.budget.is_spent() {
            return;
        }
        let fact = |kind, name: &str| Fact {
            via: value.via.iter().flat_map(|via| via.split(' ')).map(str::to_owned).collect(),
            arguments: sink.arguments.clone(),
            detail: sink.detail,
            ..Fact::new(kind, name, sink.usage, span)
        };
        match value.target.origin {
            // Its items are modules, so a policy needs to know that none is taken.
            Origin::Name if sink.is_membership && text == "sys.modules" => {
                self.add(Fact { detail: Some(Detail::Membership), ..fact(FactKind::Name, text) });
            }
            Origin::Name => {
                self.add(fact(FactKind::Name, text));
                if matches!(sink.usage, Usage::Escape | Usage::Call)
                    && !text.starts_with("builtins.")
                {
                    self.expose(text, sink.usage == Usage::Escape && is_variable, span);
                }
            }
            Origin::Tool if !text.is_empty() => self.add(fact(FactKind::Tool, text)),
            Origin::Tool => match attribute_name(&sink.arguments, 0) {
                Some(name) if sink.usage == Usage::Call => {
                    let arguments = sink.arguments[1..].to_vec();
                    self.add(Fact { arguments, ..fact(FactKind::Tool, &name) });
                }
                _ if sink.usage == Usage::Read => {}
                _ => self.add(fact(FactKind::Tool, "*")),
            },
            Origin::Template => {
                let is_inert =
                    sink.usage == Usage::Read && sink.borrower != Some(Borrower::Operator);
                if !is_inert && self.templates.insert(text.as_ptr()) {
                    for name in text.split(' ').take_while(|_| !self.budget.is_spent()) {
                        self.attribute(name, &Sink::READ, Some(Detail::Format), span);
                    }
                }
            }
            Origin::Late if self.summarises => {
                let (global, steps) = Effect::split(&value.target);
                let effect = Effect::Use(steps.into(), sink.clone());
                self.budget.spend(text_bytes(global) + slot::<String>() + effect.bytes());
                self.report.effects.push((global.into(), effect));
            }
            // With it goes all that its globals hold, and so perhaps every other helper.
            Origin::Helper if sink.usage == Usage::Escape => {
                self.tracker.expose_package(span);
                let globals =
                    std::mem::take(&mut self.exports).into_iter().flat_map(|it| it.values());
                for held in globals.flat_map(|it| it.values()).flat_map(|it| &it.known) {
                    self.value(held, &Sink::escape(Detail::Reachable), span, true);
                }
            }
            _ => {}
        }
    }

    fn expose(&mut self, name: &str, is_variable: bool, span: Span) {
        if library::is_surveyed(name) {
            self.tracker.expose(name, span);
            // A method of a class, such as `Path.cwd`, may return an instance.
            if let Some((owner, _)) = name.rsplit_once('.')
                && owner.rsplit('.').next().is_some_and(|last| last.starts_with(char::is_uppercase))
            {
                self.tracker.expose(owner, span);
            }
        } else if is_variable && !name.contains(char::is_uppercase) {
            self.tracker.expose_package(span);
        }
    }
}
