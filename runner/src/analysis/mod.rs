//! Source to [`Program`]: what the code imports, reaches and calls. Pure.
//!
//! Nothing here judges code. It reports facts, and policies decide.

mod budget;
mod fact;
mod flow;
mod library;
mod literal;
mod measure;
mod node;
mod parse;
mod program;
mod scan;
mod source;
#[cfg(test)]
mod tests;
mod tree;

pub use budget::{MAX_SOURCE_BYTES, working_bytes};
pub use fact::{Argument, Detail, Fact, FactKind, Span, Usage};
pub use flow::History;
pub use node::{Node, NodeKind};
pub use program::Program;
pub use source::clean as checked_text;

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
    let source = source::clean(code);
    let program = parse::with_tree(&source, |body| flow::resolve(&source, body, tools, history))??;
    Ok(Program { source, ..program })
}
