//! Where a path really leads, and by which symbolic links.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// As in Linux.
const MAX_LINKS: usize = 40;

type ReadLink<'a> = &'a mut dyn FnMut(&Path) -> Option<PathBuf>;

/// A resolved path. Its last parts need not exist.
pub struct Trail {
    /// Each link followed: its real location, and its content.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The real location of the path.
    pub end: PathBuf,
}

/// What each step was found to be, for resolving many paths that begin alike at one time.
#[derive(Default)]
pub struct Seen(HashMap<OsString, Option<PathBuf>>);

impl Trail {
    pub fn of(path: &Path) -> Self {
        Self::with(path, &mut Seen::default())
    }

    pub fn with(path: &Path, Seen(seen): &mut Seen) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let trail = Self::by(&path, &mut |step| {
            seen.entry(step.into()).or_insert_with(|| step.read_link().ok()).clone()
        });
        if cfg!(target_os = "linux") { trail } else { Self { end: as_stored(trail.end), ..trail } }
    }

    /// Resolves an absolute path in another view of the files, whose links `read_link` reads.
    pub fn by(path: &Path, read_link: ReadLink) -> Self {
        let mut trail = Self { links: Vec::new(), end: PathBuf::new() };
        trail.follow(path, read_link);
        trail
    }

    /// Whether whoever can write beneath `folder` can change what the path leads to or holds.
    pub fn touches(&self, folder: &Path) -> bool {
        overlap(&self.end, folder) || self.links.iter().any(|(link, _)| link.starts_with(folder))
    }

    fn follow(&mut self, path: &Path, read_link: ReadLink) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.end.pop()),
                Component::Prefix(_) | Component::RootDir => self.end.push(part),
                Component::Normal(name) => {
                    self.end.push(name);
                    match read_link(&self.end) {
                        Some(target) if self.links.len() < MAX_LINKS => {
                            self.links.push((self.end.clone(), target.clone()));
                            self.end.pop();
                            self.follow(&target, read_link);
                        }
                        _ => {}
                    }
                }
            }
        }
    }
}

/// One spelling for a path, where case, short names or a prefix give it several.
fn as_stored(path: PathBuf) -> PathBuf {
    let respelt = path.ancestors().find_map(|existing| {
        let mut stored = dunce::canonicalize(existing).ok()?;
        stored.extend(path.strip_prefix(existing).ok()?);
        Some(stored)
    });
    respelt.unwrap_or(path)
}

/// Whether one path is the other, or beneath it.
pub fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}
