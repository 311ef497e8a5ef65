//! What is done with a value.

use crate::analysis::fact::{Argument, Detail, Usage};

/// Code that only looks at a value, unless the program has replaced it with its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Borrower {
    /// A builtin such as `len`.
    Reader,
    /// The method behind an operator.
    Operator,
}

/// A use, apart from the value that is put to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Sink {
    pub usage: Usage,
    pub detail: Option<Detail>,
    pub arguments: Vec<Argument>,
    pub borrower: Option<Borrower>,
    /// It is the right side of `in`.
    pub is_membership: bool,
}

impl Sink {
    pub(super) const READ: Self = Self::new(Usage::Read, None);
    pub(super) const ALIAS: Self = Self::new(Usage::Read, Some(Detail::Alias));
    pub(super) const OPERAND: Self = Self::lent(Borrower::Operator);

    pub(super) const fn new(usage: Usage, detail: Option<Detail>) -> Self {
        Self { usage, detail, arguments: Vec::new(), borrower: None, is_membership: false }
    }

    pub(super) const fn lent(borrower: Borrower) -> Self {
        let mut sink = Self::new(Usage::Read, None);
        sink.borrower = Some(borrower);
        sink
    }

    pub(super) const fn escape(into: Detail) -> Self {
        Self::new(Usage::Escape, Some(into))
    }

    pub(super) fn item(usage: Usage, key: Option<String>) -> Self {
        let arguments = vec![Argument { keyword: None, literal: key }];
        Self { arguments, ..Self::new(usage, Some(Detail::Item)) }
    }
}
