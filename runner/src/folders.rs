//! The runner's own folders. They hold native code and other runs' files, so each is private.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Holds compiled policies, the worker's Python and font lists. Without a writable home, as in
/// many containers, it is inside [`temporary`].
pub fn cache() -> Result<PathBuf> {
    let base = named("XDG_CACHE_HOME")
        .or_else(|| named("LOCALAPPDATA"))
        .or_else(|| Some(named("HOME")?.join(".cache")));
    match base.map(|base| private(&base.join("codeward"))) {
        Some(Ok(folder)) => Ok(folder),
        _ => private(&temporary()?.join("cache")),
    }
}

/// Holds what must outlast a restart, so no temporary folder stands in for it.
pub(crate) fn state() -> Result<PathBuf> {
    private(&state_path().context("this user has no home, and XDG_STATE_HOME is not set")?)
}

/// Where [`state`] is or would be.
pub(crate) fn state_path() -> Option<PathBuf> {
    (named("XDG_STATE_HOME").map(|base| base.join("codeward")))
        .or_else(|| Some(named("LOCALAPPDATA")?.join("codeward-state")))
        .or_else(|| Some(named("HOME")?.join(".local/state/codeward")))
}

/// This user's folder under the system's temporary directory.
pub fn temporary() -> Result<PathBuf> {
    private(&temporary_path())
}

/// Where [`temporary`] is, whether or not it has been made.
pub fn temporary_path() -> PathBuf {
    #[cfg(unix)]
    let name = format!("codeward-{}", rustix::process::geteuid().as_raw());
    #[cfg(not(unix))]
    let name = "codeward";
    std::env::temp_dir().join(name)
}

fn named(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Makes the folder if it is missing, and returns its real path.
fn private(path: &Path) -> Result<PathBuf> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).with_context(|| format!("cannot create {path:?}"))?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let found = fs::symlink_metadata(path)?;
        let ours = found.uid() == rustix::process::geteuid().as_raw();
        anyhow::ensure!(
            found.is_dir() && ours && found.mode() & 0o077 == 0,
            "{path:?} must be a folder that belongs to this user, with mode 700"
        );
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK)
            .with_context(|| format!("cannot write to {path:?}"))?;
    }
    // Without Windows' `\\?\` prefix, under which `/` and `..` would lose their meaning for code.
    Ok(dunce::canonicalize(path)?)
}
