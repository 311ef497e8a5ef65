//! Where a path really leads, and by which symbolic links.

use std::path::{Component, Path, PathBuf};

/// As in Linux.
const MAX_LINKS: usize = 40;

/// A resolved path. Its last parts need not exist.
pub struct Trail {
    /// Each link followed: its real location, and its content.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The real location of the path.
    pub end: PathBuf,
}

impl Trail {
    pub fn of(path: &Path) -> Self {
        let mut trail = Self { links: Vec::new(), end: PathBuf::new() };
        trail.follow(&std::path::absolute(path).unwrap_or_else(|_| path.into()));
        trail
    }

    /// Whether whoever can write beneath `folder` can change what the path leads to or holds.
    pub fn touches(&self, folder: &Path) -> bool {
        overlap(&self.end, folder) || self.links.iter().any(|(link, _)| link.starts_with(folder))
    }

    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.end.pop()),
                Component::Prefix(_) | Component::RootDir => self.end.push(part),
                Component::Normal(name) => {
                    self.end.push(name);
                    match self.end.read_link() {
                        Ok(target) if self.links.len() < MAX_LINKS => {
                            self.links.push((self.end.clone(), target.clone()));
                            self.end.pop();
                            self.follow(&target);
                        }
                        _ => {}
                    }
                }
            }
        }
    }
}

/// Whether one path is the other, or beneath it.
pub fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}
