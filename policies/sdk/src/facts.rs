//! What the code does with names, however it spelt them.

use serde::de::DeserializeOwned;

use crate::Span;
use crate::glue::types::PackedFacts;

/// One thing that the code does with a name.
#[derive(Clone, Copy, Debug)]
pub struct Fact {
    /// `import`, `name` (a module, or something reached from one; builtins are `builtins.*`),
    /// `attribute` (of an object of unknown origin) or `tool`.
    pub kind: &'static str,
    /// The qualified name, the bare attribute, or the tool's name.
    pub name: &'static str,
    /// `read`, `call`, `write`, `delete` or `escape` (it goes where it cannot be followed).
    pub usage: &'static str,
    /// Where it happens.
    pub span: Span,
    /// The aliases by which the name got here, oldest first.
    pub via: &'static [&'static str],
    /// A call's arguments, or a subscript's key.
    pub arguments: &'static [Argument],
    /// More on the usage, such as where an escape leads.
    pub detail: Option<&'static str>,
}

/// An argument of a call, or a key.
#[derive(Clone, Copy, Debug)]
pub struct Argument {
    /// The keyword; `*` or `**` for an unpacked argument.
    pub keyword: Option<&'static str>,
    /// The value as JSON, if it is a literal.
    pub literal: Option<&'static str>,
}

/// Whether the dotted `name` is `outer` or lies inside it: `os.path` is within `os`, and
/// `ossaudiodev` is not.
pub fn is_within(name: &str, outer: &str) -> bool {
    // Rules scan lists with this, and the two cheap tests settle nearly every entry.
    let (name, outer) = (name.as_bytes(), outer.as_bytes());
    name.first() == outer.first()
        && matches!(name.get(outer.len()), None | Some(b'.'))
        && name.starts_with(outer)
}

/// Whether `name` is identifiers joined by dots, as a setting that names a module should be.
pub fn is_dotted_name(name: &str) -> bool {
    let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii();
    name.split('.').all(|step| {
        step.bytes().next().is_some_and(|first| !first.is_ascii_digit())
            && step.bytes().all(is_letter)
    })
}

/// Whether `name` fits a pattern in which `*` stands for any text, as `wire_out` fits `wire_*`.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((head, last)) = pattern.rsplit_once('*') else { return pattern == name };
    let mut parts = head.split('*');
    let middle = name.strip_prefix(parts.next().unwrap_or_default());
    let middle = middle.and_then(|rest| rest.strip_suffix(last));
    let found = |rest| parts.try_fold(rest, |rest: &str, part| Some(rest.split_once(part)?.1));
    middle.and_then(found).is_some()
}

impl Fact {
    /// The aliases as the end of a message, such as `` (by way of `a`, `b`)``; empty if none.
    pub fn route(&self) -> String {
        if self.via.is_empty() {
            return String::new();
        }
        [" (by way of `", &self.via.join("`, `"), "`)"].concat()
    }

    /// Where an escape leads, as the verb of a message, such as `is passed to a function`.
    pub fn whereabouts(&self) -> &'static str {
        match self.detail {
            Some("argument") => "is passed to a function",
            Some("container" | "key") => "is put in a container",
            Some("attribute") => "is stored in an attribute",
            Some("return") => "is returned",
            Some("operand") => "is handed to an operator that the code defines",
            Some("reachable") => "may be reached through a module that the code passes around",
            _ => "goes where it cannot be followed",
        }
    }

    /// Whether the code gets hold of the qualified `name` here, or could: the fact names it or a
    /// member of it, or something that holds it escapes.
    pub fn reaches(&self, name: &str) -> bool {
        self.kind == "name"
            && (is_within(self.name, name) || (self.is_escape() && is_within(name, self.name)))
    }

    /// Whether this is a call.
    pub fn is_call(&self) -> bool {
        self.usage == "call"
    }

    /// Whether the value goes where the analysis cannot follow it.
    pub fn is_escape(&self) -> bool {
        self.usage == "escape"
    }

    /// The argument passed by this keyword, or else at this position. `None` if it was not passed,
    /// or if unpacking hides it: see [`unpacks`](Self::unpacks).
    pub fn argument(&self, position: usize, keyword: &str) -> Option<&'static Argument> {
        let all = self.arguments.iter();
        let mut positional = all.clone().take_while(|argument| argument.keyword.is_none());
        let named = all.clone().find(|argument| argument.keyword == Some(keyword));
        named.or_else(|| positional.nth(position))
    }

    /// Whether the call has `*` or `**` arguments, which could hold anything.
    pub fn unpacks(&self) -> bool {
        self.arguments.iter().any(|argument| matches!(argument.keyword, Some("*" | "**")))
    }
}

impl Argument {
    /// The value, if it is a literal of this type.
    pub fn value<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.literal?).ok()
    }
}

pub(crate) fn unpack(packed: PackedFacts) -> &'static [Fact] {
    let text: &'static str = packed.text.leak();
    let string = |span: Span| &text[span.start as usize..span.end as usize];
    let optional = |span: Span| (span.start != span.end).then(|| string(span));
    let argument =
        |&(keyword, literal)| Argument { keyword: optional(keyword), literal: optional(literal) };
    let mut aliases: &[_] = Vec::leak(packed.aliases.iter().copied().map(string).collect());
    let mut arguments: &[_] = Vec::leak(packed.arguments.iter().map(argument).collect());
    let facts = packed.facts.iter().map(|fact| Fact {
        kind: string(fact.kind),
        name: string(fact.name),
        usage: string(fact.usage),
        span: fact.span,
        via: take(&mut aliases, fact.aliases),
        arguments: take(&mut arguments, fact.arguments),
        detail: optional(fact.detail),
    });
    Vec::leak(facts.collect())
}

fn take<T>(items: &mut &'static [T], count: u32) -> &'static [T] {
    let (taken, rest) = items.split_at(count as usize);
    *items = rest;
    taken
}
