//! What the analysis knows about one piece of code.

use std::sync::OnceLock;

use serde::Serialize;

use super::source::Positions;

/// Code that parsed, and what it does.
#[derive(Debug, Default)]
pub struct Program {
    /// Exactly the checked text; the worker compiles this.
    pub source: String,
    /// In source order.
    pub facts: Vec<Fact>,
    /// The final top-level statement, parentheses included, if it is an expression.
    pub last_expression: Option<Span>,
    /// Whether an unconditional top-level statement binds `result`.
    pub assigns_result: bool,
    /// False only if no `await` here can need a running event loop: neither this code nor an
    /// earlier call of its session uses `asyncio` or imports from outside the standard library.
    pub needs_event_loop: bool,
    /// The tools that the code names, with which a session resolves it again.
    pub(super) tools_named: Vec<String>,
    pub(super) tree: OnceLock<Vec<Node>>,
    pub(super) positions: Positions,
}

impl Program {
    /// The syntax tree in pre-order, built on first use.
    pub fn tree(&self) -> &[Node] {
        self.tree.get_or_init(|| super::tree::flatten(&self.source))
    }

    /// The modules that the code imports, by their full names.
    pub fn imports(&self) -> impl Iterator<Item = &str> {
        self.facts.iter().filter(|fact| fact.kind == "import").map(|fact| &*fact.name)
    }

    /// The top-level modules that the code imports or uses, sorted, without `builtins`.
    pub fn modules(&self) -> Vec<&str> {
        let named = self.facts.iter().filter(|fact| matches!(fact.kind, "import" | "name"));
        let tops = named.filter_map(|fact| fact.name.split('.').next());
        let mut modules: Vec<_> = tops.filter(|top| *top != "builtins").collect();
        modules.sort_unstable();
        modules.dedup();
        modules
    }

    /// Whether the code names a tool, or `call_tool`.
    pub fn calls_tools(&self) -> bool {
        self.facts.iter().any(|fact| fact.kind == "tool")
    }

    /// The line, and the column in characters, of a byte offset. Both count from 1.
    pub fn position(&self, offset: u32) -> (u32, u32) {
        self.positions.of(&self.source, offset)
    }
}

/// Byte offsets into [`Program::source`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Span {
    /// The first byte.
    pub start: u32,
    /// One past the last byte.
    pub end: u32,
}

/// One thing that the code does with a name.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fact {
    /// `import`, `name` (a module or something reached from one; builtins are `builtins.*`),
    /// `attribute` (of an object of unknown origin) or `tool`.
    pub kind: &'static str,
    /// The qualified name, the bare attribute, or the tool's name.
    pub name: String,
    /// `read`, `call`, `write`, `delete` or `escape`.
    pub usage: &'static str,
    /// Where it happens.
    pub span: Span,
    /// The aliases by which the name got here, oldest first.
    pub via: Vec<String>,
    /// A call's arguments, or a subscript's key.
    pub arguments: Vec<Argument>,
    /// More on the usage, such as where an escape leads.
    pub detail: Option<&'static str>,
}

impl Fact {
    pub(super) fn new(kind: &'static str, name: &str, usage: &'static str, span: Span) -> Self {
        let name = name.to_owned();
        Self { kind, name, usage, span, via: Vec::new(), arguments: Vec::new(), detail: None }
    }
}

/// An argument of a call, or a key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Argument {
    /// The keyword; `*` or `**` for an unpacked argument.
    pub keyword: Option<String>,
    /// The value as JSON, if it is a literal.
    pub literal: Option<String>,
}

/// A node of the syntax tree, which is a list in pre-order.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Node {
    /// The class name in Python's `ast` module.
    pub kind: &'static str,
    /// The parent's index.
    pub parent: Option<u32>,
    /// The parent's field that holds this node.
    pub field: &'static str,
    /// An identifier, operator or literal.
    pub value: Option<String>,
    /// Where it stands.
    pub span: Span,
}
