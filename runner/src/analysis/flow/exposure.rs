//! Where an escaped module may turn up again.
//!
//! Once `random` is in a list, any `x._os` in the program may be `os`. Such names are reported as
//! escapes too, so a policy need not refuse every module that is passed around.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::budget::{slot, text_bytes};
use crate::analysis::fact::{Detail, Fact, FactKind, Span, Usage};
use crate::analysis::library;

/// What has escaped, and which attributes of unknown objects are taken.
#[derive(Clone, Debug, Default)]
pub(super) struct Exposure {
    escaped: FxHashSet<String>,
    attributes: FxHashSet<String>,
    /// For each attribute not taken yet, where it would lead.
    waiting: FxHashMap<&'static str, Vec<&'static str>>,
    /// Where the attributes taken so far would lead from a package.
    by_rule: Vec<&'static str>,
    has_package: bool,
    pub bytes: usize,
}

/// Adds one call's facts to the exposure of earlier calls, without changing that.
pub(super) struct Tracker<'a> {
    earlier: Option<&'a Exposure>,
    pub added: Exposure,
    /// Names that may be reached, each with the code that completed the way.
    reached: Vec<(&'static str, Span)>,
}

impl Exposure {
    pub(super) fn extend(&mut self, added: Self) {
        self.escaped.extend(added.escaped);
        self.attributes.extend(added.attributes);
        self.by_rule.extend(added.by_rule);
        self.bytes += added.bytes;
        self.has_package |= added.has_package;
        for (attribute, targets) in added.waiting {
            self.waiting.entry(attribute).or_default().extend(targets);
        }
    }
}

impl<'a> Tracker<'a> {
    pub(super) fn new(earlier: Option<&'a Exposure>) -> Self {
        Self { earlier, added: Exposure::default(), reached: Vec::new() }
    }

    fn layers(&self) -> impl Iterator<Item = &Exposure> {
        self.earlier.into_iter().chain([&self.added])
    }

    /// `name`, or an instance of it, is somewhere that the analysis cannot follow.
    pub(super) fn expose(&mut self, name: &str, span: Span) {
        if self.layers().any(|layer| layer.escaped.contains(name)) {
            return;
        }
        self.added.bytes += slot::<String>() + text_bytes(name);
        self.added.escaped.insert(name.to_owned());
        for (attribute, target) in library::ways_out(name) {
            self.added.bytes += slot::<(&str, Vec<&str>)>() + 4 * size_of::<&str>();
            if self.layers().any(|layer| layer.attributes.contains(attribute)) {
                self.reached.push((target, span));
            } else {
                self.added.waiting.entry(attribute).or_default().push(target);
            }
        }
    }

    /// The same for a module of a package.
    pub(super) fn expose_package(&mut self, span: Span) {
        if !self.layers().any(|layer| layer.has_package) {
            self.added.has_package = true;
            let targets: Vec<_> = self.layers().flat_map(|layer| &layer.by_rule).copied().collect();
            self.reached.extend(targets.into_iter().map(|target| (target, span)));
        }
    }

    /// The code takes this attribute of an unknown object.
    pub(super) fn take(&mut self, attribute: &str, span: Span) {
        let (namespace, builtins) = library::NAMESPACE;
        let attribute = if attribute == "__getstate__" { namespace } else { attribute };
        if self.layers().any(|layer| layer.attributes.contains(attribute)) {
            return;
        }
        self.added.bytes += slot::<String>() + text_bytes(attribute);
        self.added.attributes.insert(attribute.to_owned());
        let waiting = self.layers().filter_map(|layer| layer.waiting.get(attribute));
        let mut targets: Vec<_> = waiting.flatten().copied().collect();
        if let Some(target) =
            library::by_rule(attribute).or((attribute == namespace).then_some(builtins))
        {
            self.added.by_rule.push(target);
            targets.extend(self.layers().any(|layer| layer.has_package).then_some(target));
        }
        self.reached.extend(targets.into_iter().map(|target| (target, span)));
    }

    /// Takes one more step along the ways that are open, and reports where it leads.
    pub(super) fn advance(&mut self) -> Option<Fact> {
        let (name, span) = self.reached.pop()?;
        self.expose(name, span);
        let fact = Fact::new(FactKind::Name, name, Usage::Escape, span);
        Some(Fact { detail: Some(Detail::Reachable), ..fact })
    }
}
