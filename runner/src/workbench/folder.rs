//! Reading and writing the files of a project's folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Holds the SDK, and components on their way. `build` writes it afresh, so it need not be kept.
pub const KIT_FOLDER: &str = ".codeward";

/// Leaves a file alone if it already holds this text, so that Cargo sees no change.
pub fn write(path: &Path, text: &str) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The files at any depth, in order, leaving out what is hidden or made by a build.
pub fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()));
    for entry in entries? {
        let entry = entry?;
        let name = entry.file_name();
        if name.as_encoded_bytes().starts_with(b".") || name == "target" || name == "__pycache__" {
            continue;
        }
        match entry.file_type()?.is_dir() {
            true => files.extend(files_under(&entry.path())?),
            false => files.push(entry.path()),
        }
    }
    files.sort();
    Ok(files)
}
