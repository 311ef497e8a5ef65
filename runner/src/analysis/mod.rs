//! Source to [`Program`]: what the code imports, reaches and calls. Pure.
//!
//! Nothing here judges code. It reports facts, and policies decide.

mod budget;
mod fact;
mod flow;
mod library;
mod program;
mod syntax;
#[cfg(test)]
mod tests;
mod text;

pub use budget::{MAX_SOURCE_BYTES, working_bytes};
pub use fact::{Argument, Detail, Fact, FactKind, Span, Usage};
pub use flow::History;
pub use program::Program;
pub use syntax::node::{Node, NodeKind};

use self::syntax::{measure, parse};
use self::text::clean::clean;
use crate::outcome::CodeError;

/// Cleans, parses and resolves `code`, in which `tools` are callable by name.
///
/// The error is a `SyntaxError`, or `LimitExceeded` for code that is too large or too deep.
pub fn analyse(
    code: &str,
    tools: &[&str],
    history: Option<&History>,
) -> Result<Program, CodeError> {
    measure::check_size(code)?;
    let source = clean(code)?;
    let program = parse::with_tree(&source, |body| flow::resolve(&source, body, tools, history))??;
    Ok(Program { source, ..program })
}

/// The text that the findings about `code` point into. Code that has none is returned as it is.
pub fn checked_text(code: &str) -> String {
    clean(code).unwrap_or_else(|_| code.to_owned())
}
