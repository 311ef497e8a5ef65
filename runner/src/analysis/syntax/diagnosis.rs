//! Words a syntax error as CPython does, and puts it on CPython's line.
//!
//! Ruff's parser says what it expected, where it gave up. CPython guesses what was meant, and
//! models know its messages.

use ruff_python_ast::token::{Token, TokenKind as T};
use ruff_python_parser::{LexicalErrorType as Lexical, ParseError, ParseErrorType as E};
use ruff_text_size::Ranged;

use super::tokenizer::{self, Fault, Tokens};
use crate::analysis::text::notebook;
use crate::analysis::text::place::{line_of, syntax_error};
use crate::outcome::CodeError;

/// The error to report, given the parser's first.
pub(super) fn diagnose(source: &str, tokens: &[Token], error: &ParseError) -> CodeError {
    let at = usize::from(error.location.start());
    let (before, after) =
        tokens.split_at(tokens.partition_point(|it| it.start() < error.location.start()));
    let mut site = Site { source, error, at, before, after };
    // To go on after an error, the parser ends a line within brackets where CPython would not.
    if after.first().is_some_and(|it| it.kind() == T::Newline) && site.bracket().is_some() {
        let next = after.iter().position(|it| is_code(&it) && !is_layout(it.kind()));
        (site.at, site.after) = (site.next_statement(), &after[next.unwrap_or_default()..]);
    }
    let parsed = site.fault();
    let is_indent =
        matches!(error.error, E::UnexpectedIndentation | E::Lexical(Lexical::IndentationError));
    let (offset, message) = match tokenizer::check(source) {
        Tokens::Faulty(fault) if !is_indent || fault.0 < at => fault,
        Tokens::Unclosed(fault)
            if line_of(source, fault.0) <= line_of(source, at) && !(is_indent && at <= fault.0) =>
        {
            fault
        }
        _ => parsed,
    };
    syntax_error(source, offset as u32, &message)
}

/// The parser's error, among its tokens.
struct Site<'a> {
    source: &'a str,
    error: &'a ParseError,
    at: usize,
    before: &'a [Token],
    after: &'a [Token],
}

fn is_code(token: &&Token) -> bool {
    !token.kind().is_trivia()
}

impl Site<'_> {
    fn fault(&self) -> Fault {
        let here = |message: &str| (self.at, message.to_owned());
        let said = self.error.error.to_string();
        match &self.error.error {
            E::Lexical(Lexical::IndentationError) if self.mixes_tabs() => {
                here("inconsistent use of tabs and spaces in indentation")
            }
            E::UnexpectedIndentation if self.mixes_tabs() => {
                here("unexpected indent; inconsistent use of tabs and spaces in indentation")
            }
            E::UnexpectedIndentation => here("unexpected indent"),
            E::Lexical(Lexical::LineContinuationError) => {
                here("unexpected character after line continuation character")
            }
            E::InvalidAssignmentTarget => here(&format!(
                "cannot assign to {} here. Maybe you meant '==' instead of '='?",
                self.quoted()
            )),
            _ if said.starts_with("Expected an indented block") => self.missing_block(&said),
            _ if said.starts_with("Expected `except` or") => {
                (self.next_statement(), "expected 'except' or 'finally' block".into())
            }
            _ if said == "Invalid decimal integer literal" => here(
                "leading zeros in decimal integer literals are not permitted; \
                 use an 0o prefix for octal integers",
            ),
            _ if said == "Expected a parameter name" && self.is_before_equals() => {
                here("expression cannot contain assignment, perhaps you meant \"==\"?")
            }
            _ => self.guess().unwrap_or_else(|| here(&reworded(&said))),
        }
    }

    /// What the code may have meant, from the tokens on both sides of the error.
    fn guess(&self) -> Option<Fault> {
        let found = self.after.iter().find(is_code).map_or(T::Newline, Token::kind);
        let previous = self.before.iter().rfind(is_code)?;
        let statement = self.statement();
        let first = statement.first().map_or("", |token| self.text(token));
        let expected = match self.error.error {
            E::ExpectedToken { expected, .. } => Some(expected),
            _ => None,
        };
        let is_number = matches!(previous.kind(), T::Int | T::Float | T::Complex);
        let is_joined = usize::from(previous.end()) == self.at;
        let message = match (expected, found) {
            (_, T::Name) if is_number && is_joined => "invalid decimal literal",
            _ if first == "print" && statement.len() == 1 && starts_value(found) => {
                "Missing parentheses in call to 'print'. Did you mean print(...)?"
            }
            (_, T::Name) if matches!(first, "pip" | "pip3" | "conda") => notebook::NO_INSTALLING,
            (_, T::Exclamation) if previous.kind() == T::Equal => notebook::NO_SHELL,
            (_, T::From) if first == "import" => {
                "Did you mean to use 'from ... import ...' instead?"
            }
            (Some(T::Else), _) => {
                return Some((self.item_start(), "expected 'else' after 'if' expression".into()));
            }
            (Some(T::Colon), T::Comma | T::Rbrace) if self.bracket() == Some(T::Lbrace) => {
                return Some((previous.start().into(), "':' expected after dictionary key".into()));
            }
            (Some(T::Colon), T::Newline) => "expected ':'",
            (Some(T::Colon), T::If) if previous.kind() == T::Else => {
                "expected ':'. Did you mean 'elif'?"
            }
            (Some(_), T::Equal) if self.bracket() == Some(T::Lbrace) => {
                "invalid syntax. Maybe you meant ':' or '==' instead of '='?"
            }
            (Some(_), T::Equal)
                if matches!(first, "if" | "elif" | "while") || self.bracket().is_some() =>
            {
                "invalid syntax. Maybe you meant '==' or ':=' instead of '='?"
            }
            (Some(_), _)
                if self.bracket().is_some()
                    && ends_value(previous.kind())
                    && starts_value(found) =>
            {
                let start = if matches!(first, "def" | "async" | "from") {
                    self.at
                } else {
                    self.item_start()
                };
                return Some((start, "invalid syntax. Perhaps you forgot a comma?".into()));
            }
            (_, T::Amper | T::Vbar) if previous.kind() == found && is_joined => {
                "invalid syntax. Python spells && and || as 'and' and 'or'"
            }
            _ => return None,
        };
        Some((self.at, message.into()))
    }

    fn text(&self, token: &Token) -> &str {
        self.source.get(std::ops::Range::<usize>::from(token.range())).unwrap_or_default()
    }

    /// The code that the error is about, if it is short enough to show.
    fn quoted(&self) -> String {
        match self.source.get(std::ops::Range::<usize>::from(self.error.location)) {
            Some(text) if text.len() <= 40 && !text.contains('\n') => format!("`{text}`"),
            _ => "an expression".into(),
        }
    }

    fn is_before_equals(&self) -> bool {
        let next = self.after.iter().find(|it| it.start() >= self.error.location.end());
        next.is_some_and(|it| it.kind() == T::Equal)
    }

    /// Whether one of this line and the line before is indented with tabs, and the other with spaces.
    fn mixes_tabs(&self) -> bool {
        let end = self.source[self.at..].find('\n').map_or(self.source.len(), |it| self.at + it);
        let lines = self.source[..end].lines().rev().filter(|line| !line.trim().is_empty());
        let indents = lines.take(2).map(|line| &line[..line.len() - line.trim_start().len()]);
        let indents: String = indents.collect();
        indents.contains('\t') && indents.contains("  ")
    }

    /// The tokens of the statement so far.
    fn statement(&self) -> &[Token] {
        let ends = |it: &Token| matches!(it.kind(), T::Newline | T::Semi | T::Indent | T::Dedent);
        let tokens = self.before.rsplit(ends).next().unwrap_or_default();
        &tokens[tokens.iter().take_while(|it| !is_code(it)).count()..]
    }

    /// The tokens from the error backwards, each with whether it is outside every closed bracket.
    fn outwards(&self) -> impl Iterator<Item = (&Token, bool)> {
        self.statement().iter().rev().filter(is_code).scan(0, |depth, token| {
            let is_outside = *depth == 0;
            match token.kind() {
                T::Rpar | T::Rsqb | T::Rbrace => *depth += 1,
                T::Lpar | T::Lsqb | T::Lbrace if !is_outside => *depth -= 1,
                _ => {}
            }
            Some((token, is_outside))
        })
    }

    /// The innermost bracket that is open at the error.
    fn bracket(&self) -> Option<T> {
        let outside = self.outwards().filter(|(_, is_outside)| *is_outside);
        outside.map(|(it, _)| it.kind()).find(|it| matches!(it, T::Lpar | T::Lsqb | T::Lbrace))
    }

    /// Where the item of a list, or the argument, that ends at the error starts.
    fn item_start(&self) -> usize {
        let separates =
            |it: T| matches!(it, T::Lpar | T::Lsqb | T::Lbrace | T::Comma | T::Colon | T::Equal);
        let item =
            self.outwards().take_while(|(it, is_outside)| !is_outside || !separates(it.kind()));
        item.last().map_or(self.at, |(token, _)| token.start().into())
    }

    fn next_statement(&self) -> usize {
        let next = self.after.iter().filter(is_code).find(|it| !is_layout(it.kind()));
        next.map_or(self.source.len(), |token| token.start().into())
    }

    fn missing_block(&self, said: &str) -> Fault {
        let colon = self.before.iter().rposition(|it| it.kind() == T::Colon).unwrap_or_default();
        let header =
            Site { before: &self.before[..colon], ..*self }.statement().first().map(Ranged::start);
        let line = line_of(self.source, header.map_or(self.at, usize::from));
        let message = said.replacen('E', "e", 1).replace('`', "'").replace(" clause", " statement");
        (self.next_statement(), format!("{message} on line {line}"))
    }
}

fn is_layout(kind: T) -> bool {
    matches!(kind, T::Newline | T::Indent | T::Dedent)
}

fn ends_value(kind: T) -> bool {
    is_atom(kind) || matches!(kind, T::Rpar | T::Rsqb | T::Rbrace | T::FStringEnd | T::TStringEnd)
}

fn starts_value(kind: T) -> bool {
    is_atom(kind) || matches!(kind, T::Lbrace | T::FStringStart | T::TStringStart | T::Lambda)
}

fn is_atom(kind: T) -> bool {
    kind.is_soft_keyword()
        || kind.is_singleton()
        || matches!(kind, T::Name | T::Int | T::Float | T::Complex | T::String)
}

/// Ruff's own message, in CPython's style. What it expected says more than CPython does.
fn reworded(said: &str) -> String {
    let mut said = said.replace('`', "'").replace("Simple statements must", "Statements must");
    if let Some(first) = said.get_mut(..1) {
        first.make_ascii_lowercase();
    }
    let is_general = ["expected", "unexpected token", "got ", "statements must", "compound"];
    match is_general.iter().any(|start| said.starts_with(start)) {
        true => format!("invalid syntax: {said}"),
        false => said,
    }
}
