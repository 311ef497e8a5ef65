//! Targets of assignments, and the patterns of `match`.

use ruff_python_ast::{self as ast, Expr, Pattern};

use super::graph::UNKNOWN;
use super::scope::Changes;
use super::sink::Sink;
use super::walker::{Operand, Source, Walker};
use crate::analysis::fact::{Detail, Span, Usage, span};
use crate::analysis::syntax::literal;

/// A value on its way to a target. A tuple that is unpacked on the spot hides nothing.
enum Unpacked {
    One(Operand),
    Items(Vec<Unpacked>),
}

/// The items of a tuple or list display, if their positions are certain.
fn items(expr: &Expr) -> Option<&[Expr]> {
    let items = match expr {
        Expr::Tuple(tuple) => &tuple.elts,
        Expr::List(list) => &list.elts,
        _ => return None,
    };
    (!items.iter().any(Expr::is_starred_expr)).then_some(items)
}

impl<'a> Walker<'a> {
    pub(super) fn assignment(&mut self, targets: &'a [Expr], value: &'a Expr) {
        if let [target] = targets {
            let unpacked = self.unpack(target, value);
            self.assign_unpacked(target, unpacked);
        } else {
            let operand = self.evaluate(value);
            targets.iter().for_each(|target| self.assign(target, operand));
        }
        let is_positions = |name: &ast::ExprName| name.id == "__match_args__";
        if targets.iter().filter_map(Expr::as_name_expr).any(is_positions) {
            self.match_arguments(value);
        }
    }

    /// A class pattern reads the attributes that the class lists in `__match_args__`.
    fn match_arguments(&mut self, value: &'a Expr) {
        let name = |item: &'a Expr| Some(item.as_string_literal_expr()?.value.to_str());
        let names = items(value).and_then(|all| all.iter().map(name).collect::<Option<Vec<_>>>());
        for name in names.unwrap_or(vec!["__match_args__"]) {
            let sink =
                if name == "__match_args__" { Sink::new(Usage::Write, None) } else { Sink::READ };
            let attribute = self.attribute(UNKNOWN, name.into(), span(value));
            self.put(attribute, sink);
        }
    }

    fn unpack(&mut self, target: &Expr, value: &'a Expr) -> Unpacked {
        match (items(target), items(value)) {
            (Some(targets), Some(values)) if targets.len() == values.len() => Unpacked::Items(
                targets
                    .iter()
                    .zip(values)
                    .map(|(target, value)| self.unpack(target, value))
                    .collect(),
            ),
            _ => Unpacked::One(self.evaluate(value)),
        }
    }

    fn assign_unpacked(&mut self, target: &'a Expr, unpacked: Unpacked) {
        match unpacked {
            Unpacked::One(operand) => self.assign(target, operand),
            Unpacked::Items(values) => {
                for (target, value) in items(target).unwrap_or_default().iter().zip(values) {
                    self.assign_unpacked(target, value);
                }
            }
        }
    }

    pub(super) fn assign_unknown(&mut self, target: &'a Expr) {
        self.assign(target, Operand::of(UNKNOWN, span(target)));
    }

    pub(super) fn assign(&mut self, target: &'a Expr, value: Operand) {
        match target {
            Expr::Name(name) => {
                self.put(value, Sink::ALIAS);
                self.bind(&name.id, value.node, span(name));
            }
            Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
                self.put(value, Sink::READ);
                let whole = if items(target).is_some() { value.node } else { UNKNOWN };
                for (position, item) in elts.iter().enumerate() {
                    let part = self.part_of(whole, |whole| Source::Unpacked(whole, position));
                    self.assign(item, Operand::of(part, span(item)));
                }
            }
            Expr::Starred(rest) => self.assign_unknown(&rest.value),
            Expr::Subscript(item) => {
                self.put(value, Sink::escape(Detail::Container));
                self.subscript(item, Usage::Write);
            }
            _ => {
                self.put(value, Sink::escape(Detail::Attribute));
                if let Expr::Attribute(attribute) = target {
                    self.note_definition(&attribute.attr, span(target));
                }
                let place = self.evaluate(target);
                self.put(place, Sink::new(Usage::Write, None));
            }
        }
    }

    pub(super) fn delete(&mut self, target: &'a Expr) {
        match target {
            Expr::Name(name) => self.unbind(&name.id, span(name)),
            Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
                elts.iter().for_each(|item| self.delete(item));
            }
            Expr::Subscript(item) => self.subscript(item, Usage::Delete),
            _ => {
                let place = self.evaluate(target);
                self.put(place, Sink::new(Usage::Delete, None));
            }
        }
    }

    pub(super) fn match_statement(&mut self, it: &'a ast::StmtMatch) {
        let subject = self.evaluate(&it.subject);
        self.put(subject, Sink::ALIAS);
        let subject = Operand::of(subject.node, subject.span);
        let mut branches = Vec::new();
        for case in &it.cases {
            // A case that fails may still have bound its names.
            let tried = self.scope().mark();
            self.blocks += 1;
            self.pattern(&case.pattern, subject);
            case.guard.iter().for_each(|guard| self.read(guard));
            self.blocks -= 1;
            let bound = self.scope().rewind(tried);
            let depth = self.depth();
            self.scopes[depth].widen(tried, &mut self.graph);
            self.branch(&mut branches, &case.body, |this| {
                bound.iter().for_each(|(id, node)| this.scope().set(*id, *node));
                this.block(&case.body);
            });
        }
        if !it
            .cases
            .last()
            .is_some_and(|last| last.guard.is_none() && last.pattern.is_irrefutable())
        {
            branches.push(Changes::new());
        }
        self.join(branches);
    }

    fn pattern(&mut self, pattern: &'a Pattern, subject: Operand) {
        let unknown = Operand::of(UNKNOWN, span(pattern));
        match pattern {
            Pattern::MatchSingleton(_) => {}
            Pattern::MatchValue(it) => {
                let value = self.evaluate(&it.value);
                self.put(value, Sink::OPERAND);
                self.put(subject, Sink::OPERAND);
            }
            Pattern::MatchSequence(it) => {
                self.put(subject, Sink::READ);
                it.patterns.iter().for_each(|item| self.pattern(item, unknown));
            }
            Pattern::MatchMapping(it) => {
                for (key, item) in it.keys.iter().zip(&it.patterns) {
                    self.escape(key, Detail::Argument);
                    self.put(subject, Sink::item(Usage::Read, literal::json(key)));
                    self.pattern(item, unknown);
                }
                if let Some(rest) = &it.rest {
                    self.put(subject, Sink::READ);
                    self.bind_unknown(rest);
                }
            }
            Pattern::MatchClass(it) => {
                self.read(&it.cls);
                self.put(subject, Sink::OPERAND);
                for item in &it.arguments.patterns {
                    // The class decides which attribute this is, or that it is the subject itself.
                    self.put(subject, Sink::escape(Detail::Pattern));
                    self.pattern(item, unknown);
                }
                for keyword in &it.arguments.keywords {
                    let name = keyword.attr.as_str().into();
                    let attribute = self.attribute(subject.node, name, span(&keyword.attr));
                    self.put(attribute, Sink::ALIAS);
                    self.pattern(&keyword.pattern, Operand::of(attribute.node, attribute.span));
                }
            }
            Pattern::MatchStar(it) => it.name.iter().for_each(|name| self.bind_unknown(name)),
            Pattern::MatchAs(it) => {
                it.pattern.iter().for_each(|inner| self.pattern(inner, subject));
                it.name.iter().for_each(|name| self.bind(name, subject.node, span(name)));
            }
            Pattern::MatchOr(it) => {
                let mut branches = Vec::new();
                for choice in &it.patterns {
                    self.branch(&mut branches, &[], |this| this.pattern(choice, subject));
                }
                self.join(branches);
            }
        }
    }

    /// Notes a name that may become a method through which an operator hands over its operand.
    pub(super) fn note_definition(&mut self, name: &str, span: Span) {
        const METHODS: &str = "eq ne lt le gt ge contains instancecheck subclasscheck add sub \
            mul matmul truediv floordiv mod pow lshift rshift and xor or";
        let Some(method) = name.strip_prefix("__").and_then(|name| name.strip_suffix("__")) else {
            return;
        };
        let plain = method.strip_prefix(['r', 'i']);
        if METHODS.split(' ').any(|known| known == method || Some(known) == plain) {
            self.defines_operator.get_or_insert(span);
        }
    }
}
