//! Workers' private folders on the host, for the tiers that have no private root.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use cap_std::fs::Dir;

use super::walk::{Found, walk};
use crate::descriptors::{is_shortage, patiently};

const PREFIX: &str = "runs-";
const LOCK: &str = "lock";
/// A file takes at least this much of a disk, however small it is.
const BLOCK: u64 = 4096;

/// One runner's scratch space. A lock beside it shows other runners that it is in use.
pub struct ScratchRoot {
    path: PathBuf,
    made: AtomicU64,
    lock: Mutex<File>,
}

/// One worker's `output` and `tmp`, named as in a private root. Dropping it removes them, which blocks.
pub struct Scratch {
    pub path: PathBuf,
    _root: Arc<ScratchRoot>,
}

impl ScratchRoot {
    pub fn create() -> Result<Arc<Self>> {
        let parent = crate::folders::temporary()?;
        loop {
            let path = parent.join(format!(
                "{PREFIX}{:016x}",
                getrandom::u64().map_err(|e| io::Error::other(e.to_string()))?
            ));
            let lock = take_lock(&path).with_context(|| format!("cannot write to {parent:?}"))?;
            // A sweep may have taken the file before it was locked.
            if path.with_extension(LOCK).exists() {
                fs::create_dir(&path)?;
                return Ok(Arc::new(Self { path, made: AtomicU64::new(0), lock: lock.into() }));
            }
        }
    }

    pub fn scratch(self: &Arc<Self>) -> Result<Scratch> {
        let path = self.path.join(self.made.fetch_add(1, Ordering::Relaxed).to_string());
        let scratch = Scratch { path, _root: self.clone() };
        if fs::create_dir(&scratch.path).is_err() {
            // A cleaner of old temporary files may have taken the folders above.
            crate::folders::temporary()?;
            if let Ok(lock) = take_lock(&self.path) {
                *self.lock.lock().expect("not poisoned") = lock;
            }
            fs::create_dir_all(&scratch.path)
                .with_context(|| format!("cannot create {:?}", scratch.path))?;
        }
        fs::create_dir(scratch.work())?;
        fs::create_dir(scratch.tmp())?;
        Ok(scratch)
    }
}

impl Drop for ScratchRoot {
    fn drop(&mut self) {
        discard(&self.path);
        let _ = fs::remove_file(self.path.with_extension(LOCK));
    }
}

impl Scratch {
    pub fn work(&self) -> PathBuf {
        self.path.join("output")
    }

    pub fn tmp(&self) -> PathBuf {
        self.path.join("tmp")
    }

    /// Whether both folders are still there. A cleaner of temporary files may have taken them.
    pub fn is_intact(&self) -> bool {
        self.work().is_dir() && self.tmp().is_dir()
    }

    /// The bytes in use; `None` if the code has hidden some from a bounded walk. Blocks.
    pub fn usage(&self) -> Option<u64> {
        let (mut bytes, mut is_hidden) = (0u64, false);
        // Code cannot remove or lock this folder, so a failure here is the runner's own.
        let open = || Dir::open_ambient_dir(&self.path, cap_std::ambient_authority());
        let Ok(top) = patiently(open) else { return Some(0) };
        walk(&top, &mut |_, found| match found {
            Found::File(metadata) => bytes = bytes.saturating_add(metadata.len().max(BLOCK)),
            Found::Link => bytes = bytes.saturating_add(BLOCK),
            Found::Gap(error) => is_hidden |= !is_shortage(&error),
        });
        (!is_hidden).then_some(bytes)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let unused =
            [self.work(), self.tmp(), self.path.clone()].iter().try_for_each(fs::remove_dir);
        if unused.is_err() {
            discard(&self.path);
        }
    }
}

/// Makes and takes the lock beside `root`. It fails if the lock is there already.
fn take_lock(root: &Path) -> io::Result<File> {
    let lock = File::create_new(root.with_extension(LOCK))?;
    lock.lock()?;
    Ok(lock)
}

/// Removes what killed runners left. Blocks.
pub fn sweep() {
    let Ok(entries) = crate::folders::temporary().and_then(|parent| Ok(parent.read_dir()?)) else {
        return;
    };
    for path in entries.flatten().map(|entry| entry.path()) {
        let named = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
        if named
            && path.extension().is_some_and(|ending| ending == LOCK)
            && let Ok(lock) = File::open(&path)
            && lock.try_lock().is_ok()
        {
            discard(&path.with_extension(""));
            let _ = fs::remove_file(&path);
        }
    }
}

fn discard(top: &Path) {
    // On Windows a file stays while it is open: in a process that is dying, or in a virus scanner.
    let mut removed = patiently(|| remove_tree(top));
    for _ in 0..40 {
        if !cfg!(windows) || removed.is_ok() || !top.exists() {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
        removed = remove_tree(top);
    }
    match removed {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(path = ?top, %error, "a scratch folder could not be removed");
        }
        _ => {}
    }
}

/// Windows keeps a file that is marked read-only, and counts a link to a folder as a folder.
fn remove_file(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| {
        if cfg!(unix) {
            return Err(error);
        }
        let found = path.symlink_metadata()?;
        if found.is_symlink() {
            return fs::remove_dir(path);
        }
        let mut permissions = found.permissions();
        #[allow(clippy::permissions_set_readonly_false, reason = "it is not reached on Unix")]
        permissions.set_readonly(false);
        fs::set_permissions(path, permissions).and_then(|()| fs::remove_file(path))
    })
}

/// Code chooses the depth and the modes, so this does not recurse: it moves each folder that it
/// finds up beside the top one, and empties it there.
fn remove_tree(top: &Path) -> io::Result<()> {
    let lifted = tempfile::Builder::new().prefix("lifted").tempdir_in(top)?.keep();
    let (mut pending, mut moved) = (vec![top.to_owned()], 0u64);
    while let Some(folder) = pending.pop() {
        for entry in folder.read_dir()? {
            let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
            if !kind.is_dir() {
                remove_file(&path)?;
            } else if path != lifted {
                #[cfg(unix)]
                fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
                moved += 1;
                pending.push(lifted.join(moved.to_string()));
                fs::rename(path, lifted.join(moved.to_string()))?;
            }
        }
        if folder != top {
            fs::remove_dir(folder)?;
        }
    }
    fs::remove_dir(lifted).and_then(|()| fs::remove_dir(top))
}
