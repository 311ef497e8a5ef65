//! Calls, and the few functions whose meaning the analysis knows.

use ruff_python_ast::{self as ast, Expr};

use super::classes::is_class;
use super::graph::{Flow, MAX_NAME_BYTES, NodeId, Origin, Target, UNKNOWN, Value};
use super::sink::{Borrower, Sink};
use super::walker::{Call, Operand, Walker};
use crate::analysis::budget::slot;
use crate::analysis::fact::{Argument, Detail, Span, Usage, span};
use crate::analysis::syntax::literal::{self, Step};

/// How a function treats one positional argument, if it neither keeps nor changes it.
pub(super) fn borrowing(
    function: &Target,
    position: usize,
    arguments: &[Argument],
) -> Option<Sink> {
    let is_first = position == 0;
    let is_positional = |it: &Argument| it.keyword.as_deref().is_none_or(|keyword| keyword == "*");
    let is_only = is_first && !arguments.get(1).is_some_and(is_positional);
    let followed = Sink { detail: Some(Detail::Alias), ..Sink::lent(Borrower::Reader) };
    if function.origin == Origin::Getter {
        return Some(followed);
    }
    let name =
        function.text.strip_prefix("builtins.").filter(|_| function.origin == Origin::Name)?;
    let reads = match name {
        "getattr" | "setattr" | "delattr" => {
            return (is_first && attribute_name(arguments, 1).is_some()).then_some(followed);
        }
        "vars" => return (arguments.len() == 1).then_some(followed),
        "type" | "id" | "callable" | "hasattr" => return is_first.then_some(followed),
        "isinstance" | "issubclass" => {
            return Some(Sink { detail: Some(Detail::Alias), ..Sink::OPERAND });
        }
        "print" | "zip" => true,
        "map" | "filter" => !is_first,
        "max" | "min" | "iter" => is_only,
        "all" | "any" | "ascii" | "bool" | "dict" | "dict.fromkeys" | "dir" | "enumerate"
        | "format" | "frozenset" | "hash" | "len" | "list" | "repr" | "reversed" | "set"
        | "sorted" | "str" | "sum" | "tuple" => is_first,
        _ => false,
    };
    reads.then_some(Sink::lent(Borrower::Reader))
}

/// The string literal at `position`, if it is certain to be that positional argument.
pub(super) fn attribute_name(arguments: &[Argument], position: usize) -> Option<String> {
    let leading = arguments.get(..=position)?;
    let literal = leading[position].literal.as_deref()?;
    leading.iter().all(|it| it.keyword.is_none()).then(|| serde_json::from_str(literal).ok())?
}

impl<'a> Walker<'a> {
    pub(super) fn call(&mut self, call: &'a ast::ExprCall) -> NodeId {
        if let Expr::Attribute(method) = &*call.func
            && let Expr::StringLiteral(string) = &*method.value
        {
            match (method.attr.as_str(), &*call.arguments.args) {
                ("format", _) => return self.format(string.value.to_str(), call),
                ("join" | "format_map", [only]) if call.arguments.keywords.is_empty() => {
                    self.escape(&method.value, Detail::Argument);
                    self.read(only);
                    return UNKNOWN;
                }
                _ => {}
            }
        }
        let callee = self.evaluate(&call.func);
        let mut arguments = Vec::with_capacity(call.arguments.len());
        let mut passed = Vec::new();
        for (keyword, expr) in arguments_of(call) {
            let operand = self.evaluate(expr);
            let index = self.uses.len();
            let sink =
                if keyword == Some("**") { Sink::READ } else { Sink::escape(Detail::Argument) };
            self.put(operand, sink);
            if callee.node != UNKNOWN && keyword.is_none() && passed.len() == arguments.len() {
                passed.push((self.uses.len() > index).then_some(index));
            }
            keyword.inspect(|name| self.note_definition(name, span(expr)));
            // Only a fact needs the values, and not every callee makes one.
            let is_reported = callee.node != UNKNOWN || callee.attribute.is_some();
            let literal = is_reported.then(|| literal::json(expr)).flatten();
            arguments.push(Argument { keyword: keyword.map(str::to_owned), literal });
        }
        let starts_with_lambda =
            arguments_of(call).next().is_some_and(|(_, it)| it.is_lambda_expr());
        let sink = Sink {
            arguments,
            ..Sink::new(Usage::Call, starts_with_lambda.then_some(Detail::Lambda))
        };
        self.invoke(callee, sink, passed, span(call))
    }

    /// A call whose arguments are dealt with elsewhere.
    pub(super) fn call_with_unknown(&mut self, callee: Operand, sink: Sink) {
        self.invoke(callee, sink, Vec::new(), callee.span);
    }

    fn invoke(
        &mut self,
        callee: Operand,
        sink: Sink,
        passed: Vec<Option<usize>>,
        span: Span,
    ) -> NodeId {
        let used = self.uses.len();
        self.put(callee, sink);
        if callee.node == UNKNOWN {
            return UNKNOWN;
        }
        self.graph.spend(slot::<Call>() + passed.len() * slot::<Option<usize>>());
        let result = self.graph.node();
        self.graph.connect(callee.node, Flow::Callee(self.calls.len(), result));
        self.calls.push(Call { callee: callee.node, used, passed, result, item: None, span });
        result
    }

    /// `"...".format(...)`: each field is the attribute and item access that it spells.
    fn format(&mut self, template: &'a str, call: &'a ast::ExprCall) -> NodeId {
        let mut given = rustc_hash::FxHashMap::default();
        let mut is_positional = true;
        for (position, (keyword, expr)) in arguments_of(call).enumerate() {
            let operand = self.evaluate(expr);
            is_positional &= keyword != Some("*");
            let key = match keyword {
                None if is_positional => Ok(position),
                Some(keyword) if !keyword.starts_with('*') => Err(keyword),
                _ => {
                    self.put(
                        operand,
                        keyword.map_or(Sink::escape(Detail::Argument), |_| Sink::READ),
                    );
                    continue;
                }
            };
            self.put(operand, Sink::ALIAS);
            given.insert(key, operand.node);
        }
        let mut automatic = 0..;
        let unknown = Operand::of(UNKNOWN, span(call));
        let mut value = unknown;
        for step in literal::format_steps(template) {
            value = match step {
                _ if self.graph.is_exhausted() => break,
                Step::Argument(name) => {
                    self.put(value, Sink::READ);
                    let key = match name {
                        "" => Ok(automatic.next().unwrap_or_default()),
                        name => name.parse().map_err(|_| name),
                    };
                    given.get(&key).map_or(unknown, |node| Operand::of(*node, value.span))
                }
                Step::Attribute(name) => self.step(value, name.into(), value.span),
                Step::Item(key) => {
                    self.put(value, Sink::item(Usage::Read, Some(literal::quote(key))));
                    unknown
                }
            };
        }
        self.put(value, Sink::READ);
        UNKNOWN
    }

    /// Adds what each call does, now that its callee is known. That may reveal further callees.
    pub(super) fn follow_calls(&mut self) {
        let mut ways = None;
        while let Some((index, callee)) = self.graph.called.pop()
            && !self.graph.is_exhausted()
        {
            let Call { used, result, span, .. } = self.calls[index];
            let first = self.calls[index].passed.first().copied().flatten();
            let owner = Operand::of(first.map_or(UNKNOWN, |at| self.uses[at].operand.node), span);
            let arguments = &self.uses[used].sink.arguments;
            let known_uses = self.uses.len();
            let is_followed = match (callee.origin, &*callee.text) {
                (Origin::Getter, _) => owner.node != UNKNOWN,
                _ if is_class(&callee) => true,
                (Origin::Name, "builtins.getattr") => {
                    arguments.len() == 2 && attribute_name(arguments, 1).is_some()
                }
                (Origin::Name, "operator.attrgetter") => {
                    let is_short = |path: String| path.len() < MAX_NAME_BYTES;
                    arguments.len() == 1 && attribute_name(arguments, 0).is_some_and(is_short)
                }
                _ => false,
            };
            if !is_followed {
                self.graph.copy(UNKNOWN, result);
            }
            match (callee.origin, &*callee.text) {
                (_, class) if is_class(&callee) => {
                    self.graph.add(result, Value::new(Origin::Instance, class, span));
                }
                (Origin::Name, "builtins.vars")
                    if arguments.len() == 1 && arguments[0].keyword.is_none() =>
                {
                    let item = self.calls[index].item.map(|at| self.uses[at].sink.clone());
                    self.follow_path(owner, "__dict__", item.unwrap_or(Sink::ALIAS), result);
                    self.namespaces.push((used, owner.node));
                }
                (Origin::Getter, path) if is_followed => {
                    self.follow_path(owner, path, Sink::ALIAS, result)
                }
                (Origin::Name, "builtins.type") if arguments.len() == 1 => {
                    let class = self.graph.member(owner.node, "__class__".into());
                    self.graph.copy(class, result);
                }
                (Origin::Name, "builtins.type") => _ = self.defines_operator.get_or_insert(span),
                (Origin::Name, "builtins.getattr") => {
                    if let Some(name) = attribute_name(arguments, 1) {
                        self.follow_path(owner, &name, Sink::ALIAS, result);
                    } else if self.sources.is_some()
                        && let Some(drawn) =
                            self.draw(index, ways.get_or_insert_with(|| self.ways()))
                    {
                        for name in &drawn.names {
                            self.follow_path(owner, name, Sink::ALIAS, result);
                        }
                        self.drawn.push(drawn);
                    }
                }
                (Origin::Name, function @ ("builtins.setattr" | "builtins.delattr")) => {
                    let usage =
                        if function == "builtins.setattr" { Usage::Write } else { Usage::Delete };
                    match attribute_name(arguments, 1) {
                        Some(name) => {
                            self.follow_path(owner, &name, Sink::new(usage, None), UNKNOWN)
                        }
                        None => _ = self.defines_operator.get_or_insert(span),
                    }
                }
                (Origin::Name, "operator.attrgetter") => {
                    let name = |it| attribute_name(std::slice::from_ref(it), 0);
                    let paths: Vec<_> = arguments.iter().filter_map(name).collect();
                    if let ([path], true) = (&paths[..], is_followed) {
                        self.graph.add(result, Value::new(Origin::Getter, path, span));
                    }
                    for path in paths {
                        self.follow_path(Operand::of(UNKNOWN, span), &path, Sink::READ, UNKNOWN);
                    }
                }
                (Origin::Name, "operator.methodcaller") => {
                    if let Some(name) = attribute_name(arguments, 0) {
                        let arguments = arguments[1..].to_vec();
                        let sink = Sink { arguments, ..Sink::new(Usage::Call, None) };
                        self.follow_path(Operand::of(UNKNOWN, span), &name, sink, UNKNOWN);
                    }
                }
                _ => {}
            }
            let is_deferred = self.uses[used].is_deferred;
            self.uses[known_uses..].iter_mut().for_each(|added| added.is_deferred = is_deferred);
        }
    }

    /// Takes the dotted attribute steps of `path`, and lets their value flow to `result`.
    fn follow_path(&mut self, mut value: Operand, path: &str, sink: Sink, result: NodeId) {
        for name in path.split('.') {
            if self.graph.is_exhausted() {
                return;
            }
            value = self.step(value, name.to_owned().into(), value.span);
        }
        self.put(value, sink);
        if result != UNKNOWN {
            self.graph.copy(value.node, result);
        }
    }
}

/// The arguments in the order of evaluation, each with its keyword, or `*` or `**`.
fn arguments_of(call: &ast::ExprCall) -> impl Iterator<Item = (Option<&str>, &Expr)> {
    let positional = call.arguments.args.iter().map(|it| (it.is_starred_expr().then_some("*"), it));
    let keywords = call.arguments.keywords.iter();
    positional.chain(keywords.map(|it| (Some(it.arg.as_deref().unwrap_or("**")), &it.value)))
}
