//! What the syntax around a call says: whether it is awaited, guarded, or ever reached.

use std::iter::successors;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Node, NodeKind as K, Program};
use crate::tools::is_predefined;

/// Builtins that can do nothing useful with a coroutine.
const READERS: [&str; 14] = [
    "dict",
    "enumerate",
    "float",
    "int",
    "len",
    "list",
    "max",
    "min",
    "print",
    "set",
    "sorted",
    "sum",
    "tuple",
    "zip",
];
/// Words by which code takes an exception without an `except`.
const SWALLOWING: [&str; 4] = ["suppress", "exit__", "return_exceptions", ".exception("];

pub struct Syntax<'a> {
    nodes: &'a [Node],
    /// The nodes that use, define or import each name.
    mentions: FxHashMap<&'a str, Vec<usize>>,
    /// The names that stand anywhere but as a callee, and so may have been bound.
    not_only_called: FxHashSet<&'a str>,
    /// The name that each call's callee is, by where it starts.
    callees: FxHashMap<u32, usize>,
    /// By each `try`, what its handlers name. A handler that may catch anything gives `Exception`.
    caught: FxHashMap<usize, FxHashSet<&'a str>>,
    swallows: bool,
}

impl<'a> Syntax<'a> {
    pub fn of(program: &'a Program) -> Self {
        let (mentions, not_only_called, callees, caught) = Default::default();
        let swallows = SWALLOWING.iter().any(|word| program.source.contains(word));
        let mut syntax =
            Self { nodes: program.tree(), mentions, not_only_called, callees, caught, swallows };
        for (at, node) in program.tree().iter().enumerate() {
            if let Some(name) = node.value.as_deref().filter(|_| node.kind != K::Constant) {
                syntax.mentions.entry(name).or_default().push(at);
                syntax.not_only_called.extend((node.field != "func").then_some(name));
            }
            if node.kind == K::Name && node.field == "func" {
                syntax.callees.insert(node.span.start, at);
            }
            if let (K::ExceptHandler, Some(owner)) = (node.kind, syntax.parent(at)) {
                let named = syntax.handled_by(at);
                syntax.caught.entry(owner).or_default().extend(named);
            }
        }
        syntax
    }

    fn handled_by(&self, handler: usize) -> Vec<&'a str> {
        let written = self.nodes[handler + 1..].iter().take_while(|node| node.field != "body");
        let named: Vec<_> = written
            .filter(|node| node.kind != K::Tuple)
            .map(|node| node.value.as_deref().filter(|name| is_predefined(name)))
            .map(|name| name.filter(|name| *name != "BaseException").unwrap_or("Exception"))
            .map(|name| if name == "RuntimeError" { "ToolError" } else { name })
            .collect();
        if named.is_empty() { vec!["Exception"] } else { named }
    }

    fn parent(&self, at: usize) -> Option<usize> {
        self.nodes[at].parent.map(|parent| parent as usize)
    }

    /// Each node from `at` outwards, with its parent.
    fn outwards(&self, at: usize) -> impl Iterator<Item = (&'a Node, usize)> {
        let path = successors(Some(at), |at| self.parent(*at));
        path.filter_map(|at| Some((&self.nodes[at], self.parent(at)?)))
    }

    fn mentions(&self, at: usize) -> impl Iterator<Item = usize> {
        let all = self.nodes[at].value.as_deref().and_then(|name| self.mentions.get(name));
        all.into_iter().flatten().copied().filter(move |other| *other != at)
    }

    fn is_deferred(&self, at: usize) -> bool {
        let defers = |kind| {
            matches!(kind, K::FunctionDef | K::AsyncFunctionDef | K::Lambda | K::GeneratorExp)
        };
        self.outwards(at).any(|(_, parent)| defers(self.nodes[parent].kind))
    }

    /// The call of the name that starts at `offset`, unless the code may have given that name
    /// another meaning by then, or never gets there.
    pub fn call_at(&self, offset: u32) -> Option<usize> {
        let callee = *self.callees.get(&offset)?;
        let is_deferred = self.is_deferred(callee);
        let rebinds = |other: usize| {
            let node = &self.nodes[other];
            let is_use = node.field == "func" || matches!(node.kind, K::Attribute | K::Keyword);
            let around = self.parent(other).map(|parent| &self.nodes[parent]);
            let takes_the_answer = around.is_some_and(|it| {
                it.kind == K::Assign && it.span.range().contains(&(offset as usize))
            });
            !is_use && !takes_the_answer && (is_deferred || node.span.start < offset)
        };
        let is_sure = !self.mentions(callee).any(rebinds) && !self.is_dead(callee);
        self.parent(callee).filter(|_| is_sure)
    }

    /// Under `if False`, or in a function that nothing names.
    fn is_dead(&self, at: usize) -> bool {
        self.outwards(at).filter(|(node, _)| node.field == "body").any(|(_, parent)| {
            let first = &self.nodes[parent + 1];
            match self.nodes[parent].kind {
                K::If | K::While => {
                    first.kind == K::Constant
                        && matches!(first.value.as_deref(), Some("false" | "0"))
                }
                K::FunctionDef | K::AsyncFunctionDef => {
                    first.field != "decorator_list" && self.mentions(parent).next().is_none()
                }
                _ => false,
            }
        })
    }

    /// Whether the code may catch an exception of this class from the call, and carry on.
    pub fn may_catch(&self, call: usize, class: &str) -> bool {
        let catches =
            |named: &FxHashSet<&str>| named.contains("Exception") || named.contains(class);
        let is_awaited = self.parent(call).is_some_and(|at| self.nodes[at].kind == K::Await);
        let mut around = self.outwards(call).filter(|(node, _)| node.field == "body");
        self.swallows
            || match is_awaited && !self.is_deferred(call) {
                true => around.any(|(_, parent)| self.caught.get(&parent).is_some_and(catches)),
                false => self.caught.values().any(catches),
            }
    }

    /// Whether the call's coroutine is sure to be dropped, or to be taken for the answer.
    pub fn is_never_awaited(&self, call: usize) -> bool {
        let Some(parent) = self.parent(call) else { return false };
        let target = parent + 1;
        let is_named = self.nodes[parent].kind == K::Assign
            && self.nodes[target].kind == K::Name
            && call == target + 1;
        if !is_named {
            return self.is_misused(call);
        }
        let mut uses =
            self.mentions(target).filter(|at| self.nodes[*at].kind == K::Name).peekable();
        uses.peek().is_some() && uses.all(|at| self.is_misused(at))
    }

    fn is_misused(&self, at: usize) -> bool {
        let Some(parent) = self.parent(at) else { return false };
        let (around, first) = (&self.nodes[parent], &self.nodes[parent + 1]);
        match (around.kind, self.nodes[at].field) {
            (K::Expr | K::BinOp | K::FormattedValue, _)
            | (K::Subscript | K::Starred, "value")
            | (K::For | K::Comprehension, "iter")
            | (K::If | K::While, "test") => true,
            (K::Attribute, _) => around.value.as_deref().is_some_and(|name| {
                let is_its_own = name.starts_with("cr_") || name.starts_with("__");
                !is_its_own && !["close", "send", "throw"].contains(&name)
            }),
            (K::Call, "args") => {
                let is_reader =
                    |name| READERS.contains(&name) && !self.not_only_called.contains(name);
                first.kind == K::Name && first.value.as_deref().is_some_and(is_reader)
            }
            _ => false,
        }
    }
}
