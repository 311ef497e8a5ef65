//! Proves that the name given to `getattr` is drawn from literals, as in
//! `[getattr(row, name) for name in ("a", "b")]`.
//!
//! The graph is searched backwards from the name. Every way must end at a literal, and no list on
//! the way may be open to change. Only code that spells `getattr` pays for any of this.

use ruff_python_ast::{self as ast, Expr};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Flow, NodeId, UNKNOWN};
use super::scope::{MODULE, ScopeKind};
use super::sink::{Borrower, Sink};
use super::walker::{Attribute, Drawn, Source, Use, Walker};
use crate::analysis::budget::{argument_bytes, slot};
use crate::analysis::fact::Usage;
use crate::analysis::syntax::literal;

/// The most names that one call may be given.
const MAX_NAMES: usize = 256;
/// The most loops and unpackings between a literal and the call.
const MAX_STEPS: usize = 4;
/// Methods that show what a collection holds, and do not change it.
const READING_METHODS: [&str; 6] = ["count", "get", "index", "items", "keys", "values"];

/// A literal, or an entry of one as `items()` gives it.
#[derive(Clone, Copy)]
enum Shape<'a> {
    Written(&'a Expr),
    Pair(&'a Expr, &'a Expr),
    /// Nothing can be proved of it.
    Other,
}

/// The graph's edges by their ends. `None` for an edge that does more than pass a value on.
#[derive(Default)]
pub(super) struct Ways {
    into: FxHashMap<NodeId, Vec<Option<NodeId>>>,
    out_of: FxHashMap<NodeId, Vec<Option<NodeId>>>,
    globals: FxHashSet<NodeId>,
}

impl<'a> Walker<'a> {
    /// The node of an unknown object that comes from `source`.
    pub(super) fn sourced(&mut self, source: Source<'a>) -> NodeId {
        let Some(sources) = &mut self.sources else { return UNKNOWN };
        let node = self.graph.node();
        self.graph.spend(2 * slot::<(NodeId, Source)>());
        self.graph.copy(UNKNOWN, node);
        sources.insert(node, source);
        node
    }

    /// The node of a part of what `whole` holds.
    pub(super) fn part_of(
        &mut self,
        whole: NodeId,
        part: impl FnOnce(NodeId) -> Source<'a>,
    ) -> NodeId {
        if whole == UNKNOWN { UNKNOWN } else { self.sourced(part(whole)) }
    }

    /// Evaluates what a loop goes through, and returns the node of its items.
    pub(super) fn iterate(&mut self, iterable: &'a Expr) -> NodeId {
        let operand = self.evaluate(iterable);
        self.put(operand, Sink::READ);
        let call = iterable.as_call_expr().filter(|it| it.arguments.is_empty());
        let method = call.and_then(|it| it.func.as_attribute_expr());
        match (method, self.attributes.last()) {
            (Some(method), Some(taken)) if !self.graph.is_exhausted() => {
                self.part_of(taken.owner, |owner| Source::Item(owner, method.attr.as_str()))
            }
            _ => self.part_of(operand.node, |whole| Source::Item(whole, "")),
        }
    }

    /// A class's body reads its names from a mapping that a metaclass may have made.
    pub(super) fn as_loaded(&mut self, node: NodeId) -> NodeId {
        if self.sources.is_none() || self.scope().kind != ScopeKind::Class {
            return node;
        }
        let loaded = self.graph.node();
        self.graph.copy(node, loaded);
        self.sources.get_or_insert_default().insert(loaded, Source::Elsewhere);
        loaded
    }

    pub(super) fn ways(&self) -> Ways {
        let mut ways = Ways::default();
        for (from, flow) in self.graph.edges() {
            if !self.graph.spend(2 * slot::<(NodeId, Vec<NodeId>)>() + 64) {
                break;
            }
            let (to, passes, only_reads) = match flow {
                Flow::Copy(to) | Flow::Alias(to, ..) => (*to, true, false),
                Flow::Member(to, name) => (*to, false, READING_METHODS.contains(&&**name)),
                Flow::Callee(_, result) => (*result, false, false),
            };
            ways.into.entry(to).or_default().push(passes.then_some(from));
            if !only_reads {
                ways.out_of.entry(from).or_default().push(passes.then_some(to));
            }
        }
        for variable in &self.scopes[MODULE].variables {
            let own = variable.bindings.iter().map(|(_, node)| *node);
            ways.globals.extend(own.chain(variable.foreign.iter().flatten().copied()));
        }
        ways
    }

    /// The names that the second argument of a call may be, if they are all literals.
    pub(super) fn draw(&self, call: usize, ways: &Ways) -> Option<Drawn<'a>> {
        let used = self.calls[call].used;
        let name = self.uses[self.calls[call].passed.get(1).copied()??].operand.node;
        let mut drawn = Drawn { used, names: Vec::new(), holders: Vec::new() };
        // A session's later calls may change a global before this code runs.
        let fears_globals = self.history.is_some() && self.uses[used].is_deferred;
        let search = Search { walker: self, ways, fears_globals };
        for shape in search.shapes(name, MAX_STEPS, &mut drawn.holders)? {
            let Shape::Written(Expr::StringLiteral(name)) = shape else { return None };
            drawn.names.push(name.value.to_str());
        }
        drawn.names.sort_unstable();
        drawn.names.dedup();
        (!drawn.names.is_empty()).then_some(drawn)
    }

    /// Once every use is known: turns each call whose lists stay as they were written into one call
    /// for each name. Returns whether there was any.
    pub(super) fn spell_out_names(&mut self) -> bool {
        if self.drawn.is_empty() {
            return false;
        }
        let has_operators = self.has_operators();
        let may_change = |used: &&Use| {
            let is_operand = used.sink.borrower == Some(Borrower::Operator);
            used.sink.usage != Usage::Read || (is_operand && has_operators)
        };
        // An operator of the code's own can get a dict out of a view of it.
        let opens = |it: &&Attribute| has_operators || !READING_METHODS.contains(&&*it.name);
        let changed = self.uses.iter().filter(may_change).map(|it| it.operand.node);
        let opened = self.attributes.iter().filter(opens).map(|it| it.owner);
        let changed: FxHashSet<_> = changed.chain(opened).collect();
        for Drawn { used, names, holders } in std::mem::take(&mut self.drawn) {
            if holders.iter().any(|node| changed.contains(node)) {
                continue;
            }
            for (position, name) in names.into_iter().enumerate() {
                if position > 0 {
                    let again = self.uses[used].clone();
                    if !self
                        .graph
                        .spend(size_of_val(&again) * 2 + argument_bytes(&again.sink.arguments))
                    {
                        return false;
                    }
                    self.uses.push(again);
                }
                self.uses[used].sink.arguments[1].literal = Some(literal::quote(name));
            }
        }
        true
    }
}

struct Search<'w, 'a> {
    walker: &'w Walker<'a>,
    ways: &'w Ways,
    fears_globals: bool,
}

impl<'a> Search<'_, 'a> {
    /// Every node that `edges` lead to from `start`, going on from those that `passes` accepts.
    /// `None` if a way leads out of sight.
    fn reach(
        &self,
        start: NodeId,
        edges: &FxHashMap<NodeId, Vec<Option<NodeId>>>,
        passes: impl Fn(NodeId) -> bool,
    ) -> Option<FxHashSet<NodeId>> {
        let (mut seen, mut queue) = (FxHashSet::default(), vec![start]);
        while let Some(node) = queue.pop() {
            let is_feared = self.fears_globals && self.ways.globals.contains(&node);
            if is_feared || !self.walker.graph.spend(2 * slot::<NodeId>()) {
                return None;
            }
            if seen.insert(node) && passes(node) {
                let next = edges.get(&node).map_or(&[][..], Vec::as_slice);
                self.walker.graph.spend(next.len());
                for next in next {
                    queue.push((*next)?);
                }
            }
        }
        Some(seen)
    }

    /// All that `node` may be. Adds to `holders` the nodes that hold a list among it.
    fn shapes(
        &self,
        node: NodeId,
        steps: usize,
        holders: &mut Vec<NodeId>,
    ) -> Option<Vec<Shape<'a>>> {
        let (graph, sources) = (&self.walker.graph, self.walker.sources.as_ref()?);
        let mut all = Vec::new();
        for node in self.reach(node, &self.ways.into, |node| !sources.contains_key(&node))? {
            let (whole, method, position) = match sources.get(&node).copied() {
                None if node != UNKNOWN && graph.values(node).known.is_empty() => continue,
                None | Some(Source::Elsewhere) => return None,
                Some(Source::Literal(written)) => {
                    if can_change(written) {
                        holders.extend(self.reach(node, &self.ways.out_of, |_| true)?);
                    }
                    all.push(Shape::Written(written));
                    continue;
                }
                Some(Source::Item(whole, method)) => (whole, method, None),
                Some(Source::Unpacked(whole, position)) => (whole, "", Some(position)),
            };
            for shape in self.shapes(whole, steps.checked_sub(1)?, holders)? {
                let items = items(shape, method).filter(|it| graph.spend(size_of_val(&it[..])))?;
                match position {
                    None => all.extend(items),
                    // A set has no order, and a dict's keys may repeat.
                    _ if matches!(shape, Shape::Written(Expr::Set(_) | Expr::Dict(_))) => {
                        return None;
                    }
                    Some(position) => all.push(*items.get(position)?),
                }
            }
        }
        (all.len() <= MAX_NAMES).then_some(all)
    }
}

fn can_change(literal: &Expr) -> bool {
    matches!(literal, Expr::List(_) | Expr::Set(_) | Expr::Dict(_))
}

/// What a loop over `shape`, or over the result of its `method`, goes through.
fn items<'a>(shape: Shape<'a>, method: &str) -> Option<Vec<Shape<'a>>> {
    // A list within another could be changed through any loop over the outer one.
    let inner = |it: &'a Expr| if can_change(it) { Shape::Other } else { Shape::Written(it) };
    let entry = |it: &'a ast::DictItem| match (it.key.as_ref()?, method) {
        (key, "" | "keys") => Some(inner(key)),
        (_, "values") => Some(inner(&it.value)),
        (key, "items") => Some(Shape::Pair(key, &it.value)),
        _ => None,
    };
    let item = |it: &'a Expr| (!it.is_starred_expr()).then(|| inner(it));
    match (shape, method) {
        (Shape::Pair(key, value), "") => Some(vec![inner(key), inner(value)]),
        (Shape::Written(Expr::Dict(it)), _) if it.len() <= MAX_NAMES => {
            it.iter().map(entry).collect()
        }
        (
            Shape::Written(
                Expr::Tuple(ast::ExprTuple { elts, .. })
                | Expr::List(ast::ExprList { elts, .. })
                | Expr::Set(ast::ExprSet { elts, .. }),
            ),
            "",
        ) if elts.len() <= MAX_NAMES => elts.iter().map(item).collect(),
        _ => None,
    }
}
