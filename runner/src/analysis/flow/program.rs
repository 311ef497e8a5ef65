//! What the analysis knows about one piece of code.

use std::sync::{Arc, OnceLock};

use super::exposure::Exposure;
use super::graph::Exports;
use crate::analysis::fact::{Fact, FactKind, Span};
use crate::analysis::syntax::node::Node;
use crate::analysis::syntax::tree;
use crate::analysis::text::bundle::Helper;
use crate::analysis::text::place::Positions;

/// Code that parsed, and what it does.
#[derive(Debug, Default)]
pub struct Program {
    /// Exactly the checked text; the worker compiles this.
    pub source: String,
    /// The modules whose sources follow the code's own in that text.
    pub helpers: Vec<Helper>,
    /// The modules that it imports, or may be importing, and that could be further helpers.
    pub wanted: Vec<String>,
    /// In source order.
    pub facts: Vec<Fact>,
    /// The final top-level statement, parentheses included, if it is an expression.
    pub last_expression: Option<Span>,
    /// Whether an unconditional top-level statement binds `result`, before any `return`.
    pub assigns_result: bool,
    /// Whether a `return` stands outside every function. It ends the code, with that result.
    pub returns: bool,
    /// False only if no `await` here can need a running event loop: neither this code nor an
    /// earlier call of its session uses `asyncio` or imports from outside the standard library.
    pub needs_event_loop: bool,
    /// What the code imports from outside the standard library before it does anything else, in
    /// order. `from a import b` gives `a.b`.
    pub opening_imports: Vec<String>,
    /// The tools that the code names, with which a session resolves it again.
    pub tools_named: Vec<String>,
    pub(super) own_bytes: usize,
    pub(super) helper_import: Span,
    /// What a session keeps of the helpers.
    pub(super) exports: Arc<Exports>,
    pub(super) exposure: Exposure,
    pub(super) tree: OnceLock<Vec<Node>>,
    pub(super) positions: Positions,
}

impl Program {
    /// The checked text without the helpers.
    pub fn own_source(&self) -> &str {
        &self.source[..self.own_bytes]
    }

    /// Whether it has this helper, or an earlier call of its session had.
    pub fn knows_helper(&self, name: &str) -> bool {
        self.exports.contains_key(name)
    }

    /// For an offset within a helper: its file and line, and where the code first imports a helper.
    pub fn within_helper(&self, offset: u32) -> Option<(&str, u32, Span)> {
        let helper = self.helpers.iter().rfind(|helper| helper.span.start <= offset)?;
        let line = self.position(offset).0 - self.position(helper.span.start).0 + 1;
        Some((&helper.path, line, self.helper_import))
    }

    /// The syntax tree in pre-order, built on first use.
    pub fn tree(&self) -> &[Node] {
        self.tree.get_or_init(|| tree::flatten(&self.source))
    }

    /// The modules that the code imports, by their full names.
    pub fn imports(&self) -> impl Iterator<Item = &str> {
        self.facts.iter().filter(|fact| fact.kind == FactKind::Import).map(|fact| &*fact.name)
    }

    /// The top-level modules that the code imports or uses, sorted, without `builtins`.
    pub fn modules(&self) -> Vec<&str> {
        let named =
            self.facts.iter().filter(|fact| matches!(fact.kind, FactKind::Import | FactKind::Name));
        let tops = named.filter_map(|fact| fact.name.split('.').next());
        let mut modules: Vec<_> = tops.filter(|top| *top != "builtins").collect();
        modules.sort_unstable();
        modules.dedup();
        modules
    }

    /// Whether the code names a tool, or `call_tool`.
    pub fn calls_tools(&self) -> bool {
        self.facts.iter().any(|fact| fact.kind == FactKind::Tool)
    }

    /// The line, and the column in characters, of a byte offset. Both count from 1.
    pub fn position(&self, offset: u32) -> (u32, u32) {
        self.positions.of(&self.source, offset)
    }
}
