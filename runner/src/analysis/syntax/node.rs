//! The nodes of the syntax tree that policies are shown.

use serde::Serialize;

use crate::analysis::fact::{Span, vocabulary};

/// A node of the syntax tree, which is a list in pre-order.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Node {
    /// The class name in Python's `ast` module.
    pub kind: NodeKind,
    /// The parent's index.
    pub parent: Option<u32>,
    /// The parent's field that holds this node.
    pub field: &'static str,
    /// An identifier, operator or literal.
    pub value: Option<String>,
    /// Where it stands.
    pub span: Span,
}

vocabulary! {
    /// A class of Python's `ast` module.
    #[allow(missing_docs)]
    NodeKind {
        Alias = "alias", AnnAssign, Arg = "arg", Arguments = "arguments", Assert, Assign, AsyncFor,
        AsyncFunctionDef, AsyncWith, Attribute, AugAssign, Await, BinOp, BoolOp, Break, Call,
        ClassDef, Compare, Comprehension = "comprehension", Constant, Continue, Delete, Dict,
        DictComp, ExceptHandler, Expr, For, FormattedValue, FunctionDef, GeneratorExp, Global, If,
        IfExp, Import, ImportFrom, Interpolation, JoinedStr, Keyword = "keyword", Lambda, List,
        ListComp, Match, MatchAs, MatchCase = "match_case", MatchClass, MatchMapping, MatchOr,
        MatchSequence, MatchSingleton, MatchStar, MatchValue, Module, Name, NamedExpr, Nonlocal,
        ParamSpec, Pass, Raise, Return, Set, SetComp, Slice, Starred, Subscript, TemplateStr, Try,
        TryStar, Tuple, TypeAlias, TypeVar, TypeVarTuple, UnaryOp, While, With,
        WithItem = "withitem", Yield, YieldFrom,
    }
}
