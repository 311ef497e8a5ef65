//! Source to [`Program`]: what the code imports, reaches and calls. Pure.
//!
//! Nothing here judges code. It reports facts, and policies decide.

mod budget;
mod fact;
mod flow;
mod library;
mod syntax;
#[cfg(test)]
mod tests;
mod text;

pub use budget::{MAX_SOURCE_BYTES, working_bytes};
pub use fact::{Argument, Detail, Fact, FactKind, Span, Usage};
pub use flow::{History, Program};
pub use syntax::node::{Node, NodeKind};

pub use text::bundle::{Helper, attach};

use self::budget::{BRIEF_BUDGET, BRIEF_SOURCE_BYTES};
use self::syntax::measure;
use self::text::bundle;
use self::text::clean::{clean, plain};
use crate::outcome::CodeError;

/// Cleans, parses and resolves `code`, in which `tools` are callable by name.
///
/// The error is a `SyntaxError`, or `LimitExceeded` for code that is too large or too deep.
pub fn analyse(
    code: &str,
    tools: &[&str],
    history: Option<&History>,
) -> Result<Program, CodeError> {
    analyse_within(usize::MAX, code, tools, history)
}

/// What [`analyse`] would find, if the code is valid and that takes a fraction of a millisecond.
pub fn analyse_briefly(code: &str, tools: &[&str], history: Option<&History>) -> Option<Program> {
    let is_small =
        code.len() <= BRIEF_SOURCE_BYTES && history.map_or(0, History::bytes) <= BRIEF_BUDGET;
    is_small.then(|| analyse_within(BRIEF_BUDGET, code, tools, history).ok()).flatten()
}

fn analyse_within(
    budget: usize,
    code: &str,
    tools: &[&str],
    history: Option<&History>,
) -> Result<Program, CodeError> {
    measure::check_size(code)?;
    let (own, attached) = bundle::split(code)?;
    let mut source = clean(own)?;
    let (own_bytes, mut helpers) = (source.len(), Vec::new());
    for (path, text) in attached {
        helpers.push(attach(&mut source, path, &plain(text)));
    }
    flow::resolve_with_helpers(source, own_bytes, helpers, tools, history, budget)
}

/// The text that the findings about `code` point into. Code that has none is returned as it is.
pub fn checked_text(code: &str) -> String {
    clean(code).unwrap_or_else(|_| code.to_owned())
}
