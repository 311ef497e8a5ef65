//! The state of one walk over the tree. The other files give it a method for each part of Python.

use ruff_python_ast::Expr;
use ruff_text_size::Ranged;
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Exports, Graph, NodeId, UNKNOWN};
use super::history::History;
use super::scope::{Scope, ScopeKind, VariableId};
use super::sink::{Borrower, Sink};
use crate::analysis::budget::{Budget, argument_bytes, slot};
use crate::analysis::fact::{Fact, Span, span};

/// In longer code, binding all the names of a star import is a small part of the work.
const SEARCHED_BYTES: usize = 16 << 10;

pub(super) struct Call {
    pub callee: NodeId,
    /// The index of the call's own entry among the walker's uses.
    pub used: usize,
    /// The indexes of the arguments' uses, where there is anything to report.
    pub passed: Vec<Option<usize>>,
    pub result: NodeId,
    /// The index of the use that subscripts the result on the spot.
    pub item: Option<usize>,
    pub span: Span,
}

/// An evaluated expression that has yet to be put to use.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub node: NodeId,
    pub span: Span,
    /// The index of its last step among the walker's attributes, if it is an attribute.
    pub attribute: Option<usize>,
}

impl Operand {
    pub(super) fn of(node: NodeId, span: Span) -> Self {
        Self { node, span, attribute: None }
    }
}

#[derive(Clone)]
pub(super) struct Use {
    pub operand: Operand,
    pub sink: Sink,
    /// It is in code that a later call of the session may run.
    pub is_deferred: bool,
}

/// One attribute step.
pub(super) struct Attribute<'a> {
    pub owner: NodeId,
    pub node: NodeId,
    pub name: std::borrow::Cow<'a, str>,
    pub span: Span,
}

/// Where a node's unknown object comes from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// A string, or a display of a tuple, list, set or dict.
    Literal(&'a Expr),
    /// A loop over a node, or over what its named method returns.
    Item(NodeId, &'a str),
    /// Unpacking a node: the item at this position.
    Unpacked(NodeId, usize),
    Elsewhere,
}

/// A call of `getattr` whose name is one of some literals.
pub(super) struct Drawn<'a> {
    /// The index of the call among the walker's uses.
    pub used: usize,
    pub names: Vec<&'a str>,
    /// The nodes through which the lists of those names could be changed.
    pub holders: Vec<NodeId>,
}

/// What one module is resolved in the light of.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub tools: &'a [&'a str],
    pub history: Option<&'a History>,
    pub exports: &'a Exports,
    /// What its relative imports start from.
    pub package: &'a str,
    pub allowance: usize,
}

pub(super) struct Walker<'a> {
    pub package: &'a str,
    /// The modules that it imports, or may be importing, and that could be further helpers.
    pub wanted: Vec<String>,
    /// Where it first imports a helper.
    pub helper_import: Option<Span>,
    pub tools: &'a [&'a str],
    pub history: Option<&'a History>,
    /// Whether to also work out what the functions would do with globals that are bound later.
    pub summarises: bool,
    pub graph: Graph<'a>,
    pub scopes: Vec<Scope<'a>>,
    pub uses: Vec<Use>,
    pub attributes: Vec<Attribute<'a>>,
    pub calls: Vec<Call>,
    pub imports: Vec<Fact>,
    /// `None` unless the code spells `getattr`.
    pub sources: Option<FxHashMap<NodeId, Source<'a>>>,
    pub drawn: Vec<Drawn<'a>>,
    /// Each `vars(object)`: the index of the call among the uses, and the object.
    pub namespaces: Vec<(usize, NodeId)>,
    /// Whether calling one of the code's classes may return an object of another.
    pub defines_new: bool,
    /// The innermost class's name, without leading underscores.
    pub class: &'a str,
    /// How many compound statements are open.
    pub blocks: u32,
    /// Late reads of globals by functions that nothing can have called yet.
    pub postponed: Option<Vec<(VariableId, NodeId)>>,
    /// Modules that were star-imported and whose names are unknown.
    pub open_stars: Vec<NodeId>,
    pub star_imports: usize,
    /// Present if the code may have a star import, and no global matters but those that it spells.
    pub words: Option<FxHashSet<&'a str>>,
    /// Where the code first gives a class a method that an operator would call.
    pub defines_operator: Option<Span>,
    pub tools_named: Vec<String>,
    pub assigns_result: bool,
    pub returns: bool,
    /// A statement that CPython's compiler refuses where it stands.
    pub misplaced: Option<(Span, &'static str)>,
}

impl<'a> Walker<'a> {
    pub(super) fn new(source: &'a str, setting: Setting<'a>, summarises: bool) -> Self {
        let Setting { tools, history, exports, package, allowance } = setting;
        // Other calls of a session may use any global, and Python normalises names beyond ASCII.
        let is_all_spelt = history.is_none() && source.len() <= SEARCHED_BYTES && source.is_ascii();
        let words = || source.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').collect();
        Self {
            package,
            wanted: Vec::new(),
            helper_import: None,
            tools,
            history,
            summarises,
            graph: Graph::new(Budget::new(allowance), exports),
            scopes: vec![Scope::new(ScopeKind::Module, false)],
            uses: Vec::new(),
            attributes: Vec::new(),
            calls: Vec::new(),
            imports: Vec::new(),
            sources: source.contains("getattr").then(FxHashMap::default),
            drawn: Vec::new(),
            namespaces: Vec::new(),
            defines_new: source.contains("__new__"),
            class: "",
            blocks: 0,
            postponed: None,
            open_stars: Vec::new(),
            star_imports: 0,
            words: (is_all_spelt && source.contains("import *")).then(words),
            defines_operator: None,
            tools_named: Vec::new(),
            assigns_result: false,
            returns: false,
            misplaced: None,
        }
    }

    pub(super) fn is_deferred(&self) -> bool {
        self.scopes.last().is_some_and(|scope| scope.is_deferred)
    }

    /// Whether this call or an earlier one gives a class a method that an operator would call.
    pub(super) fn has_operators(&self) -> bool {
        self.defines_operator.is_some()
            || self.history.is_some_and(|history| history.replaced.contains(&Borrower::Operator))
    }

    /// The call that was walked last, if `node` is its result.
    pub(super) fn call_with_result(&self, node: NodeId) -> Option<usize> {
        self.calls.last().filter(|call| call.result == node).map(|_| self.calls.len() - 1)
    }

    pub(super) fn put(&mut self, operand: Operand, sink: Sink) {
        if operand.node != UNKNOWN || operand.attribute.is_some() {
            self.graph.spend(slot::<Use>() + argument_bytes(&sink.arguments));
            self.uses.push(Use { operand, sink, is_deferred: self.is_deferred() });
        }
    }

    pub(super) fn record(&mut self, node: NodeId, span: Span, sink: Sink) {
        self.put(Operand::of(node, span), sink);
    }

    pub(super) fn misplace(&mut self, node: &impl Ranged, message: &'static str) {
        self.misplaced.get_or_insert((span(node), message));
    }
}
