//! Noticing that a path has come to name another file or folder.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

/// What a path led to when it was looked at.
pub struct Landmark {
    pub path: PathBuf,
    identity: Identity,
    /// Held open, so that no later file is given the same inode number.
    #[cfg(target_os = "linux")]
    pub held: std::fs::File,
}

/// A file's device and inode, where the system has them, and else the time when it was made.
type Identity = (Option<[u64; 2]>, Option<std::time::SystemTime>);

impl Landmark {
    #[cfg(target_os = "linux")]
    pub fn of(path: &Path) -> io::Result<Self> {
        use rustix::fs::{Mode, OFlags, open};
        let held = std::fs::File::from(open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        Ok(Self { path: path.into(), identity: identity(&held.metadata()?), held })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), identity: identity(&path.metadata()?) })
    }

    pub fn is_current(&self) -> bool {
        self.is(self.path.metadata())
    }

    /// Whether a look at some path found this very file or folder.
    pub fn is(&self, found: io::Result<Metadata>) -> bool {
        found.is_ok_and(|found| identity(&found) == self.identity)
    }
}

#[cfg(unix)]
fn identity(found: &Metadata) -> Identity {
    use std::os::unix::fs::MetadataExt;
    (Some([found.dev(), found.ino()]), None)
}

#[cfg(not(unix))]
fn identity(found: &Metadata) -> Identity {
    (None, found.created().ok())
}
