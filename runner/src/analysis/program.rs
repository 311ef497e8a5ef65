//! What the analysis knows about one piece of code.

use serde::Serialize;

/// Byte offsets into [`Program::source`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Span {
    /// The first byte.
    pub start: u32,
    /// One past the last byte.
    pub end: u32,
}

/// One thing that the code does with a name.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fact {
    /// `import`, `name` (a module or something reached from one; builtins are `builtins.*`),
    /// `attribute` (of an object of unknown origin) or `tool`.
    pub kind: &'static str,
    /// The qualified name, the bare attribute, or the tool's name.
    pub name: String,
    /// `read`, `call`, `write`, `delete` or `escape`.
    pub usage: &'static str,
    /// Where it happens.
    pub span: Span,
    /// The aliases by which the name got here, oldest first.
    pub via: Vec<String>,
    /// A call's arguments, or a subscript's key.
    pub arguments: Vec<Argument>,
    /// More on the usage, such as where an escape leads.
    pub detail: Option<&'static str>,
}

/// An argument of a call, or a key.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Argument {
    /// The keyword; `*` or `**` for an unpacked argument.
    pub keyword: Option<String>,
    /// The value as JSON, if it is a literal.
    pub literal: Option<String>,
}

/// A node of the syntax tree, which is a list in pre-order.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Node {
    /// The class name in Python's `ast` module.
    pub kind: &'static str,
    /// The parent's index.
    pub parent: Option<u32>,
    /// The parent's field that holds this node.
    pub field: &'static str,
    /// An identifier, operator or literal.
    pub value: Option<String>,
    /// Where it stands.
    pub span: Span,
}
