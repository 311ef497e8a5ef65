//! The paths to mounts that are the same in every tier.
//!
//! In a private root the working directory is `/output`, so `../input` leads to the mount at
//! `/input`. Elsewhere, links beside the working directory make that so.

use std::io;

use super::mounts::{Mount, Mounts};
use super::scratch::Scratch;

impl Mounts {
    /// How code reaches `mount` from its working directory. There is no such way from a working
    /// directory on the host, nor on Windows, where making a link takes a privilege.
    pub fn relative_path(&self, mount: &Mount) -> Option<String> {
        (cfg!(unix) && self.working_directory(true).is_none()).then(|| format!("..{}", mount.path))
    }

    /// Makes each relative path lead to its mount, before the worker has had any code.
    pub(in crate::worker) fn link_beside(&self, scratch: &Scratch) -> io::Result<()> {
        for mount in self.all.iter().filter(|mount| self.relative_path(mount).is_some()) {
            let link = scratch.path.join(mount.path.trim_start_matches('/'));
            if !link.is_symlink() {
                std::fs::create_dir_all(link.parent().unwrap_or(&link))?;
                #[cfg(unix)]
                std::os::unix::fs::symlink(mount.seen_at(false), link)?;
            }
        }
        Ok(())
    }
}
