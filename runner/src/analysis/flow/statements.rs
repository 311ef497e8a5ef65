//! Statements: bindings and the flow of control.

use ruff_python_ast::{self as ast, Expr, Stmt};

use super::graph::{NodeId, UNKNOWN};
use super::scope::{Changes, Home, MODULE, ScopeKind};
use super::sink::Sink;
use super::walker::{Operand, Walker};
use crate::analysis::fact::{Detail, Usage, span};

impl<'a> Walker<'a> {
    pub(super) fn module(&mut self, body: &'a [Stmt]) {
        for statement in body {
            if is_inert(statement) {
                self.postponed.get_or_insert_default();
            } else {
                self.release_postponed();
            }
            self.statement(statement);
        }
        self.release_postponed();
    }

    pub(super) fn block(&mut self, body: &'a [Stmt]) {
        self.blocks += 1;
        body.iter().for_each(|statement| self.statement(statement));
        self.blocks -= 1;
    }

    /// Walks one of several alternatives, and adds it to `branches` if control can pass its end.
    pub(super) fn branch(
        &mut self,
        branches: &mut Vec<Changes>,
        body: &'a [Stmt],
        walk: impl FnOnce(&mut Self),
    ) {
        let mark = self.scope().mark();
        self.blocks += 1;
        walk(self);
        self.blocks -= 1;
        let changes = self.scope().rewind(mark);
        let leaves = |last: &Stmt| {
            matches!(last, Stmt::Return(_) | Stmt::Raise(_) | Stmt::Break(_) | Stmt::Continue(_))
        };
        if !body.last().is_some_and(leaves) {
            branches.push(changes);
        }
    }

    pub(super) fn join(&mut self, branches: Vec<Changes>) {
        let depth = self.depth();
        self.scopes[depth].join(branches, &mut self.graph);
    }

    /// Walks code that may be skipped, or left at any point.
    pub(super) fn perhaps<T>(&mut self, walk: impl FnOnce(&mut Self) -> T) -> T {
        let (depth, mark) = (self.depth(), self.scope().mark());
        self.blocks += 1;
        let result = walk(self);
        self.blocks -= 1;
        self.scopes[depth].widen(mark, &mut self.graph);
        result
    }

    fn repeat(&mut self, orelse: &'a [Stmt], walk: impl FnOnce(&mut Self)) {
        let depth = self.depth();
        self.scope().enter_loop();
        self.blocks += 1;
        walk(self);
        self.blocks -= 1;
        self.scopes[depth].leave_loop(&mut self.graph);
        self.perhaps(|this| this.block(orelse));
    }

    fn statement(&mut self, statement: &'a Stmt) {
        match statement {
            _ if self.graph.is_exhausted() => {}
            Stmt::Expr(it) => self.read(&it.value),
            Stmt::Assign(it) => self.assignment(&it.targets, &it.value),
            Stmt::AnnAssign(it) => self.annotated_assignment(it),
            Stmt::AugAssign(it) => self.augmented_assignment(it),
            Stmt::Delete(it) => it.targets.iter().for_each(|target| self.delete(target)),
            Stmt::TypeAlias(it) => {
                self.type_parameters(it.type_params.as_deref());
                self.annotation(Some(&it.value));
                self.assign_unknown(&it.name);
            }
            Stmt::FunctionDef(it) => self.function(it),
            Stmt::ClassDef(it) => self.class(it),
            Stmt::Return(it) if self.depth() == MODULE => {
                self.returns = true;
                it.value.iter().for_each(|value| self.read(value));
            }
            Stmt::Return(it) => {
                if !matches!(self.scope().kind, ScopeKind::Function { .. }) {
                    self.misplace(it, "'return' outside function");
                }
                it.value.iter().for_each(|value| self.escape(value, Detail::Return));
            }
            Stmt::If(it) => self.conditional(it),
            Stmt::For(it) => {
                let items = self.iterate(&it.iter);
                self.repeat(&it.orelse, |this| {
                    this.assign(&it.target, Operand::of(items, span(&*it.target)));
                    this.block(&it.body);
                });
            }
            Stmt::While(it) => self.repeat(&it.orelse, |this| {
                this.read(&it.test);
                this.block(&it.body);
            }),
            Stmt::With(it) => self.with(&it.items, &it.body),
            Stmt::Try(it) => self.attempt(it),
            Stmt::Match(it) => self.match_statement(it),
            Stmt::Raise(it) => it.exc.iter().chain(&it.cause).for_each(|expr| self.read(expr)),
            Stmt::Assert(it) => self.perhaps(|this| {
                this.read(&it.test);
                it.msg.iter().for_each(|message| this.escape(message, Detail::Argument));
            }),
            Stmt::Import(it) => it.names.iter().for_each(|alias| self.import(alias)),
            Stmt::ImportFrom(it) => self.import_from(it),
            Stmt::Global(it) => it.names.iter().for_each(|name| self.declare(name, Home::Global)),
            Stmt::Nonlocal(it) => {
                if self.depth() == MODULE {
                    self.misplace(it, "nonlocal declaration not allowed at module level");
                }
                it.names.iter().for_each(|name| self.declare(name, Home::Nonlocal));
            }
            Stmt::Break(it) if !self.scope().in_loop() => self.misplace(it, "'break' outside loop"),
            Stmt::Continue(it) if !self.scope().in_loop() => {
                self.misplace(it, "'continue' not properly in loop");
            }
            Stmt::Break(_) | Stmt::Continue(_) | Stmt::Pass(_) | Stmt::IpyEscapeCommand(_) => {}
        }
    }

    fn conditional(&mut self, it: &'a ast::StmtIf) {
        let mut branches = Vec::new();
        self.read(&it.test);
        self.branch(&mut branches, &it.body, |this| this.block(&it.body));
        for clause in &it.elif_else_clauses {
            let tested = self.scope().mark();
            clause.test.iter().for_each(|test| self.read(test));
            // What the test binds holds for certain in this clause, and perhaps in the others.
            let bound = self.scope().rewind(tested);
            self.branch(&mut branches, &clause.body, |this| {
                bound.iter().for_each(|(id, node)| this.scope().set(*id, *node));
                this.block(&clause.body);
            });
            self.join(vec![bound, Changes::new()]);
        }
        if it.elif_else_clauses.last().is_none_or(|clause| clause.test.is_some()) {
            branches.push(Changes::new());
        }
        self.join(branches);
    }

    fn with(&mut self, items: &'a [ast::WithItem], body: &'a [Stmt]) {
        // A context manager may swallow an exception, and so cut the block short. A file does not.
        let is_file = |item: &ast::WithItem| {
            let callee = item.context_expr.as_call_expr().and_then(|call| call.func.as_name_expr());
            callee.is_some_and(|name| name.id == "open")
        };
        let enter = |this: &mut Self, item: &'a ast::WithItem| {
            this.read(&item.context_expr);
            item.optional_vars.iter().for_each(|target| this.assign_unknown(target));
        };
        let walk = |this: &mut Self| {
            items.iter().for_each(|item| enter(this, item));
            this.block(body);
        };
        if items.iter().all(is_file) && !self.is_rebound("open") {
            walk(self)
        } else {
            self.perhaps(walk)
        }
    }

    fn attempt(&mut self, it: &'a ast::StmtTry) {
        let (depth, start) = (self.depth(), self.scope().mark());
        let mut branches = Vec::new();
        let last = if it.orelse.is_empty() { &it.body } else { &it.orelse };
        self.branch(&mut branches, last, |this| {
            this.block(&it.body);
            this.block(&it.orelse);
        });
        self.scopes[depth].widen(start, &mut self.graph);
        for ast::ExceptHandler::ExceptHandler(handler) in &it.handlers {
            let walk = |this: &mut Self| {
                this.perhaps(|this| handler.type_.iter().for_each(|class| this.read(class)));
                handler.name.iter().for_each(|name| this.bind_unknown(name));
                this.block(&handler.body);
                handler.name.iter().for_each(|name| this.unbind(name, span(name)));
            };
            // Any number of `except*` clauses may run, and a walrus in one is seen by the next.
            if it.is_star {
                self.perhaps(walk);
                branches.push(Changes::new());
            } else {
                let before = self.scope().mark();
                self.branch(&mut branches, &handler.body, walk);
                if handler.type_.as_deref().is_some_and(binds_a_name) {
                    self.scopes[depth].widen(before, &mut self.graph);
                }
            }
        }
        self.join(branches);
        if !it.finalbody.is_empty() {
            let interrupted = self.scopes[depth].interrupt(start, &mut self.graph);
            self.block(&it.finalbody);
            self.scope().resume(interrupted);
        }
    }

    fn annotated_assignment(&mut self, it: &'a ast::StmtAnnAssign) {
        match (&it.value, &*it.target) {
            (Some(value), target) => self.assignment(std::slice::from_ref(target), value),
            (None, Expr::Name(name)) if it.simple => self.declare(&name.id, Home::Local),
            (None, Expr::Name(_)) => {}
            (None, target) => self.read(target),
        }
        self.annotation(Some(&it.annotation));
    }

    fn augmented_assignment(&mut self, it: &'a ast::StmtAugAssign) {
        let target = match &*it.target {
            Expr::Subscript(item) => {
                self.subscript(item, Usage::Write);
                Operand::of(UNKNOWN, span(item))
            }
            target => self.evaluate(target),
        };
        self.put(target, Sink::new(Usage::Write, Some(Detail::InPlace)));
        let value = self.evaluate(&it.value);
        self.put(value, Sink::OPERAND);
        match &*it.target {
            Expr::Name(name) => {
                let node = self.graph.union(target.node, UNKNOWN);
                self.bind(&name.id, node, target.span);
            }
            _ => self.put(target, Sink::new(Usage::Write, None)),
        }
    }

    fn function(&mut self, it: &'a ast::StmtFunctionDef) {
        self.decorators(&it.decorator_list);
        self.type_parameters(it.type_params.as_deref());
        it.parameters.iter().for_each(|parameter| self.annotation(parameter.annotation()));
        self.annotation(it.returns.as_deref());
        // Unless a decorator or a default calls it, the body cannot run before the name is bound.
        let defaults = self.defaults(Some(&it.parameters));
        let is_plain = it.decorator_list.is_empty();
        if is_plain {
            self.bind_unknown(&it.name);
        }
        self.callable(Some(&it.parameters), defaults, it.is_async, |this| this.block(&it.body));
        if !is_plain {
            self.bind_unknown(&it.name);
        }
    }

    pub(super) fn defaults(&mut self, parameters: Option<&'a ast::Parameters>) -> Vec<NodeId> {
        let default = |parameter: ast::AnyParameterRef<'a>| {
            let Some(default) = parameter.default() else { return UNKNOWN };
            let default = self.evaluate(default);
            self.put(default, Sink::ALIAS);
            self.graph.union(default.node, UNKNOWN)
        };
        parameters.into_iter().flatten().map(default).collect()
    }

    pub(super) fn callable(
        &mut self,
        parameters: Option<&'a ast::Parameters>,
        values: Vec<NodeId>,
        is_async: bool,
        body: impl FnOnce(&mut Self),
    ) {
        self.within(ScopeKind::Function { is_async }, |this| {
            for (parameter, value) in parameters.into_iter().flatten().zip(values) {
                this.bind(parameter.name(), value, span(parameter.name()));
            }
            body(this);
        });
    }

    fn class(&mut self, it: &'a ast::StmtClassDef) {
        self.decorators(&it.decorator_list);
        self.type_parameters(it.type_params.as_deref());
        it.bases().iter().for_each(|base| self.escape(base, Detail::Base));
        it.keywords().iter().for_each(|keyword| self.escape(&keyword.value, Detail::Argument));
        let outer = std::mem::replace(&mut self.class, it.name.trim_start_matches('_'));
        self.within(ScopeKind::Class, |this| this.block(&it.body));
        self.class = outer;
        let class = self.own_class(it);
        self.bind(&it.name, class, span(&it.name));
    }

    fn decorators(&mut self, decorators: &'a [ast::Decorator]) {
        for decorator in decorators {
            let callee = self.evaluate(&decorator.expression);
            let arguments = vec![Default::default()];
            self.call_with_unknown(callee, Sink { arguments, ..Sink::new(Usage::Call, None) });
        }
    }

    fn type_parameters(&mut self, parameters: Option<&'a ast::TypeParams>) {
        for parameter in parameters.into_iter().flat_map(|all| &all.type_params) {
            self.annotation(parameter.as_type_var().and_then(|it| it.bound.as_deref()));
            self.annotation(parameter.default());
        }
    }

    /// Depending on the version, it is evaluated now or on demand; either way its value is kept.
    fn annotation(&mut self, annotation: Option<&'a Expr>) {
        if let Some(annotation) = annotation {
            let postponed = self.postponed.take();
            self.within(ScopeKind::Lazy, |this| this.escape(annotation, Detail::Annotation));
            self.postponed = postponed;
        }
    }
}

fn binds_a_name(expr: &Expr) -> bool {
    ast::helpers::any_over_expr(expr, Expr::is_named_expr)
}

/// Whether a top-level statement can neither fail nor run any of the program's functions.
fn is_inert(statement: &Stmt) -> bool {
    let is_plain_type = |annotation: &Expr| {
        let types = ["bool", "bytes", "dict", "float", "int", "list", "set", "str", "tuple"];
        annotation.is_literal_expr()
            || annotation.as_name_expr().is_some_and(|name| types.contains(&name.id.as_str()))
    };
    match statement {
        Stmt::Pass(_) => true,
        Stmt::Expr(it) => it.value.is_literal_expr(),
        Stmt::Assign(it) => is_constant(&it.value) && it.targets.iter().all(Expr::is_name_expr),
        Stmt::FunctionDef(it) => {
            it.decorator_list.is_empty()
                && it.type_params.is_none()
                && it.returns.as_deref().is_none_or(is_plain_type)
                && it.parameters.iter().all(|parameter| {
                    parameter.default().is_none_or(is_constant)
                        && parameter.annotation().is_none_or(is_plain_type)
                })
        }
        Stmt::ClassDef(it) => {
            it.decorator_list.is_empty()
                && it.type_params.is_none()
                && it.arguments.is_none()
                && it.body.iter().all(is_inert)
        }
        _ => false,
    }
}

fn is_constant(expr: &Expr) -> bool {
    match expr {
        Expr::List(ast::ExprList { elts, .. }) | Expr::Tuple(ast::ExprTuple { elts, .. }) => {
            elts.iter().all(is_constant)
        }
        Expr::Dict(dict) => dict.items.iter().all(|item| {
            item.key.as_ref().is_some_and(Expr::is_literal_expr) && is_constant(&item.value)
        }),
        _ => expr.is_literal_expr(),
    }
}
