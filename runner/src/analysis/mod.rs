//! Source to [`Program`]: what the code imports, reaches and calls. Pure.

mod parse;
mod program;
mod source;

pub use parse::MAX_SOURCE_BYTES;
pub use program::*;
use ruff_python_ast::Stmt;

use crate::outcome::CodeError;

/// What the earlier calls of a session left behind.
#[derive(Clone, Debug, Default)]
pub struct History {
    needs_event_loop: bool,
}

impl History {
    /// Adds a call that was run, however far it got.
    pub fn record(&mut self, program: &Program) {
        self.needs_event_loop |= program.needs_event_loop;
    }
}

/// Cleans, parses and resolves `code`, in which `tools` are callable by name.
///
/// The error is a `SyntaxError`, or `LimitExceeded` for code that is too large or too deep.
pub fn analyse(
    code: &str,
    _tools: &[&str],
    history: Option<&History>,
) -> Result<Program, CodeError> {
    parse::check_size(code)?;
    let source = source::clean(code);
    let (last_expression, assigns_result) = parse::with_tree(&source, |body| {
        let last = body.last().and_then(Stmt::as_expr_stmt);
        let is_result =
            |e: &ruff_python_ast::Expr| e.as_name_expr().is_some_and(|n| n.id == "result");
        (
            last.map(|s| Span { start: s.range.start().into(), end: s.range.end().into() }),
            body.iter().filter_map(Stmt::as_assign_stmt).any(|s| s.targets.iter().any(is_result)),
        )
    })?;
    let needs_event_loop = history.is_some_and(|history| history.needs_event_loop)
        || source.contains("asyncio")
        || source.contains("import");
    Ok(Program { source, last_expression, assigns_result, needs_event_loop, ..Program::default() })
}
