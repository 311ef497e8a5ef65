//! Denied members of classes, such as `pathlib.Path.unlink`, when they are taken of an instance.
//!
//! An object of unknown class could be such an instance, wherever the class's package is in use.

use codeward_sdk::*;

/// Classes that are not known by a capital.
#[rustfmt::skip]
const PLAIN_CLASSES: &[&str] = &[
    "array.array", "collections.defaultdict", "collections.deque", "datetime.date",
    "datetime.datetime", "datetime.time", "datetime.timedelta", "datetime.timezone",
    "numpy.ndarray",
];

/// An entry of `deny` that names a member of a class.
pub struct Member<'a> {
    pub entry: &'a str,
    pub class: &'a str,
    name: &'a str,
}

pub fn last_step(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn package(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

impl<'a> Member<'a> {
    pub fn of(entry: &'a str) -> Option<Self> {
        let (class, name) = entry.rsplit_once('.')?;
        let is_capitalised =
            class.contains('.') && last_step(class).starts_with(char::is_uppercase);
        (is_capitalised || PLAIN_CLASSES.contains(&class)).then_some(Self { entry, class, name })
    }

    /// Whether `name` is this member of the class, or of one named after it such as `PosixPath`.
    fn is(&self, name: &str) -> bool {
        name.rsplit_once('.').is_some_and(|(class, member)| {
            member == self.name
                && package(class) == package(self.class)
                && class.ends_with(last_step(self.class))
        })
    }

    /// Each fact that takes this member, and whether it surely does.
    pub fn uses(&self, facts: &'a [Fact]) -> impl Iterator<Item = (&'a Fact, bool)> {
        let names_package = |fact: &Fact| match fact.kind {
            "import" | "name" => package(fact.name) == package(self.class),
            "earlier" => fact.detail.is_none() && fact.name == package(self.class),
            _ => false,
        };
        let is_in_use = facts.iter().any(names_package);
        let was_in_use = facts.iter().any(|fact| fact.kind == "earlier" && names_package(fact));
        let has_known_class = move |index: usize| {
            let span = |fact: &Fact| (fact.span.start, fact.span.end);
            let after = facts[index..].iter().take_while(|it| span(it) == span(&facts[index]));
            after
                .filter(|it| it.kind == "member" && last_step(it.name) == self.name)
                .any(|it| it.detail == Some("certain") || self.is(it.name))
        };
        facts.iter().enumerate().filter(move |_| is_in_use).filter_map(move |(index, fact)| {
            let is_named = fact.name == self.name;
            match fact.kind {
                "member" => self.is(fact.name).then_some((fact, true)),
                "name" => (self.is(fact.name) && fact.name != self.entry).then_some((fact, true)),
                "attribute" => (is_named && !has_known_class(index)).then_some((fact, false)),
                "earlier" => {
                    (is_named && fact.detail.is_some() && !was_in_use).then_some((fact, false))
                }
                _ => None,
            }
        })
    }
}
