//! From a tree to its facts.

use ruff_python_ast::Stmt;

use super::facts::Report;
use super::graph::NodeId;
use super::imports::MAX_STAR_IMPORTS;
use super::program::Program;
use super::walker::Walker;
use crate::analysis::budget::exceeded;
use crate::analysis::fact::{Fact, FactKind, span};
use crate::analysis::library;
use crate::analysis::text::place::syntax_error;
use crate::outcome::CodeError;

impl<'a> Walker<'a> {
    /// Builds and solves the graph. Returns what `close_module` does.
    pub(super) fn solve(&mut self, body: &'a [Stmt]) -> Vec<Option<NodeId>> {
        self.module(body);
        self.replay_effects();
        let foreign = self.close_module();
        self.follow_calls();
        foreign
    }
}

/// What one module does.
pub(super) fn resolve<'a>(
    source: &str,
    body: &'a [Stmt],
    walker: &mut Walker<'a>,
) -> Result<Program, CodeError> {
    let history = walker.history;
    if history.is_some_and(|history| history.is_incomplete) {
        let message = "this session has too many bindings to follow; start a new one";
        return Err(exceeded(message));
    }
    walker.solve(body);
    if let Some((span, message)) = walker.misplaced {
        return Err(syntax_error(source, span.start, message));
    }
    let Report { facts, is_complete, .. } = walker.report();
    if walker.star_imports > MAX_STAR_IMPORTS {
        let message = format!("the code has over {MAX_STAR_IMPORTS} star imports");
        return Err(exceeded(message));
    }
    if !is_complete {
        return Err(exceeded("the code has too many bindings to follow"));
    }
    Ok(Program {
        last_expression: body.last().and_then(Stmt::as_expr_stmt).map(span),
        opening_imports: super::opening::imports(body),
        assigns_result: walker.assigns_result,
        needs_event_loop: history.is_some_and(|history| history.needs_event_loop)
            || source.contains("asyncio")
            || facts.iter().any(may_bring_event_loop),
        returns: walker.returns,
        tools_named: std::mem::take(&mut walker.tools_named),
        wanted: std::mem::take(&mut walker.wanted),
        helper_import: walker.helper_import.unwrap_or_default(),
        facts,
        ..Program::default()
    })
}

fn may_bring_event_loop(fact: &Fact) -> bool {
    let name = fact.name.as_str();
    match fact.kind {
        FactKind::Import => name == "importlib" || name == "asyncio" || !library::is_standard(name),
        _ => {
            name.starts_with("asyncio")
                || matches!(name, "builtins.__import__" | "builtins.eval" | "builtins.exec")
        }
    }
}
