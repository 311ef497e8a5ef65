//! Puts the worker's Python where the interpreter can run it and keep its bytecode.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

macro_rules! embed {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("shim/", $path)))),*] };
}

const FILES: &[(&str, &str)] = &embed![
    "_codeward/__init__.py",
    "_codeward/advice.py",
    "_codeward/answers.py",
    "_codeward/arguments.py",
    "_codeward/bytecode.py",
    "_codeward/channel.py",
    "_codeward/charts.py",
    "_codeward/compiler.py",
    "_codeward/display.py",
    "_codeward/ending.py",
    "_codeward/entry.py",
    "_codeward/failure.py",
    "_codeward/generators.py",
    "_codeward/helpers.py",
    "_codeward/hooks.py",
    "_codeward/interrupt.py",
    "_codeward/notebook.py",
    "_codeward/open_files.py",
    "_codeward/packages.py",
    "_codeward/repeat.py",
    "_codeward/results.py",
    "_codeward/script.py",
    "_codeward/services.py",
    "_codeward/spawned.py",
    "_codeward/startup.py",
    "_codeward/steps.py",
    "_codeward/tables.py",
    "_codeward/template.py",
    "_codeward/tools.py",
    "_codeward/values.py",
    "_codeward/warmth.py",
    "boot.py"
];

/// Returns the script to start. Its folder is named for the content, so releases do not clash.
pub fn install(cache: &Path) -> Result<PathBuf> {
    let folder = cache.join(format!("shim-{}", short_digest(FILES.iter().map(|file| file.1))));
    for (name, content) in FILES {
        let path = folder.join(name);
        if !path.metadata().is_ok_and(|found| found.len() == content.len() as u64) {
            write_whole(&path, content.as_bytes())
                .with_context(|| format!("cannot write {path:?}"))?;
        }
    }
    Ok(folder.join("boot.py"))
}

/// A name for content in the cache.
pub fn short_digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let whole: Vec<u8> = parts.into_iter().flat_map(|part| part.as_ref().to_vec()).collect();
    crate::digest::sha256(whole)[..16].to_owned()
}

/// Another runner sees all of the file or none of it.
pub fn write_whole(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}
