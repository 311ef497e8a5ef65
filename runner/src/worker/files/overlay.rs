//! An overlay is a private copy of a host file or folder, which one worker gets to write to.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_DEPTH: usize = 60;
const MAX_ENTRIES: usize = 100_000;

/// Copies regular files, folders and links, within `most` bytes. Blocks.
pub fn copy(from: &Path, to: &Path, most: u64) -> Result<()> {
    Copier { most, bytes: 0, entries: 0 }.copy(from, to, 0)
}

struct Copier {
    most: u64,
    bytes: u64,
    entries: usize,
}

impl Copier {
    fn copy(&mut self, from: &Path, to: &Path, depth: usize) -> Result<()> {
        let found = from.symlink_metadata().with_context(|| format!("cannot read {from:?}"))?;
        self.entries += 1;
        ensure!(
            self.entries <= MAX_ENTRIES && depth <= MAX_DEPTH,
            "an overlay may have {MAX_ENTRIES} entries, {MAX_DEPTH} folders deep"
        );
        if found.is_dir() {
            fs::create_dir(to)?;
            for entry in from.read_dir().with_context(|| format!("cannot read {from:?}"))? {
                let name = entry?.file_name();
                self.copy(&from.join(&name), &to.join(&name), depth + 1)?;
            }
        } else if found.is_file() {
            self.bytes += found.len();
            ensure!(
                self.bytes <= self.most,
                "an overlay is a copy, and this one is larger than scratch_bytes ({})",
                self.most
            );
            let copied = || {
                let mut file = fs::File::create_new(to)?;
                std::io::copy(&mut fs::File::open(from)?, &mut file)?;
                found.modified().and_then(|time| file.set_modified(time))
            };
            copied().with_context(|| format!("cannot copy {from:?}"))?;
        }
        // Unconfined code could write through one that leads back to the host's file.
        #[cfg(unix)]
        if found.is_symlink()
            && let Ok(target) = from.read_link()
            && target.is_relative()
        {
            std::os::unix::fs::symlink(target, to)?;
        }
        Ok(())
    }
}
