//! A graph along which named things flow, solved as it is built.
//!
//! Each node stands for a value in the program and holds the few named things it may be. A node
//! holds a bounded number, and each crosses each edge once, so the work is linear in the edges.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::analysis::budget::{Budget, slot, text_bytes};
use crate::analysis::fact::Span;
use crate::analysis::library;

/// A node gives up on following any more targets than this, and reports them as escapes.
const MAX_TARGETS: usize = 16;
/// The same for a longer dotted name.
pub(super) const MAX_NAME_BYTES: usize = 512;
/// About how much of an alias chain is kept; its oldest links go first.
const MAX_VIA_BYTES: usize = 160;

/// What sort of thing a [`Target`] is, and so what its text means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(in crate::analysis) enum Origin {
    /// A module, or something reached from one: the qualified name.
    Name,
    /// A tool's function: the tool's name, or nothing for `call_tool`.
    Tool,
    /// A format string: the attributes that its fields read, with spaces between.
    Template,
    /// The result of `attrgetter`: the dotted attribute that it reads.
    Getter,
    /// The class of an unknown object.
    Class,
    /// A class that the code defines, with no base or decorator: `__main__` and its name.
    OwnClass,
    /// What calling a class returned: the class's qualified name.
    Instance,
    /// Whatever a later call of the session binds to a global: its name and any attribute steps.
    Late,
    /// A helper module: the name that it is imported under.
    Helper,
}

/// For each helper module, what its globals may hold.
pub(super) type Exports = FxHashMap<String, FxHashMap<String, Values>>;

impl Origin {
    /// Whether it is an unknown object to every rule but those about members of classes.
    pub(super) fn is_object(self) -> bool {
        matches!(self, Self::OwnClass | Self::Instance)
    }
}

/// Something that the analysis follows.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(in crate::analysis) struct Target {
    pub origin: Origin,
    pub text: Arc<str>,
}

/// A target, and how it came to be in a node.
#[derive(Clone, Debug)]
pub(in crate::analysis) struct Value {
    pub target: Target,
    /// Aliases, oldest first, with spaces between.
    pub via: Option<Arc<str>>,
    /// Where it was last named.
    pub span: Span,
}

impl Value {
    pub(super) fn new(origin: Origin, text: &str, span: Span) -> Self {
        Self { target: Target { origin, text: text.into() }, via: None, span }
    }

    /// What a copy costs whose texts are its own.
    pub(super) fn bytes(&self) -> usize {
        slot::<Self>() + text_bytes(&self.target.text) + self.via.as_deref().map_or(0, text_bytes)
    }

    fn renamed(&self, text: &str) -> Self {
        Self { target: Target { origin: self.target.origin, text: text.into() }, ..self.clone() }
    }

    fn aliased(&self, alias: &str, span: Span) -> Self {
        let alias = &alias[..alias.floor_char_boundary(MAX_VIA_BYTES)];
        let via = match self.via.as_deref() {
            // No fact shows the way of these.
            _ if self.target.origin == Origin::Late || self.target.origin.is_object() => None,
            None if self.target.text.rsplit('.').next() == Some(alias) => None,
            None => Some(alias.into()),
            Some(mut older) => {
                while older.len() > MAX_VIA_BYTES {
                    older = older.split_once(' ').map_or("", |(_, rest)| rest);
                }
                Some([older, " ", alias].concat().trim_start().into())
            }
        };
        Self { target: self.target.clone(), via, span }
    }
}

/// Everything that one value of the program may be.
#[derive(Clone, Debug, Default)]
pub(in crate::analysis) struct Values {
    pub known: Vec<Value>,
    /// It may also be an object of unknown origin.
    pub unknown: bool,
}

impl Values {
    pub(super) fn holds(&self, target: &Target) -> bool {
        self.known.iter().any(|value| value.target == *target)
    }

    /// Late targets and objects have room of their own, so that they never crowd out names.
    fn is_full_for(&self, target: &Target) -> bool {
        let room = |origin: Origin| (origin == Origin::Late, origin.is_object());
        let same = self.known.iter().filter(|it| room(it.target.origin) == room(target.origin));
        same.count() == MAX_TARGETS
    }

    /// The targets that are there now, as opposed to those that a later call may bring.
    pub(super) fn present(&self) -> impl Iterator<Item = &Target> {
        self.known.iter().map(|value| &value.target).filter(|target| target.origin != Origin::Late)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct NodeId(u32);

/// The node of every value about which nothing is known. Nothing flows into it.
pub(super) const UNKNOWN: NodeId = NodeId(0);

/// What happens to a value as it crosses an edge.
pub(super) enum Flow<'a> {
    Copy(NodeId),
    Alias(NodeId, Cow<'a, str>, Span),
    Member(NodeId, Cow<'a, str>),
    /// The value is called: the call's index, and the node of its result.
    Callee(usize, NodeId),
}

struct Edge<'a> {
    flow: Flow<'a>,
    next: Option<u32>,
}

#[derive(Default)]
struct Node {
    values: Values,
    edges: Option<u32>,
}

pub(super) struct Graph<'a> {
    nodes: Vec<Node>,
    edges: Vec<Edge<'a>>,
    /// Values on their way to a node; `None` is an unknown object.
    arriving: Vec<(NodeId, Option<Value>)>,
    pub budget: Budget,
    /// Calls, each with a target that it has been found to call.
    pub called: Vec<(usize, Target)>,
    /// Values that could be followed no further.
    pub lost: Vec<Value>,
    pub exports: &'a Exports,
}

impl<'a> Graph<'a> {
    pub(super) fn new(budget: Budget, exports: &'a Exports) -> Self {
        let mut nodes = Vec::with_capacity(32);
        nodes.push(Node { values: Values { known: Vec::new(), unknown: true }, edges: None });
        let edges = Vec::with_capacity(16);
        Self {
            nodes,
            edges,
            arriving: Vec::new(),
            budget,
            called: Vec::new(),
            lost: Vec::new(),
            exports,
        }
    }

    pub(super) fn node(&mut self) -> NodeId {
        self.spend(slot::<Node>());
        self.nodes.push(Node::default());
        NodeId(self.nodes.len() as u32 - 1)
    }

    pub(super) fn node_of(&mut self, value: Value) -> NodeId {
        let node = self.node();
        self.spend(value.bytes());
        self.nodes[node.0 as usize].values.known = vec![value];
        node
    }

    pub(super) fn union(&mut self, first: NodeId, second: NodeId) -> NodeId {
        if first == second {
            return first;
        }
        let node = self.node();
        self.copy(first, node);
        self.copy(second, node);
        node
    }

    /// The node for an attribute of `owner`.
    pub(super) fn member(&mut self, owner: NodeId, name: Cow<'a, str>) -> NodeId {
        if owner == UNKNOWN && name != "__class__" {
            return UNKNOWN;
        }
        let node = self.node();
        self.connect(owner, Flow::Member(node, name));
        node
    }

    pub(super) fn values(&self, node: NodeId) -> &Values {
        &self.nodes[node.0 as usize].values
    }

    /// Each edge, with the node that it leaves.
    pub(super) fn edges(&self) -> impl Iterator<Item = (NodeId, &Flow<'a>)> {
        self.nodes.iter().zip(0..).flat_map(move |(node, id)| {
            let edges =
                std::iter::successors(node.edges, move |edge| self.edges[*edge as usize].next);
            edges.map(move |edge| (NodeId(id), &self.edges[edge as usize].flow))
        })
    }

    /// Once true, the graph is incomplete and the code must be refused.
    pub(super) fn is_exhausted(&self) -> bool {
        self.budget.is_spent()
    }

    /// Pays for work, and returns whether it may go on.
    pub(super) fn spend(&self, bytes: usize) -> bool {
        self.budget.spend(bytes)
    }

    pub(super) fn add(&mut self, node: NodeId, value: Value) {
        if !self.spend(value.bytes()) {
            return;
        }
        self.arriving.push((node, Some(value)));
        self.settle();
    }

    pub(super) fn add_all(&mut self, node: NodeId, values: &Values, span: Span) {
        if !self.spend(values.known.len() * slot::<Value>()) {
            return;
        }
        let known = values.known.iter().map(|value| (node, Some(Value { span, ..value.clone() })));
        self.arriving.extend(known);
        self.settle();
        if values.unknown {
            self.copy(UNKNOWN, node);
        }
    }

    pub(super) fn copy(&mut self, from: NodeId, to: NodeId) {
        self.connect(from, Flow::Copy(to));
    }

    pub(super) fn connect(&mut self, from: NodeId, flow: Flow<'a>) {
        let owned = match &flow {
            Flow::Member(_, Cow::Owned(name)) => text_bytes(name),
            _ => 0,
        };
        if !self.spend(slot::<Edge>() + owned) {
            return;
        }
        let edge = self.edges.len();
        let next = self.nodes[from.0 as usize].edges.replace(edge as u32);
        self.edges.push(Edge { flow, next });
        if self.values(from).unknown {
            self.cross(edge, None);
        }
        for index in 0..self.values(from).known.len() {
            let value = self.values(from).known[index].clone();
            self.cross(edge, Some(&value));
        }
        self.settle();
    }

    fn settle(&mut self) {
        while let Some((node, value)) = self.arriving.pop() {
            let Node { values, edges } = &mut self.nodes[node.0 as usize];
            match &value {
                None if values.unknown => continue,
                None => values.unknown = true,
                Some(value) if values.holds(&value.target) => continue,
                Some(value) if values.is_full_for(&value.target) => {
                    self.lost.push(value.clone());
                    self.arriving.push((node, None));
                    continue;
                }
                Some(value) if values.known.is_empty() => values.known = vec![value.clone()],
                Some(value) => values.known.push(value.clone()),
            }
            let mut next = *edges;
            while let Some(edge) = next.filter(|_| !self.is_exhausted()) {
                self.cross(edge as usize, value.as_ref());
                next = self.edges[edge as usize].next;
            }
        }
    }

    fn cross(&mut self, edge: usize, value: Option<&Value>) {
        let (arriving, waiting) = (self.arriving.len(), self.called.len() + self.lost.len());
        self.carry(edge, value);
        let made =
            self.arriving[arriving..].iter().map(|(_, it)| it.as_ref().map_or(16, Value::bytes));
        let waiting = self.called.len() + self.lost.len() - waiting;
        self.spend(made.sum::<usize>() + waiting * slot::<Value>());
    }

    fn carry(&mut self, edge: usize, value: Option<&Value>) {
        let arriving = &mut self.arriving;
        let is_member = matches!(self.edges[edge].flow, Flow::Member(..));
        let value = value.filter(|value| !(is_member && value.target.origin.is_object()));
        match (&self.edges[edge].flow, value) {
            (Flow::Copy(to), _) => arriving.push((*to, value.cloned())),
            (Flow::Alias(to, alias, span), _) => {
                arriving.push((*to, value.map(|value| value.aliased(alias, *span))));
            }
            (Flow::Callee(_, result), None) => arriving.push((*result, None)),
            (Flow::Callee(call, _), Some(callee)) => {
                self.called.push((*call, callee.target.clone()))
            }
            (Flow::Member(to, name), None) => {
                arriving.push((*to, None));
                if name == "__class__" {
                    arriving.push((*to, Some(Value::new(Origin::Class, "", Span::default()))));
                }
            }
            (Flow::Member(to, name), Some(owner)) => {
                let text = &*owner.target.text;
                let fits = text.len() + name.len() < MAX_NAME_BYTES;
                match owner.target.origin {
                    _ if name == "__call__" => arriving.push((*to, Some(owner.clone()))),
                    Origin::Name if fits => library::member(text, name, |found| {
                        arriving.push((*to, Some(owner.renamed(found))));
                    }),
                    Origin::Late if fits => {
                        arriving.push((*to, Some(owner.renamed(&[text, ".", name].concat()))));
                    }
                    Origin::Helper if !opens_namespace(name) => {
                        let inner = [text, ".", name].concat();
                        let module =
                            self.exports.contains_key(&inner).then(|| owner.renamed(&inner));
                        let held = self.exports.get(text).and_then(|globals| globals.get(&**name));
                        let held = held.into_iter().flat_map(|values| &values.known);
                        let held =
                            held.map(|it| Value { target: it.target.clone(), ..owner.clone() });
                        arriving
                            .extend(held.chain(module).map(Some).chain([None]).map(|it| (*to, it)));
                    }
                    Origin::Class | Origin::Getter => arriving.push((*to, None)),
                    Origin::Tool if matches!(&**name, "__name__" | "__doc__") => {
                        arriving.push((*to, None));
                    }
                    _ => {
                        self.lost.push(owner.clone());
                        arriving.push((*to, None));
                    }
                }
            }
        }
    }
}

/// Whether this attribute of a module may lead to all its globals.
fn opens_namespace(name: &str) -> bool {
    name.starts_with("__")
        && !["__all__", "__doc__", "__file__", "__name__", "__version__"].contains(&name)
}
