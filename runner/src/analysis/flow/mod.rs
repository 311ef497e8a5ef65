//! Follows modules, builtins and tools through the code.
//!
//! One walk over the tree, in the order of evaluation, builds a graph of where values can go
//! (`graph`, `scope`, `names`) and notes what is done with each (`statements`, `expressions`,
//! `calls`). The facts are then read off the graph (`facts`). `history` joins a session's calls.

mod calls;
mod exposure;
mod expressions;
mod facts;
mod graph;
mod history;
mod imports;
mod names;
mod patterns;
mod scope;
mod statements;

pub use history::History;
use ruff_python_ast::Stmt;
use ruff_text_size::Ranged;

use self::calls::Call;
use self::graph::{Graph, NodeId, UNKNOWN};
use self::scope::{Scope, ScopeKind, VariableId};
use super::source::syntax_error;
use super::{Argument, Fact, Program, Span, library};
use crate::outcome::CodeError;

/// Each binds many names, so their number is limited.
const MAX_STAR_IMPORTS: usize = 100;

pub(super) fn span(node: &impl Ranged) -> Span {
    Span { start: node.start().into(), end: node.end().into() }
}

/// Code that only looks at a value, unless the program has replaced it with its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Borrower {
    /// A builtin such as `len`.
    Reader,
    /// The method behind an operator.
    Operator,
}

/// What is done with a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Sink {
    usage: &'static str,
    detail: Option<&'static str>,
    arguments: Vec<Argument>,
    borrower: Option<Borrower>,
}

impl Sink {
    const READ: Self = Self::new("read", None);
    const ALIAS: Self = Self::new("read", Some("alias"));
    const OPERAND: Self = Self::lent(Borrower::Operator);

    const fn new(usage: &'static str, detail: Option<&'static str>) -> Self {
        Self { usage, detail, arguments: Vec::new(), borrower: None }
    }

    const fn lent(borrower: Borrower) -> Self {
        Self { usage: "read", detail: None, arguments: Vec::new(), borrower: Some(borrower) }
    }

    const fn escape(into: &'static str) -> Self {
        Self::new("escape", Some(into))
    }

    fn item(usage: &'static str, key: Option<String>) -> Self {
        let arguments = vec![Argument { keyword: None, literal: key }];
        Self { arguments, ..Self::new(usage, Some("item")) }
    }
}

/// An evaluated expression that has yet to be put to use.
#[derive(Clone, Copy)]
struct Operand {
    node: NodeId,
    span: Span,
    /// The index of its last step among the walker's attributes, if it is an attribute.
    attribute: Option<usize>,
}

impl Operand {
    fn of(node: NodeId, span: Span) -> Self {
        Self { node, span, attribute: None }
    }
}

struct Use {
    operand: Operand,
    sink: Sink,
    /// It is in code that a later call of the session may run.
    is_deferred: bool,
}

/// One attribute step.
struct Attribute<'a> {
    owner: NodeId,
    node: NodeId,
    name: std::borrow::Cow<'a, str>,
    span: Span,
}

struct Walker<'a> {
    tools: &'a [&'a str],
    history: Option<&'a History>,
    /// Whether to also work out what the functions would do with globals that are bound later.
    summarises: bool,
    graph: Graph<'a>,
    scopes: Vec<Scope<'a>>,
    uses: Vec<Use>,
    attributes: Vec<Attribute<'a>>,
    calls: Vec<Call>,
    imports: Vec<Fact>,
    /// The innermost class's name, without leading underscores.
    class: &'a str,
    /// How many compound statements are open.
    blocks: u32,
    /// Late reads of globals by functions that nothing can have called yet.
    postponed: Option<Vec<(VariableId, NodeId)>>,
    /// Modules that were star-imported and whose names are unknown.
    open_stars: Vec<NodeId>,
    star_imports: usize,
    /// Where the code first gives a class a method that an operator would call.
    defines_operator: Option<Span>,
    tools_named: Vec<String>,
    assigns_result: bool,
    /// A statement that CPython's compiler refuses where it stands.
    misplaced: Option<(Span, &'static str)>,
}

impl<'a> Walker<'a> {
    fn new(tools: &'a [&'a str], history: Option<&'a History>, summarises: bool) -> Self {
        Self {
            tools,
            history,
            summarises,
            graph: Graph::new(),
            scopes: vec![Scope::new(ScopeKind::Module)],
            uses: Vec::new(),
            attributes: Vec::new(),
            calls: Vec::new(),
            imports: Vec::new(),
            class: "",
            blocks: 0,
            postponed: None,
            open_stars: Vec::new(),
            star_imports: 0,
            defines_operator: None,
            tools_named: Vec::new(),
            assigns_result: false,
            misplaced: None,
        }
    }

    /// Builds and solves the graph. Returns what `close_module` does.
    fn solve(&mut self, body: &'a [Stmt]) -> Vec<Option<NodeId>> {
        self.module(body);
        self.replay_effects();
        let foreign = self.close_module();
        self.follow_calls();
        foreign
    }

    fn is_deferred(&self) -> bool {
        self.scopes.iter().any(|scope| scope.kind.is_deferred())
    }

    fn put(&mut self, operand: Operand, sink: Sink) {
        if operand.node != UNKNOWN || operand.attribute.is_some() {
            self.uses.push(Use { operand, sink, is_deferred: self.is_deferred() });
        }
    }

    fn record(&mut self, node: NodeId, span: Span, sink: Sink) {
        self.put(Operand::of(node, span), sink);
    }

    fn misplace(&mut self, node: &impl Ranged, message: &'static str) {
        self.misplaced.get_or_insert((span(node), message));
    }
}

/// Everything in a [`Program`] but its source.
pub(super) fn resolve(
    source: &str,
    body: &[Stmt],
    tools: &[&str],
    history: Option<&History>,
) -> Result<Program, CodeError> {
    if history.is_some_and(|history| history.is_incomplete) {
        let message = "an earlier call of this session had too many bindings to follow";
        return Err(CodeError::new("LimitExceeded", message));
    }
    let mut walker = Walker::new(tools, history, false);
    walker.solve(body);
    if let Some((span, message)) = walker.misplaced {
        return Err(syntax_error(source, span.start, message));
    }
    let facts::Report { facts, is_complete, .. } = walker.report();
    if walker.star_imports > MAX_STAR_IMPORTS {
        let message = format!("the code has over {MAX_STAR_IMPORTS} star imports");
        return Err(CodeError::new("LimitExceeded", message));
    }
    if !is_complete {
        return Err(CodeError::new("LimitExceeded", "the code has too many bindings to follow"));
    }
    Ok(Program {
        last_expression: body.last().and_then(Stmt::as_expr_stmt).map(span),
        assigns_result: walker.assigns_result,
        needs_event_loop: history.is_some_and(|history| history.needs_event_loop)
            || source.contains("asyncio")
            || facts.iter().any(may_bring_event_loop),
        tools_named: walker.tools_named,
        facts,
        ..Program::default()
    })
}

fn may_bring_event_loop(fact: &Fact) -> bool {
    let name = fact.name.as_str();
    match fact.kind {
        "import" => name == "importlib" || name == "asyncio" || !library::is_standard(name),
        _ => {
            name.starts_with("asyncio")
                || matches!(name, "builtins.__import__" | "builtins.eval" | "builtins.exec")
        }
    }
}
