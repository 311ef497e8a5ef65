//! The variables of one scope, and which binding each holds at each point of its code.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::graph::{Graph, NodeId};
use crate::analysis::budget::slot;
use crate::analysis::fact::Span;

/// The depth of the outermost scope.
pub(super) const MODULE: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ScopeKind {
    Module,
    Class,
    Function {
        is_async: bool,
    },
    /// A list, set or dict comprehension, which runs at once.
    Comprehension,
    /// A generator expression or an annotation, which may run at any later time.
    Lazy,
}

impl ScopeKind {
    pub(super) fn is_deferred(self) -> bool {
        matches!(self, Self::Function { .. } | Self::Lazy)
    }
}

/// Whose variable a name is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Home {
    /// Only read so far.
    Free,
    Local,
    Global,
    Nonlocal,
}

/// Counts the bindings of a scope.
type Time = u32;
pub(super) type VariableId = usize;

pub(super) struct Variable<'a> {
    pub name: Cow<'a, str>,
    pub home: Home,
    /// What it holds before the scope binds it.
    pub entry: NodeId,
    current: (NodeId, Time),
    pub bindings: Vec<(Time, NodeId)>,
    /// Bindings that `del` made: they hold whatever the name falls back on.
    pub deletions: Vec<NodeId>,
    /// Bindings made by other scopes, which may take effect at any time; `None` is a `del`.
    pub foreign: Vec<Option<NodeId>>,
    /// Reads that may happen at any time from the given one on.
    pub late_reads: Vec<(Time, NodeId)>,
    /// Where it is first bound.
    pub span: Span,
}

/// The cost of a variable, and of each binding of it, beside their nodes and its name.
pub(super) const VARIABLE_BYTES: usize = slot::<Variable>() + slot::<(Cow<str>, VariableId)>();
pub(super) const BINDING_BYTES: usize = 96;

/// A point to come back to.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    undo: usize,
    time: Time,
}

/// The variables that one branch bound, and what each held at its end.
pub(super) type Changes = Vec<(VariableId, NodeId)>;

struct Loop {
    start: Mark,
    /// For each variable that the loop reads before binding it: what it holds on any round.
    heads: FxHashMap<VariableId, NodeId>,
}

pub(super) struct Scope<'a> {
    pub kind: ScopeKind,
    /// It, or a scope around it, may run at any later time.
    pub is_deferred: bool,
    pub variables: Vec<Variable<'a>>,
    ids: FxHashMap<Cow<'a, str>, VariableId>,
    /// The variable of each binding so far; its length is the time.
    bound: Vec<VariableId>,
    undo: Vec<(VariableId, (NodeId, Time))>,
    loops: Vec<Loop>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(kind: ScopeKind, is_deferred: bool) -> Self {
        let ids = FxHashMap::default();
        Self {
            kind,
            is_deferred,
            variables: vec![],
            ids,
            bound: vec![],
            undo: vec![],
            loops: vec![],
        }
    }

    pub(super) fn find(&self, name: &str) -> Option<VariableId> {
        self.ids.get(name).copied()
    }

    pub(super) fn add(&mut self, name: Cow<'a, str>, entry: NodeId) -> VariableId {
        self.ids.insert(name.clone(), self.variables.len());
        self.variables.push(Variable {
            name,
            home: Home::Free,
            entry,
            current: (entry, 0),
            bindings: Vec::new(),
            deletions: Vec::new(),
            foreign: Vec::new(),
            late_reads: Vec::new(),
            span: Span::default(),
        });
        self.variables.len() - 1
    }

    pub(super) fn in_loop(&self) -> bool {
        !self.loops.is_empty()
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { undo: self.undo.len(), time: self.bound.len() as Time }
    }

    /// What the variable holds here.
    pub(super) fn read(&mut self, id: VariableId, graph: &mut Graph) -> NodeId {
        let (node, since) = self.variables[id].current;
        // A loop entered since it was bound may bind it further down, for the next round.
        let Some(around) = self.loops.iter_mut().find(|around| around.start.time >= since) else {
            return node;
        };
        *around.heads.entry(id).or_insert_with(|| {
            let head = graph.node();
            graph.copy(node, head);
            head
        })
    }

    /// Makes `reader` hold what the variable holds here or at any later time.
    pub(super) fn read_late(&mut self, id: VariableId, reader: NodeId, graph: &mut Graph) {
        let from = self.loops.first().map_or(self.mark(), |outermost| outermost.start);
        graph.copy(self.variables[id].current.0, reader);
        self.variables[id].late_reads.push((from.time, reader));
    }

    pub(super) fn bind(&mut self, id: VariableId, node: NodeId) {
        self.bound.push(id);
        self.variables[id].bindings.push((self.bound.len() as Time, node));
        self.set(id, node);
    }

    pub(super) fn set(&mut self, id: VariableId, node: NodeId) {
        let current = (node, self.bound.len() as Time);
        self.undo.push((id, std::mem::replace(&mut self.variables[id].current, current)));
    }

    /// What has been bound since `mark`.
    fn changes(&self, mark: Mark) -> Changes {
        let ids = distinct(self.undo[mark.undo..].iter().map(|(id, _)| *id));
        ids.into_iter().map(|id| (id, self.variables[id].current.0)).collect()
    }

    /// Goes back to `mark`, and returns what was bound since.
    pub(super) fn rewind(&mut self, mark: Mark) -> Changes {
        let changes = self.changes(mark);
        for (id, earlier) in self.undo.drain(mark.undo..).rev() {
            self.variables[id].current = earlier;
        }
        changes
    }

    /// Continues after exactly one of `branches`, each of which has been rewound.
    pub(super) fn join(&mut self, branches: Vec<Changes>, graph: &mut Graph) {
        let count = branches.len();
        let mut changes: Changes = branches.into_iter().flatten().collect();
        changes.sort_by_key(|(id, _)| *id);
        for same in changes.chunk_by(|a, b| a.0 == b.0) {
            if graph.is_exhausted() {
                return;
            }
            let (id, joined) = (same[0].0, graph.node());
            same.iter().for_each(|(_, node)| graph.copy(*node, joined));
            if same.len() < count {
                let unchanged = self.read(id, graph);
                graph.copy(unchanged, joined);
            }
            self.set(id, joined);
        }
    }

    /// Continues as if the code since `mark` had been left at any point.
    pub(super) fn widen(&mut self, mark: Mark, graph: &mut Graph) {
        self.rewind(mark);
        if graph.is_exhausted() {
            return;
        }
        for id in distinct(self.bound[mark.time as usize..].iter().copied()) {
            if graph.is_exhausted() {
                return;
            }
            let (before, any) = (self.read(id, graph), graph.node());
            graph.copy(before, any);
            self.variables[id].copy_bindings(mark.time, any, graph);
            self.set(id, any);
        }
    }

    /// Prepares for a `finally` block after the code since `mark`. Pass the result to `resume`.
    pub(super) fn interrupt(&mut self, mark: Mark, graph: &mut Graph) -> (Mark, Changes) {
        let finished = self.changes(mark);
        self.widen(mark, graph);
        (self.mark(), finished)
    }

    /// Continues after a `finally` block, which only code that ran to its end gets past.
    pub(super) fn resume(&mut self, (block, finished): (Mark, Changes)) {
        for (id, node) in finished {
            if self.variables[id].bindings.last().is_some_and(|(time, _)| *time <= block.time) {
                self.set(id, node);
            }
        }
    }

    pub(super) fn enter_loop(&mut self) {
        self.loops.push(Loop { start: self.mark(), heads: FxHashMap::default() });
    }

    pub(super) fn leave_loop(&mut self, graph: &mut Graph) {
        let Some(Loop { start, heads }) = self.loops.pop() else { return };
        for (id, head) in heads {
            self.variables[id].copy_bindings(start.time, head, graph);
        }
        self.widen(start, graph);
    }
}

impl Variable<'_> {
    pub(super) fn current(&self) -> NodeId {
        self.current.0
    }

    fn copy_bindings(&self, after: Time, to: NodeId, graph: &mut Graph) {
        for (_, node) in self.bindings.iter().rev().take_while(|(time, _)| *time > after) {
            graph.copy(*node, to);
        }
    }

    /// Once every binding is known: lets each late read see those that follow it, and every read
    /// see `foreign`.
    pub(super) fn settle(&mut self, foreign: Option<NodeId>, graph: &mut Graph) {
        if let Some(foreign) = foreign {
            graph.copy(foreign, self.entry);
            self.bindings.iter().for_each(|(_, node)| graph.copy(foreign, *node));
        }
        // Walking backwards, each read shares the union that the reads after it have built.
        let mut bindings = self.bindings.iter().rev().peekable();
        let mut later = None;
        self.late_reads.sort_by_key(|(from, _)| *from);
        for (from, reader) in self.late_reads.iter().rev() {
            while let Some((_, node)) = bindings.next_if(|(time, _)| time > from) {
                later = Some(later.map_or(*node, |later| graph.union(later, *node)));
            }
            later.inspect(|later| graph.copy(*later, *reader));
        }
    }
}

fn distinct(ids: impl Iterator<Item = VariableId>) -> Vec<VariableId> {
    let mut ids: Vec<_> = ids.collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}
