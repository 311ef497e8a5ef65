//! Parsing within limits of size and depth, on a stack that is large enough for them.

use std::cell::{Cell, RefCell};

use ruff_python_ast::visitor::transformer::{self, Transformer};
use ruff_python_ast::{Expr, ExprNoneLiteral, Mod, Stmt};
use ruff_python_parser::{Mode, ParseOptions, parse_unchecked};

use super::diagnosis::diagnose;
use super::measure::{have_same_tokens, measure};
use crate::analysis::budget::exceeded;
use crate::analysis::text::place::syntax_error;
use crate::analysis::text::scan;
use crate::outcome::CodeError;

/// Source of no more bytes than this is within every limit.
const SHORT: usize = 100;
/// Covers one level of the deepest walk, in an unoptimised build too.
const STACK_PER_LEVEL: usize = 8 << 10;

/// Parses `source` and lends its statements to `read`, which may recurse over them.
pub(in crate::analysis) fn with_tree<T>(
    source: &str,
    read: impl FnOnce(&[Stmt]) -> T,
) -> Result<T, CodeError> {
    if let Some(offset) = source.find('\0') {
        return Err(syntax_error(source, offset as u32, "source code cannot contain null bytes"));
    }
    if source.len() <= SHORT {
        return parse(source, source, source.len(), read);
    }
    let measured = measure(source)?;
    if measured.may_hide_code {
        rehearse(source)?;
    }
    parse(source, source, measured.depth, read)
}

/// After an error within an f-string the parser may read as code what was measured as text. So
/// where there is much text, errors are first looked for in a copy without it.
fn rehearse(source: &str) -> Result<(), CodeError> {
    let blanked = scan::blanked(source);
    let measured = measure(&blanked)?;
    if !measured.may_hide_code {
        parse(&blanked, source, measured.depth, |_| ())?;
        if have_same_tokens(source, &blanked) {
            return Ok(());
        }
    }
    Err(exceeded("the code is too long, or has an invalid f-string among very many brackets"))
}

/// Parses `text`, and shows an error at the same place in `source`.
fn parse<T>(
    text: &str,
    source: &str,
    depth: usize,
    read: impl FnOnce(&[Stmt]) -> T,
) -> Result<T, CodeError> {
    let stack = (depth + 16) * STACK_PER_LEVEL;
    stacker::maybe_grow(stack, stack, || {
        let parsed = parse_unchecked(text, ParseOptions::from(Mode::Module));
        let error = parsed.errors().first().map(|error| diagnose(source, parsed.tokens(), error));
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
