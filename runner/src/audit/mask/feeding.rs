//! The literals of a program that may end up in a masked field.
//!
//! They are found before the code runs, since the call may never be made, and since the code goes
//! on record at its first call. Scopes and order are ignored, which can only find too much.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::analysis::{FactKind, Node, NodeKind as K, Program, Usage};

/// Each tool that has a masked parameter, with its parameters in order.
pub(super) type Signatures = FxHashMap<String, Vec<String>>;

/// How far a `return` is followed out to its function, and a call along its parameters. These keep
/// the work linear; a value past them is still learnt when it reaches the field.
const MAX_BLOCKS: usize = 32;
const MAX_PARAMETERS: usize = 32;

/// The indexes of those literals in the program's tree.
pub(super) fn literals(
    program: &Program,
    tools: &Signatures,
    is_masked: impl Fn(&str) -> bool,
) -> Vec<usize> {
    let tree = Tree::new(program.tree());
    let mut given: FxHashMap<Cow<str>, Vec<usize>> = FxHashMap::default();
    tree.bindings(program, tools, |name, value| given.entry(name).or_default().push(value));
    let mut queue: Vec<_> =
        given.extract_if(|name, _| is_masked(name)).flat_map(|it| it.1).collect();
    let (mut seen, mut found) = (vec![false; tree.nodes.len()], Vec::new());
    while let Some(index) = queue.pop() {
        let node = &tree.nodes[index];
        match node.kind {
            _ if std::mem::replace(&mut seen[index], true) => {}
            K::Constant => found.push(index),
            K::Name => queue.extend(given.remove(tree.word(index)).into_iter().flatten()),
            // A key only says where the value is.
            K::Subscript => queue.extend(tree.field(index, "value")),
            K::Attribute => {
                queue.extend(given.remove(tree.word(index)).into_iter().flatten());
                queue.extend(tree.children(index));
            }
            _ => queue.extend(tree.children(index)),
        }
    }
    found
}

/// A literal's string, or its number as JSON spells it.
pub(super) fn value(node: &Node) -> Option<Cow<'_, str>> {
    let json = node.value.as_deref().filter(|_| node.kind == K::Constant)?;
    crate::json::tokens(json).next().map(|token| token.text())
}

struct Tree<'a> {
    nodes: &'a [Node],
    /// For each node, the index after its last descendant.
    ends: Vec<usize>,
}

impl<'a> Tree<'a> {
    fn new(nodes: &'a [Node]) -> Self {
        let mut ends: Vec<_> = (1..=nodes.len()).collect();
        for (index, node) in nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                ends[parent as usize] = ends[parent as usize].max(ends[index]);
            }
        }
        Self { nodes, ends }
    }

    fn word(&self, index: usize) -> &'a str {
        self.nodes[index].value.as_deref().unwrap_or_default()
    }

    fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let next = |child: &usize| self.ends.get(*child).copied();
        std::iter::successors(Some(parent + 1), next).take_while(move |it| *it < self.ends[parent])
    }

    fn field(&self, parent: usize, name: &'static str) -> impl Iterator<Item = usize> {
        self.children(parent).filter(move |child| self.nodes[*child].field == name)
    }

    /// Tells `give` each name of a variable, parameter, attribute or key, with what it is given.
    fn bindings(
        &self,
        program: &Program,
        tools: &'a Signatures,
        mut give: impl FnMut(Cow<'a, str>, usize),
    ) {
        // By where the callee ends, so that a tool is known under any alias.
        let calls = program.facts.iter().filter(|it| it.kind == FactKind::Tool);
        let tools_called: FxHashMap<_, _> = calls
            .filter(|fact| fact.usage == Usage::Call)
            .filter_map(|fact| Some((fact.span.end, tools.get(&fact.name)?)))
            .collect();
        let functions = self.functions();
        for (index, node) in self.nodes.iter().enumerate() {
            let after = self.nodes.get(self.ends[index]).filter(|it| it.parent == node.parent);
            match node.kind {
                K::Keyword => give(self.word(index).into(), index),
                K::Arg if after.is_some_and(|it| it.field.ends_with("defaults")) => {
                    give(self.word(index).into(), self.ends[index]);
                }
                // A key with its value, or two items such as `("password", value)`.
                K::Constant
                    if after.is_some() && matches!(node.field, "keys" | "elts" | "args") =>
                {
                    value(node).into_iter().for_each(|key| give(key, self.ends[index]));
                }
                K::Assign | K::AnnAssign | K::AugAssign | K::NamedExpr => {
                    self.assignment(index, "value", &mut give);
                }
                K::For | K::AsyncFor | K::Comprehension => {
                    self.assignment(index, "iter", &mut give)
                }
                K::Return => {
                    let around =
                        std::iter::successors(node.parent, |it| self.nodes[*it as usize].parent);
                    let mut around = around.map(|it| it as usize).take(MAX_BLOCKS);
                    if let Some(function) = around.find(|it| self.is_function(*it)) {
                        give(self.word(function).into(), index);
                    }
                }
                K::Call => {
                    let callee = index + 1;
                    let of_tool = tools_called.get(&self.nodes[callee].span.end);
                    let of_tool = of_tool.into_iter().flat_map(|it| it.iter().map(String::as_str));
                    let own = functions.get(self.word(callee)).into_iter().flatten().copied();
                    self.pass(index, of_tool, &mut give);
                    self.pass(index, own, &mut give);
                }
                _ => {}
            }
        }
    }

    fn is_function(&self, index: usize) -> bool {
        matches!(self.nodes[index].kind, K::FunctionDef | K::AsyncFunctionDef)
    }

    /// The positional parameters of each function that the code defines, without `self`.
    fn functions(&self) -> FxHashMap<&'a str, Vec<&'a str>> {
        let parameters = |function| {
            let all = self.field(function, "args").flat_map(|list| self.children(list));
            let positional =
                all.filter(|it| matches!(self.nodes[*it].field, "posonlyargs" | "args"));
            let names = positional.map(|parameter| self.word(parameter));
            (self.word(function), names.skip_while(|it| matches!(*it, "self" | "cls")).collect())
        };
        (0..self.nodes.len()).filter(|it| self.is_function(*it)).map(parameters).collect()
    }

    fn pass(
        &self,
        call: usize,
        parameters: impl Iterator<Item = &'a str>,
        give: &mut impl FnMut(Cow<'a, str>, usize),
    ) {
        let (mut arguments, mut unpacked) = (self.field(call, "args"), None);
        for parameter in parameters.take(MAX_PARAMETERS) {
            // From `*values` on, that may be the argument of any parameter.
            let argument = arguments.next();
            unpacked = argument.filter(|it| self.nodes[*it].kind == K::Starred).or(unpacked);
            let Some(value) = argument.or(unpacked) else { return };
            give(parameter.into(), value);
        }
    }

    fn assignment(
        &self,
        statement: usize,
        source: &'static str,
        give: &mut impl FnMut(Cow<'a, str>, usize),
    ) {
        let Some(assigned) = self.field(statement, source).next() else { return };
        let is_target = |child: &usize| self.nodes[*child].field.starts_with("target");
        let mut targets: Vec<_> = self.children(statement).filter(is_target).collect();
        while let Some(target) = targets.pop() {
            match self.nodes[target].kind {
                K::Name | K::Attribute => give(self.word(target).into(), assigned),
                K::Subscript => {
                    let keys = self.field(target, "slice").filter_map(|it| value(&self.nodes[it]));
                    keys.for_each(|key| give(key, assigned));
                }
                _ => targets.extend(self.children(target)),
            }
        }
    }
}
