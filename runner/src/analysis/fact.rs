//! One thing that code does with a name.

use ruff_text_size::Ranged;
use serde::Serialize;

/// Declares an enum, and the word for each variant that policies and `explain` are shown.
macro_rules! vocabulary {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident $(= $word:literal)?,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            /// The word that policies are shown.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => [$($word,)? stringify!($variant)][0],)* }
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(self.as_str())
            }
        }
    };
}
pub(super) use vocabulary;

vocabulary! {
    /// What a fact's name stands for.
    FactKind {
        /// The module of an `import` or `from` statement.
        Import = "import",
        /// A module, or something reached from one. Builtins are `builtins.*`.
        Name = "name",
        /// An attribute of an object of unknown origin.
        Attribute = "attribute",
        /// A tool, or `*` for one whose name is computed.
        Tool = "tool",
        /// An attribute of what a class's constructor returned, as `module.Class.attribute`.
        Member = "member",
        /// What a session's earlier calls did that bears on the members which this one uses.
        Earlier = "earlier",
    }
}

vocabulary! {
    /// What is done with the thing that a fact names.
    Usage {
        /// It is looked at.
        Read = "read",
        /// It is called, or used as a decorator.
        Call = "call",
        /// It is assigned.
        Write = "write",
        /// It is deleted.
        Delete = "delete",
        /// It goes where it cannot be followed.
        Escape = "escape",
    }
}

vocabulary! {
    /// More on a usage. docs/analysis.md says which go together.
    Detail {
        /// Bound to a variable or passed on, and followed from there.
        Alias = "alias",
        /// `from module import *`.
        Star = "star",
        /// An attribute in a format string that is not formatted on the spot.
        Format = "format",
        /// The call's first argument is a `lambda`.
        Lambda = "lambda",
        /// The left side of `+=` and the like.
        InPlace = "in-place",
        /// Subscripted, or asked whether it holds a key.
        Item = "item",
        /// A namespace is only asked whether it holds a key.
        Membership = "membership",
        /// The object can only have come from a constructor.
        Certain = "certain",
        /// Used as a key.
        Key = "key",
        /// An attribute of the class of an unknown object.
        Class = "class",
        /// Passed to a function.
        Argument = "argument",
        /// Put in a container.
        Container = "container",
        /// Returned or yielded.
        Return = "return",
        /// Stored in an attribute. Of a call of `vars`: it is reported as an attribute as well.
        Attribute = "attribute",
        /// Kept as an annotation.
        Annotation = "annotation",
        /// Made the base of a class.
        Base = "base",
        /// Matched by position in a class pattern.
        Pattern = "pattern",
        /// Handed to an operator that the code defines.
        Operand = "operand",
        /// It may be reached from something that escaped.
        Reachable = "reachable",
        /// One value may be too many things, or its name is too long.
        Limit = "limit",
    }
}

/// Byte offsets into the checked text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Span {
    /// The first byte.
    pub start: u32,
    /// One past the last byte.
    pub end: u32,
}

impl Span {
    /// For indexing the text.
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub(super) fn span(node: &impl Ranged) -> Span {
    Span { start: node.start().into(), end: node.end().into() }
}

/// One thing that the code does with a name.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fact {
    /// What the name stands for.
    pub kind: FactKind,
    /// The qualified name, the bare attribute, or the tool's name.
    pub name: String,
    /// What is done with it.
    pub usage: Usage,
    /// Where it happens.
    pub span: Span,
    /// The aliases by which the name got here, oldest first.
    pub via: Vec<String>,
    /// A call's arguments, or a subscript's key.
    pub arguments: Vec<Argument>,
    /// More on the usage, such as where an escape leads.
    pub detail: Option<Detail>,
}

impl Fact {
    pub(super) fn new(kind: FactKind, name: &str, usage: Usage, span: Span) -> Self {
        let name = name.to_owned();
        Self { kind, name, usage, span, via: Vec::new(), arguments: Vec::new(), detail: None }
    }
}

/// An argument of a call, or a key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Argument {
    /// The keyword; `*` or `**` for an unpacked argument.
    pub keyword: Option<String>,
    /// The value as JSON, if it is a literal.
    pub literal: Option<String>,
}
