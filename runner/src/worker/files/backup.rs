//! Copies of files in a mount with a write limit, made before code changes them, so that a call
//! which passes the limit can be undone.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::fs::{OpenOptions, Permissions};

use super::place::{Place, Stamp};
use super::scratch::{Scratch, ScratchRoot};
use crate::descriptors::patiently;

/// One call's copies. Dropping them blocks.
pub struct Backups {
    folder: Option<Scratch>,
    made: u64,
    /// The bytes that may still be copied.
    room: u64,
}

/// One file as it was.
pub struct Backup {
    copy: PathBuf,
    permissions: Permissions,
}

impl Backups {
    pub fn new(room: u64) -> Self {
        Self { folder: None, made: 0, room }
    }

    /// Copies the first `size` bytes of a file, if there is room.
    pub fn save(&mut self, place: &Place, path: &Path, size: u64) -> Option<Backup> {
        self.room = self.room.checked_sub(size)?;
        if self.folder.is_none() {
            self.folder = ScratchRoot::create().and_then(|root| root.scratch()).ok();
        }
        self.made += 1;
        let copy = self.folder.as_ref()?.work().join(self.made.to_string());
        let file = place.open(path, OpenOptions::new().read(true)).ok()?;
        let permissions = file.metadata().ok()?.permissions();
        let mut target = patiently(|| std::fs::File::create_new(&copy)).ok()?;
        io::copy(&mut file.into_std().take(size), &mut target).ok()?;
        Some(Backup { copy, permissions })
    }
}

impl Backup {
    /// Puts the file back at `path`, where it had the stamp `before`.
    pub fn restore(&self, place: &Place, path: &Path, before: &Stamp) -> io::Result<()> {
        let mut copy = patiently(|| std::fs::File::open(&self.copy))?;
        match place.file(path) {
            // Writing to another file would also change it under its other names.
            Some(now) if Stamp::of(&now).inode != before.inode => {
                place.at(path, |folder, name| folder.remove_file(name))?;
            }
            Some(_) => {}
            None => place.make_folders_above(path)?,
        }
        let file = place.open(path, OpenOptions::new().write(true).create(true).truncate(true))?;
        // It fails for another user's file, whose mode the code could not change either.
        let _ = file.set_permissions(self.permissions.clone());
        io::copy(&mut copy, &mut file.into_std()).map(drop)
    }
}
