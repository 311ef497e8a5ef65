//! Helper modules, which follow the code in one text, each after a comment that names its file.
//!
//! So policies, approvers, the audit log and replay see them as they see any other code.

use crate::analysis::budget::exceeded;
use crate::analysis::fact::Span;
use crate::analysis::library;
use crate::outcome::CodeError;

const MARK: &str = "\n#### helper module: ";
const MAX_HELPERS: usize = 100;
const MAX_PATH_BYTES: usize = 200;

/// A module whose source is part of the checked text.
#[derive(Clone, Debug)]
pub struct Helper {
    /// Such as `tools/dates.py`.
    pub path: String,
    /// Its source, within the checked text.
    pub span: Span,
}

impl Helper {
    /// The name that it is imported under.
    pub fn name(&self) -> String {
        let stem = self.path.strip_suffix(".py").unwrap_or(&self.path);
        stem.strip_suffix("/__init__").unwrap_or(stem).replace('/', ".")
    }

    /// What its relative imports start from.
    pub fn package(&self) -> String {
        self.path.rsplit_once('/').map_or("", |(folder, _)| folder).replace('/', ".")
    }
}

/// Adds the module at `path` to `code`.
pub fn attach(code: &mut String, path: &str, source: &str) -> Helper {
    code.extend([MARK, path, "\n"]);
    let span = Span { start: code.len() as u32, end: (code.len() + source.len()) as u32 };
    code.push_str(source);
    Helper { path: path.into(), span }
}

/// A helper's path and source.
type Attached<'a> = (&'a str, &'a str);

/// The code itself, and its helpers.
pub(in crate::analysis) fn split(code: &str) -> Result<(&str, Vec<Attached<'_>>), CodeError> {
    let mut parts = code.split(MARK);
    let own = parts.next().unwrap_or_default();
    let mut helpers = Vec::new();
    for part in parts {
        let (path, source) = part.split_once('\n').unwrap_or((part, ""));
        let path = path.trim_end();
        if helpers.len() == MAX_HELPERS {
            return Err(exceeded(format!("the code has over {MAX_HELPERS} helper modules")));
        }
        if !path.strip_suffix(".py").is_some_and(|stem| can_be_helper(stem, '/')) {
            let message =
                format!("no helper module can have the path {:.100}", format!("{path:?}"));
            return Err(CodeError::new("SyntaxError", message));
        }
        helpers.push((path, source));
    }
    Ok((own, helpers))
}

/// Whether the module with these parts could be a helper. None replaces a standard module.
pub(in crate::analysis) fn can_be_helper(name: &str, separator: char) -> bool {
    let is_word = |part: &str| !part.is_empty() && part.chars().all(unicode_ident::is_xid_continue);
    let root = name.split(separator).next().unwrap_or_default();
    name.len() <= MAX_PATH_BYTES
        && name.split(separator).all(is_word)
        && !library::is_standard(root)
        && !root.starts_with("__")
        && root != "_codeward"
}
