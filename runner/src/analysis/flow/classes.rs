//! The classes of objects, as far as calls of constructors show them.

use ruff_python_ast as ast;

use super::graph::{MAX_NAME_BYTES, NodeId, Origin, Target, UNKNOWN, Value};
use super::walker::{Attribute, Walker};
use crate::analysis::fact::{Detail, Fact, FactKind, Span, Usage, span};

/// Whether calling `target` makes an instance of it. A library's class is known by its capital.
pub(super) fn is_class(target: &Target) -> bool {
    let is_capitalised = |(owner, last): (&str, &str)| {
        !owner.starts_with("builtins") && last.starts_with(char::is_uppercase)
    };
    match target.origin {
        Origin::Name => target.text.rsplit_once('.').is_some_and(is_capitalised),
        origin => origin == Origin::OwnClass,
    }
}

/// The top-level module of a fact that names one.
pub(super) fn module_of(fact: &Fact) -> Option<&str> {
    let is_named = matches!(fact.kind, FactKind::Import | FactKind::Name);
    fact.name.split('.').next().filter(|top| is_named && *top != "builtins")
}

impl Walker<'_> {
    /// What a `class` statement binds. A base or a decorator could make it anything.
    pub(super) fn own_class(&mut self, class: &ast::StmtClassDef) -> NodeId {
        let is_plain = class.decorator_list.is_empty()
            && class.arguments.as_ref().is_none_or(|bases| bases.is_empty());
        if !is_plain || self.defines_new || class.name.len() > MAX_NAME_BYTES {
            return UNKNOWN;
        }
        let name = ["__main__.", &class.name].concat();
        self.graph.node_of(Value::new(Origin::OwnClass, &name, span(&class.name)))
    }

    /// For each class that the owner of `attribute` may be an instance of, that class's member.
    pub(super) fn members(
        &self,
        attribute: &Attribute,
        usage: Usage,
    ) -> impl Iterator<Item = Fact> {
        let owner = self.graph.values(attribute.owner);
        let is_certain = !owner.unknown && owner.present().all(|it| it.origin.is_object());
        owner.present().filter(|it| it.origin.is_object()).map(move |class| {
            let name = [&*class.text, ".", &*attribute.name].concat();
            let detail = is_certain.then_some(Detail::Certain);
            Fact { detail, ..Fact::new(FactKind::Member, &name, usage, attribute.span) }
        })
    }

    /// An object of an earlier call's module may be what this call takes an attribute of. And an
    /// object of a module that is new to the session may be given to an earlier function.
    pub(super) fn earlier(&self, facts: &[Fact], mut add: impl FnMut(Fact)) {
        let Some(history) = self.history.filter(|_| !self.summarises) else { return };
        let earlier = |name, span| Fact::new(FactKind::Earlier, name, Usage::Read, span);
        if facts.iter().any(|fact| fact.kind == FactKind::Attribute) {
            history.modules.iter().for_each(|module| add(earlier(module, Span::default())));
        }
        let is_new = |fact: &&Fact| module_of(fact).is_some_and(|it| !history.modules.contains(it));
        if let Some(first) = facts.iter().filter(is_new).min_by_key(|fact| fact.span.start) {
            for attribute in &history.attributes {
                add(Fact { detail: Some(Detail::Attribute), ..earlier(attribute, first.span) });
            }
        }
    }
}
