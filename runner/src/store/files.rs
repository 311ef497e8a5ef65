//! The store's files, which only the runner's user may read or change.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::config::{Config, Location};
use crate::folders;

const USUAL_NAME: &str = "store.db";
const SNAPSHOTS: &str = "-snapshots";

/// The paths through which code could change the store. They need not exist. The usual file is
/// always among them, since this user's other runners keep their budgets there.
pub fn sensitive_paths(config: &Config) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(folders::state_path());
    match config.store.location() {
        Ok(Location::File(file)) => {
            let real = dunce::canonicalize(&file).unwrap_or(file.clone());
            paths.extend(with_journals(&real).into_iter().chain([beside(&real, SNAPSHOTS)]));
            paths.push(file);
        }
        Ok(Location::Server(server)) => paths.extend(server.roots),
        Ok(Location::Usual) | Err(_) => {}
    }
    paths
}

/// The file of a configuration that names none. Makes its folder.
pub fn usual() -> Result<PathBuf> {
    let folder = folders::state().context("name another place with `url` under [store]")?;
    Ok(folder.join(USUAL_NAME))
}

pub fn usual_exists() -> bool {
    folders::state_path().is_some_and(|folder| folder.join(USUAL_NAME).exists())
}

/// Creates the file if it is missing, closes it to other users, and returns its real path. SQLite
/// gives a new journal the mode of its database.
pub fn make_private(file: &Path) -> Result<PathBuf> {
    let (mut folder, mut options) = (std::fs::DirBuilder::new(), std::fs::File::options());
    #[cfg(unix)]
    {
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    // An existing file is left unopened: closing it would drop this process's locks on it.
    if !file.exists() {
        folder.recursive(true).create(file.parent().unwrap_or(file))?;
        options.append(true).create(true).open(file)?;
    }
    let file = dunce::canonicalize(file)?;
    anyhow::ensure!(file.is_file(), "it is not a file");
    #[cfg(unix)]
    for path in with_journals(&file) {
        use std::os::unix::fs::{MetadataExt, PermissionsExt};
        let Ok(found) = path.symlink_metadata() else { continue };
        let is_ours = found.uid() == rustix::process::geteuid().as_raw();
        anyhow::ensure!(found.is_file() && is_ours, "{path:?} must be a file of this user's");
        if found.mode() & 0o077 != 0 {
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
        }
    }
    Ok(file)
}

/// The folder for the bytes of an existing database's snapshots, closed to other users.
pub fn make_snapshot_folder(database: &Path) -> Result<PathBuf> {
    let path = beside(&dunce::canonicalize(database)?, SNAPSHOTS);
    let mut folder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(&path).with_context(|| format!("cannot create {path:?}"))?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, PermissionsExt};
        let found = path.symlink_metadata()?;
        let is_ours = found.uid() == rustix::process::geteuid().as_raw();
        anyhow::ensure!(found.is_dir() && is_ours, "{path:?} must be a folder of this user's");
        if found.mode() & 0o077 != 0 {
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o700))?;
        }
    }
    Ok(path)
}

fn with_journals(file: &Path) -> [PathBuf; 4] {
    ["", "-wal", "-shm", "-journal"].map(|ending| beside(file, ending))
}

fn beside(file: &Path, ending: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(ending);
    name.into()
}
