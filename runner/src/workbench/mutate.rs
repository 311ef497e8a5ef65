//! Rewrites of denied code that do the same thing under another spelling.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::analysis::{Fact, FactKind, Node, NodeKind as K, Program, Span};
use crate::outcome::Finding;

/// A denied case, spelt another way.
#[derive(Clone, Debug, PartialEq)]
pub struct Mutant {
    /// The form of aliasing, such as "a default argument".
    pub form: &'static str,
    /// The whole program.
    pub code: String,
}

/// A name; statements to put first; and what replaces the expression. `$E` is the expression, `$X`
/// a new variable, and `$O` and `$A` are the object and the name of an attribute. A form is used
/// only where all that it mentions is known.
const FORMS: &[(&str, &str, &str)] = &[
    ("an assignment", "$X = $E", "$X"),
    ("a chain of assignments", "$X_0 = $E\n$X = $X_0", "$X"),
    ("unpacking", "$X, $X_0 = $E, None", "$X"),
    ("a conditional binding", "$X = None\nif True:\n    $X = $E", "$X"),
    ("a loop variable", "for $X in [$E]:\n    pass", "$X"),
    ("a `match` capture", "match $E:\n    case $X:\n        pass", "$X"),
    ("a function's result", "def $X():\n    return $E", "$X()"),
    ("a default argument", "def $X(value=$E):\n    return value", "$X()"),
    ("a class attribute", "class $X:\n    held = $E", "$X.held"),
    ("an assignment expression", "", "($X := $E)"),
    ("a conditional expression", "", "($E if True else None)"),
    ("`or`", "", "(None or $E)"),
    ("a list", "", "[$E][0]"),
    ("a dictionary", "", "{0: $E}[0]"),
    ("an argument", "", "(lambda value: value)($E)"),
    ("`getattr`", "", "getattr($O, \"$A\")"),
    // `$M` is an imported module, and `$F` one that has the member `$A`.
    ("`import … as`", "import $M as $X", "$X"),
    ("`from … import … as`", "from $F import $A as $X", "$X"),
    ("the module's own name", "import $F as $X", "$X.$A"),
];

/// Each replaces an `import $M` statement.
const IMPORT_FORMS: &[(&str, &str)] = &[
    ("`import … as`", "import $M as alias"),
    ("a list of imports", "import math, $M"),
    ("a star import", "from $M import *"),
    ("a function", "def load():\n    import $M"),
    ("`try`", "try:\n    import $M\nexcept ImportError:\n    pass"),
];

/// The fields in which an expression's value is read, so that another can stand in for it.
const READ_FIELDS: &[&str] =
    &["value", "func", "args", "test", "iter", "left", "right", "comparators", "values", "body"];
const MAX_DEPTH: usize = 3;

type Edit = (Range<usize>, String);

/// Each form is applied to every denied place at once: one left as it was would hide the rest.
pub(super) fn mutants(program: &Program, findings: &[Finding]) -> Vec<Mutant> {
    let code = Code { program, tree: program.tree() };
    let overlaps = |fact: &&Fact| {
        let span = fact.span.range();
        findings.iter().any(|found| found.span.start < span.end && span.start < found.span.end)
    };
    let denied: Vec<&Fact> = program.facts.iter().filter(overlaps).collect();
    let chains: Vec<_> = denied.iter().map(|fact| (*fact, code.chain(fact))).collect();

    let mut all = Vec::new();
    for depth in 0..MAX_DEPTH {
        for &(form, before, replacement) in FORMS {
            let edits = chains.iter().enumerate().filter_map(|(nth, (fact, chain))| {
                let node = *chain.get(depth).or(chain.last())?;
                let fill = |template| code.fill(template, fact, node, nth);
                let mut edits = vec![(code.tree[node].span.range(), fill(replacement)?)];
                if !before.is_empty() {
                    let at = code.statement_around(node)?.start;
                    edits.push((at..at, code.indented(&(fill(before)? + "\n"), at)));
                }
                Some(edits)
            });
            all.push(Mutant { form, code: code.edited(edits.flatten().collect()) });
        }
    }
    for &(form, template) in IMPORT_FORMS {
        let edits = denied.iter().filter_map(|fact| {
            let place = code.plain_import(fact)?;
            let text = code.indented(&template.replace("$M", &fact.name), place.start);
            Some((place, text))
        });
        all.push(Mutant { form, code: code.edited(edits.collect()) });
    }
    let mut seen = BTreeSet::from([program.source.clone()]);
    all.retain(|mutant| seen.insert(mutant.code.clone()));
    all
}

struct Code<'a> {
    program: &'a Program,
    tree: &'a [Node],
}

impl Code<'_> {
    /// The nodes for `os`, `os.environ` and `os.environ.pop`, as far as they are only read.
    fn chain(&self, fact: &Fact) -> Vec<usize> {
        let is_root = |node: &Node| match fact.kind {
            FactKind::Attribute => node.kind == K::Attribute && node.span.end == fact.span.end,
            _ => node.kind == K::Name && node.span.start == fact.span.start,
        };
        let longer = |&index: &usize| {
            let parent = self.tree[index].parent? as usize;
            let node = &self.tree[parent];
            (node.kind == K::Attribute && node.span.end <= fact.span.end).then_some(parent)
        };
        let chain = std::iter::successors(self.tree.iter().position(is_root), longer);
        chain.take_while(|&index| READ_FIELDS.contains(&self.tree[index].field)).collect()
    }

    fn fill(&self, template: &str, fact: &Fact, node: usize, nth: usize) -> Option<String> {
        let is_comprehension = |node: &Node| {
            matches!(node.kind, K::ListComp | K::SetComp | K::DictComp | K::GeneratorExp)
        };
        if template.contains(":=") && self.outwards(node).any(is_comprehension) {
            return None; // Python allows it only in some parts of some comprehensions.
        }
        let expression = self.text(self.tree[node].span);
        let is_module = |name: &&str| {
            let imported = |fact: &Fact| fact.kind == FactKind::Import && fact.name == *name;
            fact.via.is_empty() && self.program.facts.iter().any(imported)
        };
        let parts = match self.tree[node].kind {
            K::Attribute => expression.rsplit_once('.'),
            _ => None,
        };
        let builtin = fact.name.split_once('.').filter(|parts| *parts == ("builtins", expression));
        let values = [
            ("$X", Some(&*format!("alias{nth}"))),
            ("$A", parts.or(builtin).map(|(_, name)| name.trim())),
            ("$M", Some(expression).filter(is_module)),
            ("$F", parts.map(|(object, _)| object).filter(is_module).or(builtin.map(|b| b.0))),
            ("$O", parts.map(|(object, _)| object)),
            ("$E", Some(expression)),
        ]
        .map(|(mark, value)| (mark, value.map(String::from)));
        let mut used = values.iter().filter(|(mark, _)| template.contains(mark));
        used.try_fold(template.into(), |text: String, (mark, value)| {
            Some(text.replace(mark, value.as_ref()?))
        })
    }

    /// A node, and those around it.
    fn outwards(&self, node: usize) -> impl Iterator<Item = &Node> {
        std::iter::successors(Some(&self.tree[node]), |node| self.parent(node))
    }

    fn parent(&self, node: &Node) -> Option<&Node> {
        node.parent.map(|parent| &self.tree[parent as usize])
    }

    /// The innermost statement around a node that others can be put in front of. Not one of a
    /// class, whose variables its comprehensions and lambdas cannot see.
    fn statement_around(&self, node: usize) -> Option<Range<usize>> {
        let holds_statements =
            |node: &Node| ![K::ClassDef, K::Lambda, K::IfExp].contains(&node.kind);
        let around = self.outwards(node).find(|node| {
            ["body", "orelse", "finalbody"].contains(&node.field)
                && self.parent(node).is_some_and(holds_statements)
                && self.margin(node.span.start as usize).trim().is_empty()
                && !self.text(node.span).starts_with("elif ")
        });
        around.map(|node| node.span.range())
    }

    /// The statement, if it is just `import` and this fact's module, on a line of its own.
    fn plain_import(&self, fact: &Fact) -> Option<Range<usize>> {
        let is_it = |node: &&Node| {
            node.kind == K::Import
                && node.span.range().contains(&(fact.span.start as usize))
                && self.text(node.span).strip_prefix("import ") == Some(&fact.name)
                && self.margin(node.span.start as usize).trim().is_empty()
        };
        self.tree.iter().find(is_it).map(|node| node.span.range())
    }

    fn text(&self, span: Span) -> &str {
        &self.program.source[span.range()]
    }

    /// What stands before an offset on its line.
    fn margin(&self, offset: usize) -> &str {
        self.program.source[..offset].rsplit('\n').next().unwrap_or_default()
    }

    fn indented(&self, lines: &str, at: usize) -> String {
        lines.replace('\n', &format!("\n{}", self.margin(at)))
    }

    /// Of two edits that overlap, the first is made.
    fn edited(&self, mut edits: Vec<Edit>) -> String {
        edits.sort_by_key(|(place, _)| (place.start, place.end));
        let (mut text, mut done) = (String::new(), 0);
        for (place, replacement) in edits {
            if let Some(between) = self.program.source.get(done..place.start) {
                text.extend([between, &replacement]);
                done = place.end;
            }
        }
        text + &self.program.source[done..]
    }
}
