//! Python's rules for which scope a name belongs to.
//!
//! A scope's names are linked to outer ones when it closes: only then is it known which are local.

use std::borrow::Cow;

use super::graph::{Flow, NodeId, Origin, UNKNOWN, Value};
use super::scope::{
    BINDING_BYTES, Home, MODULE, Scope, ScopeKind, VARIABLE_BYTES, Variable, VariableId,
};
use super::sink::Sink;
use super::walker::Walker;
use crate::analysis::budget::text_bytes;
use crate::analysis::fact::{Detail, Span, span};
use crate::analysis::library;

impl<'a> Walker<'a> {
    pub(super) fn scope(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("the module's scope is never closed")
    }

    pub(super) fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    /// Inside a class, `__name` is spelt `_Class__name`.
    fn mangle(&self, name: &'a str) -> Cow<'a, str> {
        if self.class.is_empty() || !name.starts_with("__") || name.ends_with("__") {
            return name.into();
        }
        // Two long class names may come out alike, but a name's cost stays bounded.
        format!("_{}{name}", &self.class[..self.class.floor_char_boundary(256)]).into()
    }

    pub(super) fn variable(&mut self, depth: usize, name: Cow<'a, str>) -> VariableId {
        if let Some(id) = self.scopes[depth].find(&name) {
            return id;
        }
        let copies = if let Cow::Owned(name) = &name { 2 * text_bytes(name) } else { 0 };
        let entry = self.graph.node();
        if self.graph.spend(VARIABLE_BYTES + copies) && depth == MODULE {
            self.initialise_global(&name, entry);
        }
        self.scopes[depth].add(name, entry)
    }

    fn initialise_global(&mut self, name: &str, entry: NodeId) {
        for module in &self.open_stars {
            let member = self.graph.member(*module, name.to_owned().into());
            self.graph.copy(member, entry);
        }
        let span = Span::default();
        if let Some(values) = self.history.and_then(|history| history.globals.get(name)) {
            return self.graph.add_all(entry, values, span);
        }
        for module in self.history.iter().flat_map(|history| &history.open_stars) {
            if self.graph.is_exhausted() {
                return;
            }
            library::member(module, name, |found| {
                self.graph.add(entry, Value::new(Origin::Name, found, span));
            });
        }
        match name {
            "call_tool" => self.graph.add(entry, Value::new(Origin::Tool, "", span)),
            "asyncio" => self.graph.add(entry, Value::new(Origin::Name, name, span)),
            _ if self.tools.contains(&name) => {
                self.tools_named.push(name.to_owned());
                self.graph.add(entry, Value::new(Origin::Tool, name, span));
            }
            _ => self.add_builtin(name, entry),
        }
    }

    pub(super) fn add_builtin(&mut self, name: &str, node: NodeId) {
        if library::is_builtin(name) {
            let path = ["builtins.", name].concat();
            self.graph.add(node, Value::new(Origin::Name, &path, Span::default()));
        } else {
            self.graph.copy(UNKNOWN, node);
        }
    }

    pub(super) fn load(&mut self, name: &'a str) -> NodeId {
        let depth = self.depth();
        let id = self.variable(depth, self.mangle(name));
        let node = self.scopes[depth].read(id, &mut self.graph);
        self.as_loaded(node)
    }

    /// Whether code here, or an earlier call, has bound `name` so far.
    pub(super) fn is_rebound(&self, name: &str) -> bool {
        let binds = |scope: &Scope| {
            let variable = scope.find(name).map(|id| &scope.variables[id]);
            variable.is_some_and(|it| it.home != Home::Free || !it.foreign.is_empty())
        };
        self.scopes.iter().any(binds) || self.history.is_some_and(|h| h.globals.contains_key(name))
    }

    pub(super) fn declare(&mut self, name: &'a str, home: Home) {
        if !self.graph.is_exhausted() {
            self.declare_in(self.depth(), name, home);
        }
    }

    fn declare_in(&mut self, depth: usize, name: &'a str, home: Home) -> VariableId {
        let id = self.variable(depth, self.mangle(name));
        let variable = &mut self.scopes[depth].variables[id];
        if variable.home == Home::Free {
            variable.home = if depth == MODULE { Home::Local } else { home };
        }
        id
    }

    /// Declares `name` in the scope at `depth`, and makes the node of a binding of it.
    fn binding(&mut self, depth: usize, name: &'a str, span: Span) -> (VariableId, NodeId) {
        let id = self.declare_in(depth, name, Home::Local);
        let variable = &mut self.scopes[depth].variables[id];
        if variable.span == Span::default() {
            variable.span = span;
        }
        self.graph.spend(BINDING_BYTES);
        (id, self.graph.node())
    }

    pub(super) fn bind(&mut self, name: &'a str, value: NodeId, span: Span) {
        if self.graph.is_exhausted() {
            return;
        }
        let (id, node) = self.binding(self.depth(), name, span);
        self.graph.connect(value, Flow::Alias(node, name.into(), span));
        self.note_definition(name, span);
        self.assigns_result |=
            name == "result" && self.blocks == 0 && self.depth() == MODULE && !self.returns;
        let scope = self.scope();
        if scope.variables[id].home != Home::Local {
            return scope.variables[id].foreign.push(Some(node));
        }
        scope.bind(id, node);
        if scope.kind == ScopeKind::Class {
            self.record(value, span, Sink::escape(Detail::Attribute));
        }
    }

    /// `name := value`, which binds outside any comprehension, whenever that runs.
    pub(super) fn bind_named(&mut self, name: &'a str, value: NodeId, span: Span) {
        let is_owner = |s: &Scope| !matches!(s.kind, ScopeKind::Comprehension | ScopeKind::Lazy);
        let owner = self.scopes.iter().rposition(is_owner).unwrap_or(MODULE);
        if owner == self.depth() {
            return self.bind(name, value, span);
        }
        let (id, node) = self.binding(owner, name, span);
        self.graph.connect(value, Flow::Alias(node, name.into(), span));
        self.scopes[owner].variables[id].foreign.push(Some(node));
    }

    pub(super) fn unbind(&mut self, name: &'a str, span: Span) {
        if self.graph.is_exhausted() {
            return;
        }
        let (id, node) = self.binding(self.depth(), name, span);
        let scope = self.scope();
        if scope.variables[id].home == Home::Local {
            scope.variables[id].deletions.push(node);
            scope.bind(id, node);
        } else {
            scope.variables[id].foreign.push(None);
        }
    }

    /// Runs `walk` in a new scope.
    pub(super) fn within(&mut self, kind: ScopeKind, walk: impl FnOnce(&mut Self)) {
        self.scopes.push(Scope::new(kind, kind.is_deferred() || self.is_deferred()));
        walk(self);
        let variables = self.scopes.pop().map(|scope| scope.variables).unwrap_or_default();
        for variable in variables {
            if !self.graph.is_exhausted() {
                self.link(kind, variable);
            }
        }
    }

    /// Links a variable of a scope that has just closed to the scopes around it.
    fn link(&mut self, kind: ScopeKind, mut variable: Variable<'a>) {
        if variable.home == Home::Local {
            let foreign = variable.foreign.iter().flatten().copied();
            let foreign = foreign.reduce(|all, one| self.graph.union(all, one));
            variable.settle(foreign, &mut self.graph);
            if kind == ScopeKind::Class {
                // While a class's own name is unbound, it means the global.
                let id = self.variable(MODULE, variable.name);
                let is_deferred = self.is_deferred();
                for reader in variable.deletions.into_iter().chain([variable.entry]) {
                    self.read_outer(MODULE, id, reader, is_deferred);
                }
            }
            return;
        }
        let is_global = variable.home == Home::Global;
        let enclosing = self.scopes.iter().rposition(|scope| scope.kind != ScopeKind::Class);
        let depth = enclosing.filter(|_| !is_global).unwrap_or(MODULE);
        let id = self.variable(depth, variable.name);
        self.read_outer(depth, id, variable.entry, kind.is_deferred() || is_global);
        if !kind.is_deferred() {
            for (_, reader) in variable.late_reads {
                self.read_outer(depth, id, reader, true);
            }
        }
        let outer = &mut self.scopes[depth].variables[id];
        if outer.span == Span::default() {
            outer.span = variable.span;
        }
        outer.foreign.append(&mut variable.foreign);
    }

    fn read_outer(&mut self, depth: usize, id: VariableId, reader: NodeId, is_late: bool) {
        if !is_late {
            let now = self.scopes[depth].read(id, &mut self.graph);
            return self.graph.copy(now, reader);
        }
        if depth == MODULE && self.summarises {
            let name = &self.scopes[MODULE].variables[id].name;
            self.graph.add(reader, Value::new(Origin::Late, name, Span::default()));
        }
        match &mut self.postponed {
            Some(postponed) if depth == MODULE => postponed.push((id, reader)),
            _ => self.scopes[depth].read_late(id, reader, &mut self.graph),
        }
    }

    /// From here on, the functions defined so far may run.
    pub(super) fn release_postponed(&mut self) {
        for (id, reader) in self.postponed.take().unwrap_or_default() {
            self.scopes[MODULE].read_late(id, reader, &mut self.graph);
        }
    }

    /// Settles the globals. Returns, for each, the node of what other scopes may bind to it.
    pub(super) fn close_module(&mut self) -> Vec<Option<NodeId>> {
        let mut variables = std::mem::take(&mut self.scopes[MODULE].variables);
        let settle = |variable: &mut Variable| {
            for deletion in &variable.deletions {
                self.add_builtin(&variable.name, *deletion);
            }
            let earlier = self.history.and_then(|history| history.assigned.get(&*variable.name));
            let foreign = (earlier.is_some() || !variable.foreign.is_empty()).then(|| {
                let all = self.graph.node();
                earlier.inspect(|values| self.graph.add_all(all, values, variable.span));
                for binding in &variable.foreign {
                    match binding {
                        Some(node) => self.graph.copy(*node, all),
                        None => self.add_builtin(&variable.name, all),
                    }
                }
                all
            });
            variable.settle(foreign, &mut self.graph);
            foreign
        };
        let foreign = variables.iter_mut().map(settle).collect();
        self.scopes[MODULE].variables = variables;
        foreign
    }

    pub(super) fn bind_unknown(&mut self, name: &'a ruff_python_ast::Identifier) {
        self.bind(name, UNKNOWN, span(name));
    }
}
