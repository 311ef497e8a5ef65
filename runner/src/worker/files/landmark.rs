//! Noticing that a path has come to name another file or folder.

#[cfg(unix)]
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

/// A file's device and inode, or on Windows its volume and index.
type Identity = [u64; 2];

impl Landmark {
    #[cfg(target_os = "linux")]
    pub fn of(path: &Path) -> io::Result<Self> {
        use rustix::fs::{Mode, OFlags, open};
        let held = std::fs::File::from(open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        Ok(Self { path: path.into(), identity: identity(&held.metadata()?), held })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), identity: identity_at(path, true)? })
    }

    pub fn is_current(&self) -> bool {
        self.is_at(&self.path, true)
    }

    /// Whether `path` names this very file or folder, or with `follow`, is a link to it.
    pub fn is_at(&self, path: &Path, follow: bool) -> bool {
        identity_at(path, follow).is_ok_and(|found| found == self.identity)
    }

    /// Whether a look at some path found this very file or folder.
    #[cfg(target_os = "linux")]
    pub fn is(&self, found: io::Result<Metadata>) -> bool {
        found.is_ok_and(|found| identity(&found) == self.identity)
    }
}

#[cfg(unix)]
fn identity(found: &Metadata) -> Identity {
    use std::os::unix::fs::MetadataExt;
    [found.dev(), found.ino()]
}

#[cfg(unix)]
fn identity_at(path: &Path, follow: bool) -> io::Result<Identity> {
    Ok(identity(&if follow { path.metadata() } else { path.symlink_metadata() }?))
}

/// Only an open file tells its index. The time when it was made would not do: Windows gives that to
/// a new file that takes an old one's name.
#[cfg(windows)]
fn identity_at(path: &Path, follow: bool) -> io::Result<Identity> {
    use std::os::windows::fs::OpenOptionsExt;

    use cap_fs_ext::MetadataExt;
    use windows_sys::Win32::Storage::FileSystem::{
        FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT,
    };

    let flags = FILE_FLAG_BACKUP_SEMANTICS | if follow { 0 } else { FILE_FLAG_OPEN_REPARSE_POINT };
    let file = std::fs::File::options().access_mode(0).custom_flags(flags).open(path)?;
    let found = cap_std::fs::Metadata::from_file(&file)?;
    Ok([found.dev(), found.ino()])
}
