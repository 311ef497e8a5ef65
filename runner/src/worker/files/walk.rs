//! A bounded walk of a folder that hostile code wrote, which follows no link.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};

pub const MAX_DEPTH: usize = 64;
pub const MAX_ENTRIES: usize = 200_000;

/// A regular file.
pub struct Found<'a> {
    pub folder: &'a Dir,
    pub name: &'a OsStr,
    /// From the top of the walk.
    pub path: &'a Path,
    pub metadata: Metadata,
}

/// Visits every regular file, in order of name. Returns the folders that it could not finish,
/// each with the reason.
pub fn walk(top: &Dir, visit: &mut dyn FnMut(Found)) -> Vec<(PathBuf, String)> {
    let mut walk = Walk { visit, path: PathBuf::new(), entries: 0, gaps: Vec::new() };
    let listed = walk.list(top, 0);
    walk.note(listed);
    walk.gaps
}

struct Walk<'a> {
    visit: &'a mut dyn FnMut(Found),
    path: PathBuf,
    entries: usize,
    gaps: Vec<(PathBuf, String)>,
}

impl Walk<'_> {
    fn list(&mut self, folder: &Dir, depth: usize) -> std::io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(std::io::Error::other(format!("more than {MAX_DEPTH} folders deep")));
        }
        let room = MAX_ENTRIES.saturating_sub(self.entries);
        let names = folder.entries()?.take(room + 1).map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<std::io::Result<Vec<_>>>()?;
        self.entries += names.len();
        names.sort_unstable();
        for name in names.iter().take(room) {
            self.path.push(name);
            let entered = self.enter(folder, name, depth);
            self.note(entered);
            self.path.pop();
        }
        match names.len() > room {
            true => Err(std::io::Error::other(format!("more than {MAX_ENTRIES} entries"))),
            false => Ok(()),
        }
    }

    fn enter(&mut self, folder: &Dir, name: &OsStr, depth: usize) -> std::io::Result<()> {
        let metadata = folder.symlink_metadata(name)?;
        if metadata.is_dir() {
            self.list(&folder.open_dir_nofollow(name)?, depth + 1)?;
        } else if metadata.is_file() {
            (self.visit)(Found { folder, name, path: &self.path, metadata });
        }
        Ok(())
    }

    fn note(&mut self, result: std::io::Result<()>) {
        match result {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                self.gaps.push((self.path.clone(), error.to_string()));
            }
            _ => {}
        }
    }
}
