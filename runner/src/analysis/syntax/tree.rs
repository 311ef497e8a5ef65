//! The syntax tree as a flat list, with the class and field names of Python's `ast` module.

use ruff_python_ast::{self as ast, Expr, Pattern, Stmt};
use ruff_text_size::{Ranged, TextRange};

use super::node::{Node, NodeKind as K};
use super::{literal, parse};
use crate::analysis::fact::span;

/// The tree of `source`, which is known to parse.
pub(in crate::analysis) fn flatten(source: &str) -> Vec<Node> {
    let flatten = |body: &[Stmt]| {
        let mut tree = Tree { source, nodes: Vec::new(), parent: None };
        let whole = TextRange::up_to((source.len() as u32).into());
        tree.node("", K::Module, &whole, None, |tree| tree.block("body", body));
        tree.nodes.shrink_to_fit();
        tree.nodes
    };
    parse::with_tree(source, flatten).unwrap_or_default()
}

type Field = &'static str;

struct Tree<'a> {
    source: &'a str,
    nodes: Vec<Node>,
    parent: Option<u32>,
}

/// Adds a node, then its children: each `field => method(value)` is one field of the node.
macro_rules! node {
    ($tree:ident, $field:expr, $kind:expr, $at:expr, $value:expr
        $(, $name:literal => $method:ident($children:expr))* $(,)?) => {
        $tree.node($field, $kind, $at, $value, |_tree| { $(_tree.$method($name, $children);)* })
    };
}

impl Tree<'_> {
    /// Adds a node and makes it the parent of those that follow.
    fn open(&mut self, field: Field, kind: K, at: &impl Ranged, value: Option<&str>) {
        let value = value.map(str::to_owned);
        self.nodes.push(Node { kind, parent: self.parent, field, value, span: span(at) });
        self.parent = Some(self.nodes.len() as u32 - 1);
    }

    fn node(
        &mut self,
        field: Field,
        kind: K,
        at: &impl Ranged,
        value: Option<&str>,
        children: impl FnOnce(&mut Self),
    ) {
        let parent = self.parent;
        self.open(field, kind, at, value);
        children(self);
        self.parent = parent;
    }

    fn block(&mut self, field: Field, body: &[Stmt]) {
        body.iter().for_each(|statement| self.statement(field, statement));
    }

    fn statement(&mut self, f: Field, at: &Stmt) {
        let pick = |second: bool, kinds: [K; 2]| kinds[usize::from(second)];
        match at {
            Stmt::FunctionDef(it) => node!(self, f,
                pick(it.is_async, [K::FunctionDef, K::AsyncFunctionDef]), at, Some(&it.name),
                "decorator_list" => all(it.decorator_list.iter().map(|it| &it.expression)),
                "type_params" => type_parameters(it.type_params.as_deref()),
                "args" => parameters(Some(&it.parameters)),
                "returns" => all(it.returns.as_deref()), "body" => block(&it.body)),
            Stmt::ClassDef(it) => node!(self, f, K::ClassDef, at, Some(&it.name),
                "decorator_list" => all(it.decorator_list.iter().map(|it| &it.expression)),
                "type_params" => type_parameters(it.type_params.as_deref()),
                "bases" => all(it.bases()), "keywords" => keywords(it.keywords()),
                "body" => block(&it.body)),
            Stmt::Return(it) => {
                node!(self, f, K::Return, at, None, "value" => all(it.value.as_deref()))
            }
            Stmt::Delete(it) => node!(self, f, K::Delete, at, None, "targets" => all(&it.targets)),
            Stmt::TypeAlias(it) => node!(self, f, K::TypeAlias, at, None, "name" => expr(&it.name),
                "type_params" => type_parameters(it.type_params.as_deref()),
                "value" => expr(&it.value)),
            Stmt::Assign(it) => node!(self, f, K::Assign, at, None,
                "targets" => all(&it.targets), "value" => expr(&it.value)),
            Stmt::AugAssign(it) => node!(self, f, K::AugAssign, at, Some(it.op.as_str()),
                "target" => expr(&it.target), "value" => expr(&it.value)),
            Stmt::AnnAssign(it) => {
                node!(self, f, K::AnnAssign, at, None, "target" => expr(&it.target),
                "annotation" => expr(&it.annotation), "value" => all(it.value.as_deref()))
            }
            Stmt::For(it) => node!(self, f, pick(it.is_async, [K::For, K::AsyncFor]), at, None,
                "target" => expr(&it.target), "iter" => expr(&it.iter),
                "body" => block(&it.body), "orelse" => block(&it.orelse)),
            Stmt::While(it) => node!(self, f, K::While, at, None,
                "test" => expr(&it.test), "body" => block(&it.body), "orelse" => block(&it.orelse)),
            Stmt::If(it) => node!(self, f, K::If, at, None, "test" => expr(&it.test),
                "body" => block(&it.body), "orelse" => clauses(&it.elif_else_clauses)),
            Stmt::With(it) => node!(self, f, pick(it.is_async, [K::With, K::AsyncWith]), at, None,
                "items" => with_items(&it.items), "body" => block(&it.body)),
            Stmt::Match(it) => node!(self, f, K::Match, at, None,
                "subject" => expr(&it.subject), "cases" => cases(&it.cases)),
            Stmt::Raise(it) => node!(self, f, K::Raise, at, None,
                "exc" => all(it.exc.as_deref()), "cause" => all(it.cause.as_deref())),
            Stmt::Try(it) => node!(self, f, pick(it.is_star, [K::Try, K::TryStar]), at, None,
                "body" => block(&it.body), "handlers" => handlers(&it.handlers),
                "orelse" => block(&it.orelse), "finalbody" => block(&it.finalbody)),
            Stmt::Assert(it) => node!(self, f, K::Assert, at, None,
                "test" => expr(&it.test), "msg" => all(it.msg.as_deref())),
            Stmt::Import(it) => node!(self, f, K::Import, at, None, "names" => aliases(&it.names)),
            Stmt::ImportFrom(it) => node!(self, f, K::ImportFrom, at, it.module.as_deref(),
                "names" => aliases(&it.names)),
            Stmt::Global(it) => {
                node!(self, f, K::Global, at, Some(&words(it.names.iter().map(|it| it.as_str()))))
            }
            Stmt::Nonlocal(it) => {
                node!(self, f, K::Nonlocal, at, Some(&words(it.names.iter().map(|it| it.as_str()))))
            }
            Stmt::Expr(it) => node!(self, f, K::Expr, at, None, "value" => expr(&it.value)),
            Stmt::Break(_) => node!(self, f, K::Break, at, None),
            Stmt::Continue(_) => node!(self, f, K::Continue, at, None),
            Stmt::Pass(_) | Stmt::IpyEscapeCommand(_) => node!(self, f, K::Pass, at, None),
        }
    }

    /// Each `elif` is an `If` within the `orelse` of the one before.
    fn clauses(&mut self, f: Field, clauses: &[ast::ElifElseClause]) {
        for clause in clauses {
            let Some(test) = &clause.test else { return self.block(f, &clause.body) };
            self.open(f, K::If, &clause.range.cover(clauses[clauses.len() - 1].range), None);
            self.expr("test", test);
            self.block("body", &clause.body);
        }
    }

    fn with_items(&mut self, f: Field, items: &[ast::WithItem]) {
        for it in items {
            node!(self, f, K::WithItem, it, None, "context_expr" => expr(&it.context_expr),
                "optional_vars" => all(it.optional_vars.as_deref()));
        }
    }

    fn cases(&mut self, f: Field, cases: &[ast::MatchCase]) {
        for it in cases {
            node!(self, f, K::MatchCase, it, None, "pattern" => patterns([&it.pattern]),
                "guard" => all(it.guard.as_deref()), "body" => block(&it.body));
        }
    }

    fn handlers(&mut self, f: Field, handlers: &[ast::ExceptHandler]) {
        for ast::ExceptHandler::ExceptHandler(it) in handlers {
            node!(self, f, K::ExceptHandler, it, it.name.as_deref(),
                "type" => all(it.type_.as_deref()), "body" => block(&it.body));
        }
    }

    fn aliases(&mut self, f: Field, aliases: &[ast::Alias]) {
        aliases.iter().for_each(|it| node!(self, f, K::Alias, it, Some(&it.name)));
    }

    fn keywords(&mut self, f: Field, keywords: &[ast::Keyword]) {
        for it in keywords {
            node!(self, f, K::Keyword, it, it.arg.as_deref(), "value" => expr(&it.value));
        }
    }

    fn type_parameters(&mut self, f: Field, parameters: Option<&ast::TypeParams>) {
        for it in parameters.into_iter().flat_map(|all| &all.type_params) {
            let (kind, bound) = match it {
                ast::TypeParam::TypeVar(it) => (K::TypeVar, it.bound.as_deref()),
                ast::TypeParam::TypeVarTuple(_) => (K::TypeVarTuple, None),
                ast::TypeParam::ParamSpec(_) => (K::ParamSpec, None),
            };
            node!(self, f, kind, it, Some(it.name()),
                "bound" => all(bound), "default_value" => all(it.default()));
        }
    }

    fn parameters(&mut self, f: Field, parameters: Option<&ast::Parameters>) {
        let Some(it) = parameters else {
            let start = self.nodes.last().map_or(0, |lambda| lambda.span.start);
            return node!(self, f, K::Arguments, &TextRange::empty(start.into()), None);
        };
        let parameter = |tree: &mut Self, f, it: &ast::Parameter| {
            node!(tree, f, K::Arg, it, Some(&it.name), "annotation" => all(it.annotation()));
        };
        let with_defaults = |tree: &mut Self, f, defaults, all: &[ast::ParameterWithDefault]| {
            for it in all {
                parameter(tree, f, &it.parameter);
                tree.all(defaults, it.default());
            }
        };
        self.node(f, K::Arguments, it, None, |tree| {
            with_defaults(tree, "posonlyargs", "defaults", &it.posonlyargs);
            with_defaults(tree, "args", "defaults", &it.args);
            it.vararg.iter().for_each(|it| parameter(tree, "vararg", it));
            with_defaults(tree, "kwonlyargs", "kw_defaults", &it.kwonlyargs);
            it.kwarg.iter().for_each(|it| parameter(tree, "kwarg", it));
        });
    }

    fn patterns<'p>(&mut self, f: Field, patterns: impl IntoIterator<Item = &'p Pattern>) {
        patterns.into_iter().for_each(|pattern| self.pattern(f, pattern));
    }

    fn pattern(&mut self, f: Field, at: &Pattern) {
        match at {
            Pattern::MatchValue(it) => {
                node!(self, f, K::MatchValue, at, None, "value" => expr(&it.value))
            }
            Pattern::MatchSingleton(_) => {
                node!(self, f, K::MatchSingleton, at, Some(&self.source[at.range()]))
            }
            Pattern::MatchSequence(it) => node!(self, f, K::MatchSequence, at, None,
                "patterns" => patterns(&it.patterns)),
            Pattern::MatchMapping(it) => node!(self, f, K::MatchMapping, at, it.rest.as_deref(),
                "keys" => all(&it.keys), "patterns" => patterns(&it.patterns)),
            Pattern::MatchClass(ast::PatternMatchClass { cls, arguments, .. }) => node!(self, f,
                K::MatchClass, at, Some(&words(arguments.keywords.iter().map(|it| it.attr.as_str()))),
                "cls" => expr(cls), "patterns" => patterns(&arguments.patterns),
                "kwd_patterns" => patterns(arguments.keywords.iter().map(|it| &it.pattern))),
            Pattern::MatchStar(it) => node!(self, f, K::MatchStar, at, it.name.as_deref()),
            Pattern::MatchAs(it) => node!(self, f, K::MatchAs, at, it.name.as_deref(),
                "pattern" => patterns(it.pattern.as_deref())),
            Pattern::MatchOr(it) => {
                node!(self, f, K::MatchOr, at, None, "patterns" => patterns(&it.patterns))
            }
        }
    }

    fn all<'e>(&mut self, f: Field, exprs: impl IntoIterator<Item = &'e Expr>) {
        exprs.into_iter().for_each(|expr| self.expr(f, expr));
    }

    fn expr(&mut self, f: Field, at: &Expr) {
        match at {
            Expr::BoolOp(it) => {
                node!(self, f, K::BoolOp, at, Some(it.op.as_str()), "values" => all(&it.values))
            }
            Expr::Named(it) => node!(self, f, K::NamedExpr, at, None,
                "target" => expr(&it.target), "value" => expr(&it.value)),
            Expr::BinOp(it) => node!(self, f, K::BinOp, at, Some(it.op.as_str()),
                "left" => expr(&it.left), "right" => expr(&it.right)),
            Expr::UnaryOp(it) => node!(self, f, K::UnaryOp, at, Some(it.op.as_str()),
                "operand" => expr(&it.operand)),
            Expr::Lambda(it) => node!(self, f, K::Lambda, at, None,
                "args" => parameters(it.parameters.as_deref()), "body" => expr(&it.body)),
            Expr::If(it) => node!(self, f, K::IfExp, at, None,
                "body" => expr(&it.body), "test" => expr(&it.test), "orelse" => expr(&it.orelse)),
            Expr::Dict(it) => self.node(f, K::Dict, at, None, |tree| {
                for item in &it.items {
                    tree.all("keys", &item.key);
                    tree.expr("values", &item.value);
                }
            }),
            Expr::Set(it) => node!(self, f, K::Set, at, None, "elts" => all(&it.elts)),
            Expr::List(it) => node!(self, f, K::List, at, None, "elts" => all(&it.elts)),
            Expr::Tuple(it) => node!(self, f, K::Tuple, at, None, "elts" => all(&it.elts)),
            Expr::ListComp(it) => node!(self, f, K::ListComp, at, None,
                "elt" => expr(&it.elt), "generators" => generators(&it.generators)),
            Expr::SetComp(it) => node!(self, f, K::SetComp, at, None,
                "elt" => expr(&it.elt), "generators" => generators(&it.generators)),
            Expr::DictComp(it) => {
                node!(self, f, K::DictComp, at, None, "key" => all(it.key.as_deref()),
                "value" => expr(&it.value), "generators" => generators(&it.generators))
            }
            Expr::Generator(it) => node!(self, f, K::GeneratorExp, at, None,
                "elt" => expr(&it.elt), "generators" => generators(&it.generators)),
            Expr::Await(it) => node!(self, f, K::Await, at, None, "value" => expr(&it.value)),
            Expr::Yield(it) => {
                node!(self, f, K::Yield, at, None, "value" => all(it.value.as_deref()))
            }
            Expr::YieldFrom(it) => {
                node!(self, f, K::YieldFrom, at, None, "value" => expr(&it.value))
            }
            Expr::Compare(it) => node!(self, f, K::Compare, at,
                Some(&words(it.ops.iter().map(|op| op.as_str()))),
                "left" => expr(&it.left), "comparators" => all(&it.comparators)),
            Expr::Call(it) => node!(self, f, K::Call, at, None, "func" => expr(&it.func),
                "args" => all(&it.arguments.args), "keywords" => keywords(&it.arguments.keywords)),
            Expr::FString(it) => self.node(f, K::JoinedStr, at, None, |tree| {
                for part in &it.value {
                    match part {
                        ast::FStringPart::Literal(text) => tree.text(text, &text.value),
                        ast::FStringPart::FString(it) => {
                            tree.parts(K::FormattedValue, &it.elements)
                        }
                    }
                }
            }),
            Expr::TString(it) => self.node(f, K::TemplateStr, at, None, |tree| {
                it.value.iter().for_each(|it| tree.parts(K::Interpolation, &it.elements));
            }),
            Expr::Attribute(it) => {
                node!(self, f, K::Attribute, at, Some(&it.attr), "value" => expr(&it.value))
            }
            Expr::Subscript(it) => node!(self, f, K::Subscript, at, None,
                "value" => expr(&it.value), "slice" => expr(&it.slice)),
            Expr::Starred(it) => node!(self, f, K::Starred, at, None, "value" => expr(&it.value)),
            Expr::Name(it) => node!(self, f, K::Name, at, Some(&it.id)),
            Expr::Slice(it) => {
                node!(self, f, K::Slice, at, None, "lower" => all(it.lower.as_deref()),
                "upper" => all(it.upper.as_deref()), "step" => all(it.step.as_deref()))
            }
            Expr::StringLiteral(_)
            | Expr::BytesLiteral(_)
            | Expr::NumberLiteral(_)
            | Expr::BooleanLiteral(_)
            | Expr::NoneLiteral(_)
            | Expr::EllipsisLiteral(_)
            | Expr::IpyEscapeCommand(_) => {
                node!(self, f, K::Constant, at, literal::json(at).as_deref())
            }
        }
    }

    fn generators(&mut self, f: Field, generators: &[ast::Comprehension]) {
        for it in generators {
            node!(self, f, K::Comprehension, it, it.is_async.then_some("async"),
                "target" => expr(&it.target), "iter" => expr(&it.iter), "ifs" => all(&it.ifs));
        }
    }

    fn text(&mut self, at: &impl Ranged, text: &str) {
        node!(self, "values", K::Constant, at, Some(&literal::quote(text)));
    }

    fn parts(&mut self, kind: K, parts: &ast::InterpolatedStringElements) {
        for part in parts {
            match part {
                ast::InterpolatedStringElement::Literal(text) => self.text(text, &text.value),
                ast::InterpolatedStringElement::Interpolation(it) => {
                    self.node("values", kind, it, None, |tree| {
                        tree.expr("value", &it.expression);
                        if let Some(spec) = it.format_spec.as_deref() {
                            tree.node("format_spec", K::JoinedStr, spec, None, |tree| {
                                tree.parts(K::FormattedValue, &spec.elements);
                            });
                        }
                    });
                }
            }
        }
    }
}

fn words<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.collect::<Vec<_>>().join(",")
}
