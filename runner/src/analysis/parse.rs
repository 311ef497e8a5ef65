//! Parsing within limits of size and depth, on a stack that is large enough for them.

use std::cell::{Cell, RefCell};

use ruff_python_ast::token::TokenKind;
use ruff_python_ast::visitor::transformer::{self, Transformer};
use ruff_python_ast::{Expr, ExprNoneLiteral, Mod, Stmt};
use ruff_python_parser::{Mode, ParseOptions, lexer, parse_unchecked};

use super::source::syntax_error;
use crate::outcome::CodeError;

/// The most source that is analysed.
pub const MAX_SOURCE_BYTES: usize = 4 << 20;
/// CPython's own limit on open brackets.
const MAX_BRACKETS: usize = 200;
/// CPython's own limit on indented blocks.
const MAX_BLOCKS: u32 = 100;
/// The most operators, calls and attribute steps that may be applied one on top of another.
const MAX_DEPTH: u32 = 3000;
/// The most brackets and operators in the strings and comments of code that has an f-string.
const MAX_QUOTED_OPENERS: usize = 65_536;
/// Source of no more bytes than this is within every limit.
const SHORT: usize = 100;
/// Covers one level of the deepest walk, in an unoptimised build too.
const STACK_PER_LEVEL: usize = 8 << 10;

pub(super) fn check_size(code: &str) -> Result<(), CodeError> {
    if code.len() > MAX_SOURCE_BYTES {
        let size = code.len();
        return Err(exceeded(format!("the code is {size} bytes; the limit is {MAX_SOURCE_BYTES}")));
    }
    Ok(())
}

fn exceeded(message: String) -> CodeError {
    CodeError::new("LimitExceeded", message)
}

/// Parses `source` and lends its statements to `read`, which may recurse over them.
pub(super) fn with_tree<T>(source: &str, read: impl FnOnce(&[Stmt]) -> T) -> Result<T, CodeError> {
    if let Some(offset) = source.find('\0') {
        return Err(syntax_error(source, offset as u32, "source code cannot contain null bytes"));
    }
    let depth = if source.len() <= SHORT { source.len() } else { measure_depth(source)? as usize };
    let stack = (depth + 16) * STACK_PER_LEVEL;
    stacker::maybe_grow(stack, stack, || {
        let parsed = parse_unchecked(source, ParseOptions::from(Mode::Module));
        let error = parsed.errors().first().map(|error| {
            syntax_error(source, error.location.start().into(), &error.error.to_string())
        });
        let Mod::Module(mut module) = parsed.into_syntax() else {
            unreachable!("a module was asked for")
        };
        match error {
            None => Ok(read(&module.body)),
            Some(error) => {
                Dismantler::default().dismantle(&mut module.body);
                Err(error)
            }
        }
    })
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

/// Bounds the tree's depth from the tokens alone, so that nothing too deep is ever built.
fn measure_depth(source: &str) -> Result<u32, CodeError> {
    use TokenKind as T;
    let mut tokens = lexer::lex(source, Mode::Module);
    let mut outer: Vec<Level> = Vec::new();
    let mut level = Level::default();
    let (mut blocks, mut most_blocks) = (0, 0);
    // Operators before the open brackets: the parser recurses through them all.
    let mut pending = 0;
    let (mut openers, mut has_interpolation) = (0, false);
    loop {
        let token = tokens.next_token();
        has_interpolation |= matches!(token, T::FStringStart | T::TStringStart);
        openers += usize::from(matches!(
            token,
            T::Lpar
                | T::Lsqb
                | T::Lbrace
                | T::Minus
                | T::Plus
                | T::Tilde
                | T::Star
                | T::Not
                | T::Lambda
                | T::Else
                | T::Await
                | T::Yield
                | T::Async
        ));
        match token {
            T::EndOfFile => {
                if has_interpolation {
                    check_quoted_openers(source, openers)?;
                }
                return Ok(level.depth() + pending + most_blocks);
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
}

/// After an error within an f-string the parser may read as code what was measured as text, and it
/// takes kilobytes of stack for each level. So what such text could open is limited too.
fn check_quoted_openers(source: &str, unquoted: usize) -> Result<(), CodeError> {
    if source.len() <= MAX_QUOTED_OPENERS {
        return Ok(());
    }
    let signs = source.bytes().filter(|byte| b"([{-+~*".contains(byte)).count();
    let words = ["not", "lambda", "else", "await", "yield", "async"];
    let words: usize = words.iter().map(|word| source.matches(word).count()).sum();
    if (signs + words).saturating_sub(unquoted) > MAX_QUOTED_OPENERS {
        return Err(exceeded(format!(
            "strings and comments hold over {MAX_QUOTED_OPENERS} brackets and operators; \
             read so much data from a file"
        )));
    }
    Ok(())
}

/// Drops a tree piece by piece. To recover from an error the parser may read the text anew, so the
/// tree of an invalid program can be deeper than its tokens promised.
#[derive(Default)]
struct Dismantler {
    depth: Cell<u32>,
    detached: RefCell<Vec<Expr>>,
}

impl Dismantler {
    fn dismantle(&self, body: &mut [Stmt]) {
        self.visit_body(body);
        while let Some(mut expr) = { self.detached.borrow_mut().pop() } {
            self.visit_expr(&mut expr);
        }
    }
}

impl Transformer for Dismantler {
    fn visit_expr(&self, expr: &mut Expr) {
        if self.depth.get() == 8 {
            let leaf = Expr::NoneLiteral(ExprNoneLiteral::default());
            return self.detached.borrow_mut().push(std::mem::replace(expr, leaf));
        }
        self.depth.update(|depth| depth + 1);
        transformer::walk_expr(self, expr);
        self.depth.update(|depth| depth - 1);
    }
}
