//! `import` statements.

use std::borrow::Cow;

use ruff_python_ast as ast;

use super::graph::{MAX_NAME_BYTES, NodeId, Origin, Value};
use super::scope::{BINDING_BYTES, MODULE};
use super::sink::Sink;
use super::walker::Walker;
use crate::analysis::budget::{fact_bytes, slot, text_bytes};
use crate::analysis::fact::{Detail, Fact, FactKind, Span, Usage, span};
use crate::analysis::library;
use crate::analysis::text::bundle::can_be_helper;

/// Each binds many names, so their number is limited.
pub(super) const MAX_STAR_IMPORTS: usize = 100;

impl<'a> Walker<'a> {
    fn import_module(&mut self, name: &str, span: Span, detail: Option<Detail>) -> NodeId {
        let name = library::module(&name[..name.floor_char_boundary(MAX_NAME_BYTES)]);
        let fact = Fact { detail, ..Fact::new(FactKind::Import, name, Usage::Read, span) };
        if self.is_helper(name) {
            self.helper_import.get_or_insert(span);
        } else if self.graph.spend(fact_bytes(&fact)) {
            self.imports.push(fact);
            self.want(name);
        }
        self.module_node(name, span)
    }

    fn is_helper(&self, module: &str) -> bool {
        self.graph.exports.contains_key(module)
    }

    fn want(&mut self, module: &str) {
        if can_be_helper(module, '.')
            && !self.is_helper(module)
            && self.graph.spend(slot::<String>() + text_bytes(module))
        {
            self.wanted.push(module.into());
        }
    }

    fn module_node(&mut self, name: &str, span: Span) -> NodeId {
        let origin = if self.is_helper(name) { Origin::Helper } else { Origin::Name };
        self.graph.node_of(Value::new(origin, name, span))
    }

    /// The module of a `from` statement. It keeps its dots where they lead nowhere.
    fn absolute(&self, it: &ast::StmtImportFrom) -> String {
        let (level, module) = (it.level as usize, it.module.as_deref());
        let parts: Vec<_> = self.package.split_terminator('.').collect();
        match parts.len().checked_sub(level).filter(|_| level > 0) {
            Some(last) => Vec::from_iter(parts[..=last].iter().copied().chain(module)).join("."),
            None => ".".repeat(level) + module.unwrap_or_default(),
        }
    }

    pub(super) fn import(&mut self, alias: &'a ast::Alias) {
        if self.graph.is_exhausted() {
            return;
        }
        let span = span(alias);
        let module = self.import_module(&alias.name, span, None);
        let Some((package, rest)) = alias.name.split_once('.') else {
            return self.bind(alias.asname.as_ref().unwrap_or(&alias.name), module, span);
        };
        let name = library::module(&package[..package.floor_char_boundary(MAX_NAME_BYTES)]);
        let root = self.module_node(name, span);
        let Some(bound) = &alias.asname else { return self.bind(package, root, span) };
        // `import a.b as c` looks `b` up as an attribute, which may be something else.
        let found = if library::is_surveyed(package) || self.is_helper(package) {
            rest.split('.').fold(root, |owner, step| self.graph.member(owner, step.into()))
        } else {
            module
        };
        self.bind(bound, found, span);
    }

    pub(super) fn import_from(&mut self, it: &'a ast::StmtImportFrom) {
        let name = self.absolute(it);
        let is_star = it.names.iter().any(|alias| &alias.name == "*");
        let place = it.module.as_ref().filter(|_| !is_star).map_or(span(it), span);
        let module = self.import_module(&name, place, is_star.then_some(Detail::Star));
        if is_star {
            self.star_imports += 1;
            if self.depth() != MODULE {
                self.misplace(it, "import * only allowed at module level");
            } else if self.star_imports <= MAX_STAR_IMPORTS {
                self.bind_star(library::module(&name), module, place);
            }
            return;
        }
        for alias in &it.names {
            if self.graph.is_exhausted() {
                return;
            }
            if !library::is_standard(&name) {
                self.want(
                    &[&name[..name.floor_char_boundary(MAX_NAME_BYTES)], ".", &alias.name].concat(),
                );
            }
            let member = self.graph.member(module, alias.name.as_str().into());
            self.record(member, span(alias), Sink::ALIAS);
            self.bind(alias.asname.as_ref().unwrap_or(&alias.name), member, span(alias));
        }
    }

    /// `from module import *`.
    fn bind_star(&mut self, module: &str, node: NodeId, span: Span) {
        let names: Vec<(Cow<'a, str>, bool)> = if let Some(names) = library::star(module) {
            // Within a class, `__name` stands for a longer name.
            let may_be_used = |name: &str| {
                self.words.as_ref().is_none_or(|words| words.contains(name) || name.contains("__"))
            };
            let used = names.filter(|(name, _)| may_be_used(name));
            used.map(|(name, always)| (name.into(), always)).collect()
        } else {
            // Any name may come from it: those met so far, and all that are still to be met.
            let earlier =
                self.history.into_iter().flat_map(|h| h.globals.keys().chain(h.effects.keys()));
            let exported = self.graph.exports.get(module).into_iter().flat_map(|it| it.keys());
            for name in earlier.chain(exported) {
                if self.graph.is_exhausted() {
                    return;
                }
                self.variable(MODULE, name.as_str().into());
            }
            self.open_stars.push(node);
            self.scopes[MODULE].variables.iter().map(|it| (it.name.clone(), false)).collect()
        };
        for (name, always) in names {
            let member = self.graph.member(node, name.clone());
            let id = self.variable(MODULE, name);
            let scope = &mut self.scopes[MODULE];
            let binding = self.graph.node();
            self.graph.copy(member, binding);
            if !always {
                let before = scope.read(id, &mut self.graph);
                self.graph.copy(before, binding);
            }
            scope.variables[id].span = span;
            scope.bind(id, binding);
            if !self.graph.spend(BINDING_BYTES) {
                return;
            }
        }
    }
}
