//! Bounds the size and depth of code from its tokens, so that no tree past a limit is ever built.

use ruff_python_ast::token::TokenKind;
use ruff_python_parser::{Mode, lexer};

use crate::analysis::budget::{MAX_SOURCE_BYTES, MAX_TOKENS, exceeded};
use crate::outcome::CodeError;

/// CPython's own limit on open brackets.
const MAX_BRACKETS: usize = 200;
/// CPython's own limit on indented blocks.
const MAX_BLOCKS: u32 = 100;
/// The most operators, calls and attribute steps that may be applied one on top of another.
const MAX_DEPTH: u32 = 3000;
/// So many brackets and operators in strings and comments do no harm if they are read as code,
/// though the parser takes kilobytes of stack for each.
const HARMLESS_OPENERS: usize = 256;

pub(super) struct Measured {
    pub depth: usize,
    /// It has an f-string, and strings or comments that would pass a limit if they were code.
    pub may_hide_code: bool,
}

pub(in crate::analysis) fn check_size(code: &str) -> Result<(), CodeError> {
    if code.len() > MAX_SOURCE_BYTES {
        let size = code.len();
        return Err(exceeded(format!("the code is {size} bytes; the limit is {MAX_SOURCE_BYTES}")));
    }
    Ok(())
}

/// The inside of one pair of brackets, or one statement.
#[derive(Default)]
struct Level {
    closer: Option<TokenKind>,
    /// Operators since the last comma, `and` or `or`.
    operators: u32,
    /// Those since the last comma that may hold an `and` or `or`.
    loose: u32,
    /// The deepest bracket closed since the last comma.
    inner: u32,
    /// The deepest item so far.
    deepest: u32,
    /// Lambdas whose parameters are being listed; their commas end no item.
    lambdas: u32,
    /// Each `yield` holds all the items after it.
    yields: u32,
}

impl Level {
    fn depth(&self) -> u32 {
        self.deepest.max(self.open() + self.inner)
    }

    fn open(&self) -> u32 {
        self.yields + self.loose + self.operators
    }

    fn end_operand(&mut self) {
        self.deepest = self.depth();
        (self.operators, self.inner) = (0, 0);
    }
}

pub(super) fn measure(source: &str) -> Result<Measured, CodeError> {
    use TokenKind as T;
    let mut tokens = lexer::lex(source, Mode::Module);
    let mut outer: Vec<Level> = Vec::new();
    let mut level = Level::default();
    let (mut blocks, mut most_blocks) = (0, 0);
    // Operators before the open brackets: the parser recurses through them all.
    let mut pending = 0;
    let (mut openers, mut has_interpolation) = (0, false);
    for _ in 0..=MAX_TOKENS {
        let token = tokens.next_token();
        has_interpolation |= matches!(token, T::FStringStart | T::TStringStart);
        openers += usize::from(token == T::DoubleStar) * 2;
        openers += usize::from(matches!(
            token,
            T::Lpar
                | T::Lsqb
                | T::Lbrace
                | T::Minus
                | T::Plus
                | T::Tilde
                | T::Star
                | T::Rarrow
                | T::PlusEqual
                | T::MinusEqual
                | T::StarEqual
                | T::Not
                | T::Lambda
                | T::Else
                | T::Await
                | T::Yield
                | T::Async
        ));
        match token {
            T::EndOfFile => {
                return Ok(Measured {
                    depth: (level.depth() + pending + most_blocks) as usize,
                    may_hide_code: has_interpolation && is_large_as_code(source, openers),
                });
            }
            T::Lpar | T::Lsqb | T::Lbrace => {
                if outer.len() == MAX_BRACKETS {
                    return Err(exceeded(format!("brackets are nested over {MAX_BRACKETS} deep")));
                }
                let closer = match token {
                    T::Lpar => T::Rpar,
                    T::Lsqb => T::Rsqb,
                    _ => T::Rbrace,
                };
                // A call or a subscript holds what stands before it; braces never do.
                level.operators += u32::from(token != T::Lbrace);
                pending += level.open();
                let inside = Level { closer: Some(closer), ..Level::default() };
                outer.push(std::mem::replace(&mut level, inside));
            }
            _ if level.closer == Some(token) => {
                let depth = level.depth();
                level = outer.pop().unwrap_or_default();
                pending -= level.open();
                level.inner = level.inner.max(depth + 1);
            }
            T::Indent if blocks == MAX_BLOCKS => {
                return Err(exceeded(format!("blocks are nested over {MAX_BLOCKS} deep")));
            }
            T::Indent => {
                blocks += 1;
                most_blocks = most_blocks.max(blocks);
            }
            T::Dedent => blocks = blocks.saturating_sub(1),
            T::Newline | T::Semi if outer.is_empty() => {
                level = Level { deepest: level.depth(), ..Level::default() };
            }
            T::Comma if level.lambdas == 0 => {
                level.end_operand();
                level.loose = 0;
            }
            T::And | T::Or => level.end_operand(),
            T::Else | T::Star | T::ColonEqual => level.loose += 1,
            T::Lambda => {
                level.lambdas += 1;
                level.loose += 1;
            }
            T::Colon => level.lambdas = level.lambdas.saturating_sub(1),
            T::Yield => level.yields += 1,
            // These make flat lists or leaves.
            T::Name | T::Int | T::Float | T::Complex | T::String | T::None | T::True | T::False => {
            }
            T::Comma | T::Comment | T::NonLogicalNewline | T::EqEqual => {}
            T::FStringStart | T::FStringMiddle | T::FStringEnd => {}
            T::TStringStart | T::TStringMiddle | T::TStringEnd => {}
            _ => level.operators += 1,
        }
        if level.depth() + pending > MAX_DEPTH {
            return Err(exceeded(format!("an expression is nested over {MAX_DEPTH} deep")));
        }
    }
    Err(exceeded(format!(
        "the code has over {MAX_TOKENS} names, values and signs; read so much data from a file"
    )))
}

/// Whether the limits could be passed if all of `source` were code.
fn is_large_as_code(source: &str, unquoted_openers: usize) -> bool {
    let class = |byte: &u8| match byte {
        b'0'..=b'9' => b'0',
        b'a'..=b'z' | b'A'..=b'Z' | b'_' => b'a',
        _ => *byte,
    };
    let is_one_piece = |a: &u8, b: &u8| class(a) == class(b) && b"0a ".contains(&class(a));
    let (mut pieces, mut openers) = (0, 0_usize);
    for piece in source.as_bytes().chunk_by(is_one_piece) {
        pieces += usize::from(piece[0] != b' ');
        openers += usize::from(matches!(
            piece,
            [b'(' | b'[' | b'{' | b'-' | b'+' | b'~' | b'*']
                | b"not"
                | b"lambda"
                | b"else"
                | b"await"
                | b"yield"
                | b"async"
        ));
    }
    pieces > MAX_TOKENS || openers.saturating_sub(unquoted_openers) > HARMLESS_OPENERS
}

/// Whether the parser would take the same way through both texts.
pub(super) fn have_same_tokens(first: &str, second: &str) -> bool {
    let kinds = |source| {
        let mut tokens = lexer::lex(source, Mode::Module);
        std::iter::from_fn(move || Some(tokens.next_token()).filter(|it| !it.is_eof()))
    };
    kinds(first).eq(kinds(second))
}
