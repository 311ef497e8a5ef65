//! A bounded walk of a folder that hostile code wrote, which follows no link.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};

use crate::descriptors::patiently;

const MAX_DEPTH: usize = 64;
const MAX_ENTRIES: usize = 200_000;

/// What a walk meets at a path.
pub enum Found {
    File(Metadata),
    Link,
    /// A folder that could not be searched to its end.
    Gap(io::Error),
}

/// Visits what is beneath `top`, in order of name, by paths that start there. Blocks.
pub fn walk(top: &Dir, visit: &mut dyn FnMut(&Path, Found)) {
    walk_where(top, &|_, _| true, visit);
}

/// As [`walk`], and passes over each entry that is not wanted, with all beneath it.
pub fn walk_where(top: &Dir, is_wanted: Wanted, visit: &mut dyn FnMut(&Path, Found)) {
    let mut walk = Walk { is_wanted, visit, path: PathBuf::new(), entries: 0 };
    let listed = walk.list(top, 0);
    walk.note(listed);
}

type Wanted<'a> = &'a dyn Fn(&OsStr, &Metadata) -> bool;

struct Walk<'a> {
    is_wanted: Wanted<'a>,
    visit: &'a mut dyn FnMut(&Path, Found),
    path: PathBuf,
    entries: usize,
}

impl Walk<'_> {
    fn list(&mut self, folder: &Dir, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("more than {MAX_DEPTH} folders deep")));
        }
        let room = MAX_ENTRIES.saturating_sub(self.entries);
        let entries = patiently(|| folder.entries())?;
        let names = entries.take(room + 1).map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        self.entries += names.len();
        names.sort_unstable();
        for name in names.iter().take(room) {
            self.path.push(name);
            let entered = self.enter(folder, name, depth);
            self.note(entered);
            self.path.pop();
        }
        match names.len() > room {
            true => Err(io::Error::other(format!("more than {MAX_ENTRIES} entries"))),
            false => Ok(()),
        }
    }

    fn enter(&mut self, folder: &Dir, name: &OsStr, depth: usize) -> io::Result<()> {
        let metadata = patiently(|| folder.symlink_metadata(name))?;
        if !(self.is_wanted)(name, &metadata) {
            return Ok(());
        }
        if metadata.is_dir() {
            self.list(&patiently(|| folder.open_dir_nofollow(name))?, depth + 1)?;
        } else if metadata.is_file() {
            (self.visit)(&self.path, Found::File(metadata));
        } else if metadata.is_symlink() {
            (self.visit)(&self.path, Found::Link);
        }
        Ok(())
    }

    fn note(&mut self, result: io::Result<()>) {
        match result {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                (self.visit)(&self.path, Found::Gap(error));
            }
            _ => {}
        }
    }
}

pub fn is_empty(folder: &Dir) -> bool {
    holds_only(folder, |_| false)
}

/// This is on the path of every reply, so it reads the held descriptor and opens nothing.
#[cfg(target_os = "linux")]
pub fn holds_only(folder: &Dir, is_ignored: impl Fn(&OsStr) -> bool) -> bool {
    use std::os::unix::ffi::OsStrExt;
    let is_nothing =
        |name: &[u8]| matches!(name, b"." | b"..") || is_ignored(OsStr::from_bytes(name));
    let mut buffer = [std::mem::MaybeUninit::uninit(); 512];
    let mut entries = rustix::fs::RawDir::new(folder, &mut buffer);
    if rustix::fs::seek(folder, rustix::fs::SeekFrom::Start(0)).is_err() {
        return false;
    }
    while let Some(entry) = entries.next() {
        if !entry.is_ok_and(|entry| is_nothing(entry.file_name().to_bytes())) {
            return false;
        }
    }
    true
}

#[cfg(not(target_os = "linux"))]
pub fn holds_only(folder: &Dir, is_ignored: impl Fn(&OsStr) -> bool) -> bool {
    let entries = folder.entries();
    entries.is_ok_and(|mut all| all.all(|entry| entry.is_ok_and(|it| is_ignored(&it.file_name()))))
}
