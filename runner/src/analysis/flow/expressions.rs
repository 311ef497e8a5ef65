//! Expressions, in the order that Python evaluates them.

use std::borrow::Cow;

use ruff_python_ast::{self as ast, CmpOp, Expr};

use super::graph::{MAX_NAME_BYTES, NodeId, Origin, UNKNOWN, Value};
use super::scope::ScopeKind;
use super::sink::Sink;
use super::walker::{Attribute, Operand, Source, Walker};
use crate::analysis::budget::{slot, text_bytes};
use crate::analysis::fact::{Detail, Span, Usage, span};
use crate::analysis::syntax::literal::{self, Step};

impl<'a> Walker<'a> {
    pub(super) fn read(&mut self, expr: &'a Expr) {
        let operand = self.evaluate(expr);
        self.put(operand, Sink::READ);
    }

    pub(super) fn escape(&mut self, expr: &'a Expr, into: Detail) {
        let operand = self.evaluate(expr);
        self.put(operand, Sink::escape(into));
    }

    /// Evaluates an expression whose value becomes that of the expression around it.
    fn pass_on(&mut self, expr: &'a Expr) -> NodeId {
        let operand = self.evaluate(expr);
        self.put(operand, Sink::ALIAS);
        operand.node
    }

    /// The caller must put the result to a use, or its last attribute step goes unreported.
    pub(super) fn evaluate(&mut self, expr: &'a Expr) -> Operand {
        let node = match expr {
            _ if self.graph.is_exhausted() => UNKNOWN,
            Expr::Name(name) => self.load(&name.id),
            Expr::Attribute(it) => {
                let owner = self.evaluate(&it.value);
                return self.step(owner, it.attr.as_str().into(), span(it));
            }
            Expr::Call(call) => self.call(call),
            Expr::StringLiteral(string) => match self.string(string) {
                UNKNOWN => self.sourced(Source::Literal(expr)),
                template => template,
            },
            Expr::Tuple(_) | Expr::List(_) | Expr::Set(_) | Expr::Dict(_) => {
                self.evaluate_unknown(expr);
                self.sourced(Source::Literal(expr))
            }
            Expr::Named(it) => {
                let value = self.pass_on(&it.value);
                if let Expr::Name(name) = &*it.target {
                    self.bind_named(&name.id, value, span(name));
                }
                value
            }
            Expr::If(it) => {
                self.read(&it.test);
                let body = self.perhaps(|this| this.pass_on(&it.body));
                let orelse = self.perhaps(|this| this.pass_on(&it.orelse));
                self.graph.union(body, orelse)
            }
            Expr::BoolOp(it) => {
                let Some((first, rest)) = it.values.split_first() else { unreachable!() };
                let first = self.pass_on(first);
                self.perhaps(|this| {
                    rest.iter().fold(first, |any, value| {
                        let value = this.pass_on(value);
                        this.graph.union(any, value)
                    })
                })
            }
            _ => {
                self.evaluate_unknown(expr);
                UNKNOWN
            }
        };
        Operand::of(node, span(expr))
    }

    /// Evaluates an expression whose value is not followed.
    fn evaluate_unknown(&mut self, expr: &'a Expr) {
        match expr {
            Expr::Subscript(item) => self.subscript(item, Usage::Read),
            Expr::BinOp(it) => {
                self.operand(&it.left, &it.right);
                self.operand(&it.right, &it.left);
            }
            Expr::UnaryOp(it) => self.read(&it.operand),
            Expr::Compare(it) => self.compare(it),
            Expr::List(ast::ExprList { elts, .. })
            | Expr::Tuple(ast::ExprTuple { elts, .. })
            | Expr::Set(ast::ExprSet { elts, .. }) => {
                elts.iter().for_each(|item| self.escape(item, Detail::Container));
            }
            Expr::Dict(dict) => dict.items.iter().for_each(|item| match &item.key {
                Some(key) => {
                    [key, &item.value].into_iter().for_each(|e| self.escape(e, Detail::Container))
                }
                None => self.read(&item.value),
            }),
            Expr::Slice(it) => {
                let bounds = it.lower.iter().chain(&it.upper).chain(&it.step);
                bounds.for_each(|bound| self.escape(bound, Detail::Container));
            }
            Expr::Starred(it) => self.read(&it.value),
            Expr::ListComp(ast::ExprListComp { elt, generators, .. })
            | Expr::SetComp(ast::ExprSetComp { elt, generators, .. }) => {
                self.comprehension(ScopeKind::Comprehension, generators, None, elt);
            }
            Expr::DictComp(it) => {
                let key = it.key.as_deref();
                self.comprehension(ScopeKind::Comprehension, &it.generators, key, &it.value);
            }
            Expr::Generator(it) => {
                self.comprehension(ScopeKind::Lazy, &it.generators, None, &it.elt)
            }
            Expr::Lambda(it) => {
                let parameters = it.parameters.as_deref();
                let defaults = self.defaults(parameters);
                self.callable(parameters, defaults, false, |this| {
                    this.escape(&it.body, Detail::Return)
                });
            }
            Expr::Await(it) => {
                if self.scope().kind == (ScopeKind::Function { is_async: false }) {
                    self.misplace(it, "'await' outside async function");
                }
                self.read(&it.value);
            }
            Expr::Yield(_) | Expr::YieldFrom(_)
                if matches!(self.scope().kind, ScopeKind::Module | ScopeKind::Class) =>
            {
                self.misplace(expr, "'yield' outside function");
            }
            Expr::Yield(it) => it.value.iter().for_each(|value| self.escape(value, Detail::Return)),
            Expr::YieldFrom(it) => self.read(&it.value),
            Expr::FString(it) => it.value.elements().for_each(|part| self.interpolate(part, false)),
            Expr::TString(it) => it.value.elements().for_each(|part| self.interpolate(part, true)),
            Expr::BytesLiteral(_)
            | Expr::NumberLiteral(_)
            | Expr::BooleanLiteral(_)
            | Expr::NoneLiteral(_)
            | Expr::EllipsisLiteral(_)
            | Expr::IpyEscapeCommand(_) => {}
            Expr::Name(_)
            | Expr::Attribute(_)
            | Expr::Call(_)
            | Expr::StringLiteral(_)
            | Expr::Named(_)
            | Expr::If(_)
            | Expr::BoolOp(_) => self.read(expr),
        }
    }

    pub(super) fn attribute(&mut self, owner: NodeId, name: Cow<'a, str>, span: Span) -> Operand {
        self.graph.spend(slot::<Attribute>() + text_bytes(&name));
        let node = self.graph.member(owner, name.clone());
        self.attributes.push(Attribute { owner, node, name, span });
        Operand { node, span, attribute: Some(self.attributes.len() - 1) }
    }

    /// An attribute of `owner`. A known owner is reported only as a part of the longer name.
    pub(super) fn step(&mut self, owner: Operand, name: Cow<'a, str>, span: Span) -> Operand {
        self.put(Operand { node: UNKNOWN, ..owner }, Sink::READ);
        self.attribute(owner.node, name, span)
    }

    pub(super) fn subscript(&mut self, item: &'a ast::ExprSubscript, usage: Usage) {
        let owner = self.evaluate(&item.value);
        let call = self.call_with_result(owner.node);
        self.escape(&item.slice, Detail::Key);
        if let Some(call) = call {
            self.calls[call].item = Some(self.uses.len());
        }
        self.put(
            Operand { span: span(item), ..owner },
            Sink::item(usage, literal::json(&item.slice)),
        );
        // A namespace is a dict, so a special name as a key may well be that attribute.
        if let Expr::StringLiteral(key) = &*item.slice
            && key.value.to_str().starts_with("__")
        {
            let attribute = self.attribute(UNKNOWN, key.value.to_str().into(), span(item));
            self.put(attribute, Sink::new(usage, Some(Detail::Key)));
        }
    }

    /// One side of an operator, which a method of the `other` side may be given.
    fn operand(&mut self, expr: &'a Expr, other: &Expr) {
        let operand = self.evaluate(expr);
        self.put(operand, operand_sink(other));
    }

    fn compare(&mut self, it: &'a ast::ExprCompare) {
        let mut left = (&*it.left, self.evaluate(&it.left));
        for (index, (op, expr)) in it.ops.iter().zip(&it.comparators).enumerate() {
            let right = match index {
                0 => self.evaluate(expr),
                _ => self.perhaps(|this| this.evaluate(expr)),
            };
            let sinks = match op {
                CmpOp::Is | CmpOp::IsNot => [Sink::ALIAS, Sink::ALIAS],
                CmpOp::In | CmpOp::NotIn => {
                    // In `a in b == c`, `b` is compared as well.
                    let is_membership = index + 1 == it.ops.len();
                    if is_membership
                        && expr.as_call_expr().is_some_and(|it| it.arguments.is_empty())
                        && let Some(call) = self.call_with_result(right.node)
                    {
                        self.uses[self.calls[call].used].sink.detail = Some(Detail::Membership);
                    }
                    let item = Sink::item(Usage::Read, literal::json(left.0));
                    [Sink::OPERAND, Sink { is_membership, ..item }]
                }
                _ => [operand_sink(expr), operand_sink(left.0)],
            };
            [left.1, right].into_iter().zip(sinks).for_each(|(side, sink)| self.put(side, sink));
            left = (expr, right);
        }
    }

    fn comprehension(
        &mut self,
        kind: ScopeKind,
        generators: &'a [ast::Comprehension],
        key: Option<&'a Expr>,
        value: &'a Expr,
    ) {
        let mut items = generators.first().map_or(UNKNOWN, |first| self.iterate(&first.iter));
        self.within(kind, |this| {
            this.scope().enter_loop();
            for (index, generator) in generators.iter().enumerate() {
                if index > 0 {
                    items = this.iterate(&generator.iter);
                }
                this.assign(&generator.target, Operand::of(items, span(&generator.target)));
                generator.ifs.iter().for_each(|test| this.read(test));
            }
            key.into_iter().chain([value]).for_each(|item| this.escape(item, Detail::Container));
            let depth = this.depth();
            this.scopes[depth].leave_loop(&mut this.graph);
        });
    }

    /// A t-string keeps its values; an f-string only their text.
    fn interpolate(&mut self, part: &'a ast::InterpolatedStringElement, keeps_value: bool) {
        let Some(field) = part.as_interpolation() else { return };
        let value = self.evaluate(&field.expression);
        self.put(value, if keeps_value { Sink::escape(Detail::Container) } else { Sink::READ });
        for inner in field.format_spec.iter().flat_map(|spec| &spec.elements) {
            self.interpolate(inner, false);
        }
    }

    /// A string is followed only if, as a format, it would read attributes.
    fn string(&mut self, string: &'a ast::ExprStringLiteral) -> NodeId {
        let text = string.value.to_str();
        self.note_definition(text, span(string));
        if !text.contains('{') || !text.contains('.') {
            return UNKNOWN;
        }
        let steps = literal::format_steps(text);
        let is_name = |name: &&str| !name.is_empty() && !name.contains(' ');
        let name = |step| if let Step::Attribute(name) = step { Some(name) } else { None };
        let mut names: String =
            steps.filter_map(name).filter(is_name).flat_map(|it| [it, " "]).collect();
        if names.pop().is_none() {
            return UNKNOWN;
        }
        let node = self.graph.node_of(Value::new(Origin::Template, &names, span(string)));
        if names.len() >= MAX_NAME_BYTES {
            self.record(node, span(string), Sink::escape(Detail::Limit));
            return UNKNOWN;
        }
        self.graph.copy(UNKNOWN, node);
        node
    }
}

fn operand_sink(other: &Expr) -> Sink {
    let is_plain = other.is_literal_expr() || other.is_dict_expr() || other.is_f_string_expr();
    if is_plain { Sink::READ } else { Sink::OPERAND }
}
