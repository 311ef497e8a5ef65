//! Finds the modules that code imports from its files and mounts, and adds them to its text.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use super::profile::Profile;
use super::request::RunError;
use crate::analysis::{MAX_SOURCE_BYTES, attach};
use crate::policy::{Decision, Judge};
use crate::worker::Sources;

/// How long a chain of helpers that import each other may be.
pub const MAX_DEPTH: usize = 8;
/// Each is looked for in every folder.
const MAX_SOUGHT: usize = 1000;

/// `code` with the further helpers that it imports, if there are any. Blocks.
pub fn link(
    profile: &Profile,
    sources: &Sources,
    code: &str,
    judge: &Judge,
) -> Result<Option<String>, RunError> {
    let program = &judge.program;
    let with_packages = program
        .wanted
        .iter()
        .flat_map(|name| name.match_indices('.').map(|(end, _)| &name[..end]).chain([&**name]));
    let installed = LazyCell::new(|| profile.workers.pool.interpreter().packages());
    let (mut linked, mut found) = (code.to_owned(), BTreeSet::new());
    // In this order, a package comes before what is in it.
    for name in BTreeSet::from_iter(with_packages).into_iter().take(MAX_SOUGHT) {
        let package = name.rsplit_once('.').map(|(package, _)| package);
        let is_helper = |name: &str| found.contains(name) || program.knows_helper(name);
        if is_helper(name) || !package.is_none_or(is_helper) || linked.len() > MAX_SOURCE_BYTES {
            continue;
        }
        let stem = name.replace('.', "/");
        let (as_package, as_module) = (format!("{stem}/__init__.py"), format!("{stem}.py"));
        if let Some(source) = read(sources, &as_package)? {
            attach(&mut linked, &as_package, &source);
        } else if let Some(source) = read(sources, &as_module)? {
            attach(&mut linked, &as_module, &source);
        } else if sources.has_folder(&stem) && !installed.iter().any(|it| it == name) {
            attach(&mut linked, &as_package, "");
        } else {
            continue;
        }
        found.insert(name);
    }
    // Code that may import a mounted library by `sys.path` gets it as Python would.
    let is_library = || {
        program.facts.iter().any(|fact| fact.name.starts_with("sys.path"))
            && program.helpers.is_empty()
            && judge.run().decision() != Decision::Deny
    };
    Ok((!found.is_empty() && !is_library()).then_some(linked))
}

fn read(sources: &Sources, path: &str) -> Result<Option<String>, RunError> {
    let refuse = |why: String| RunError::Invalid(format!("the helper module {path:?} {why}"));
    let content = sources.read(path, MAX_SOURCE_BYTES as u64 + 1);
    match content.map_err(|error| refuse(format!("cannot be read: {error}")))? {
        Some(content) if content.len() > MAX_SOURCE_BYTES => {
            Err(refuse(format!("is over {MAX_SOURCE_BYTES} bytes")))
        }
        content => content
            .map(String::from_utf8)
            .transpose()
            .map_err(|error| refuse(format!("is not UTF-8: {error}"))),
    }
}
