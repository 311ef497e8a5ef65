//! Resolves code together with its helper modules, so that no name hides behind one.
//!
//! A helper is an unknown object to every rule, but its globals are followed: after
//! `import os as x` in `helper.py`, `helper.x.system` is `os.system`.

use std::sync::Arc;

use super::exposure::Tracker;
use super::graph::{Exports, Origin, Values};
use super::history::History;
use super::program::Program;
use super::resolve::resolve;
use super::scope::MODULE;
use super::walker::{Setting, Walker};
use crate::analysis::budget::{self, exceeded};
use crate::analysis::fact::{Fact, FactKind, Usage};
use crate::analysis::library;
use crate::analysis::syntax::parse;
use crate::analysis::text::bundle::Helper;
use crate::outcome::CodeError;

/// Helpers that import each other are resolved again until their globals stay the same.
const MAX_PASSES: usize = 5;

/// The first `own_bytes` of `source` are the code itself. The budget is `most` or less.
pub(in crate::analysis) fn resolve_with_helpers(
    source: String,
    own_bytes: usize,
    helpers: Vec<Helper>,
    tools: &[&str],
    history: Option<&History>,
    most: usize,
) -> Result<Program, CodeError> {
    let mut exports = history.map(|it| it.exports.clone()).unwrap_or_default();
    let mut allowance =
        budget::allowance(source.len(), history.map_or(0, History::bytes)).min(most);
    let mut parts = Vec::new();
    if !helpers.is_empty() {
        (parts, allowance) = settle(&source, &helpers, Arc::make_mut(&mut exports), allowance)?;
        parse::with_tree(&source, |_| ())?;
    }
    let own = &source[..own_bytes];
    let setting = Setting { tools, history, exports: &exports, package: "", allowance };
    let mut program =
        parse::with_tree(own, |body| resolve(own, body, &mut Walker::new(own, setting, false)))??;
    for mut part in parts {
        program.facts.append(&mut part.facts);
        program.wanted.append(&mut part.wanted);
        program.needs_event_loop |= part.needs_event_loop;
    }
    if !helpers.is_empty() {
        // A helper can stand in for a package, or for what that imports.
        program.opening_imports.clear();
        let mut tracker = Tracker::new(history.map(|history| &history.exposure));
        let reachable = reachable(&program.facts, &mut tracker);
        program.facts.extend(reachable);
        program.facts.sort_by_key(|fact| (fact.span.start, fact.span.end));
        program.facts.dedup();
        program.exposure = tracker.added;
    }
    Ok(Program { source, own_bytes, helpers, exports, ..program })
}

/// Fills in `exports`. Returns what each helper does, and what is left of `allowance`.
fn settle(
    source: &str,
    helpers: &[Helper],
    exports: &mut Exports,
    allowance: usize,
) -> Result<(Vec<Program>, usize), CodeError> {
    for helper in helpers {
        exports.entry(helper.name()).or_default();
    }
    for _ in 0..MAX_PASSES {
        let (mut parts, mut left, mut is_settled) = (Vec::new(), allowance, true);
        // A module comes before those that it imports.
        for helper in helpers.iter().rev() {
            let name = helper.name();
            if name.rsplit_once('.').is_some_and(|(package, _)| !exports.contains_key(package)) {
                let message = format!("the helper module {name} comes without its package");
                return Err(CodeError::new("SyntaxError", message));
            }
            let resolved = resolve_one(source, helper, exports, &mut left);
            let (part, globals) = resolved.map_err(|error| helper.locate(error))?;
            parts.push(part);
            let known = exports.entry(name).or_default();
            for (name, values) in globals {
                let held = known.entry(name).or_default();
                for value in values.known {
                    if !held.holds(&value.target) {
                        is_settled = false;
                        held.known.push(value);
                    }
                }
            }
        }
        if is_settled {
            return Ok((parts, left));
        }
    }
    Err(exceeded("the helper modules pass names on through too many of each other"))
}

fn resolve_one(
    source: &str,
    helper: &Helper,
    exports: &Exports,
    left: &mut usize,
) -> Result<(Program, Vec<(String, Values)>), CodeError> {
    // As in a session, other code may bind its globals anew.
    let (history, package) = (Some(&History::default()), &helper.package());
    let setting = Setting { tools: &[], history, exports, package, allowance: *left };
    let source = &source[helper.span.range()];
    parse::with_tree(source, |body| {
        let mut walker = Walker::new(source, setting, false);
        let mut part = resolve(source, body, &mut walker)?;
        let globals = walker.exported();
        *left = walker.graph.budget.left();
        if walker.graph.is_exhausted() {
            return Err(exceeded("the code has too many bindings to follow"));
        }
        for fact in &mut part.facts {
            fact.span.start += helper.span.start;
            fact.span.end += helper.span.start;
        }
        Ok((part, globals))
    })?
}

/// What one part takes of unknown objects may be a module that escaped in another.
fn reachable(facts: &[Fact], tracker: &mut Tracker) -> Vec<Fact> {
    for Fact { kind, name, usage, span, .. } in facts {
        match (kind, usage) {
            (FactKind::Attribute, _) => tracker.take(name, *span),
            (FactKind::Name, Usage::Escape) if library::is_surveyed(name) => {
                tracker.expose(name, *span);
            }
            (FactKind::Name, Usage::Escape) if !name.contains('.') => tracker.expose_package(*span),
            _ => {}
        }
    }
    std::iter::from_fn(|| tracker.advance()).collect()
}

impl Walker<'_> {
    /// The globals that may hold something that is followed.
    fn exported(&self) -> Vec<(String, Values)> {
        let globals = self.scopes[MODULE].variables.iter().map(|variable| {
            let own = variable.bindings.iter().map(|(_, node)| *node);
            let mut values = self.remember(own.chain(variable.foreign.iter().flatten().copied()));
            values
                .known
                .retain(|it| !it.target.origin.is_object() && it.target.origin != Origin::Tool);
            (variable.name.to_string(), values)
        });
        globals.filter(|(_, values)| !values.known.is_empty()).collect()
    }
}

impl Helper {
    /// The line of an error in a helper is none of the code's own.
    fn locate(&self, error: CodeError) -> CodeError {
        let line = error.line.map(|line| format!(", line {line}")).unwrap_or_default();
        CodeError::new(&error.kind, format!("in {}{line}: {}", self.path, error.message))
    }
}
