//! Telling whether a path still names the same file, with the same content.

use std::fs::Metadata;
#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

/// Which file it is, whatever it is called.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Identity(#[cfg(unix)] (u64, u64), #[cfg(not(unix))] Option<SystemTime>);

impl Identity {
    pub fn of(found: &Metadata) -> Self {
        #[cfg(unix)]
        return Self((found.dev(), found.ino()));
        #[cfg(not(unix))]
        return Self(found.created().ok());
    }
}

/// Differs after any write, rename or swap of a link on the way to the file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub identity: Identity,
    length: u64,
    modified: Option<SystemTime>,
    /// Unlike `modified`, this cannot be set back, as `cp -p` and `rsync` do.
    #[cfg(unix)]
    changed: (i64, i64),
}

impl Stamp {
    /// None unless `path` leads to a regular file.
    pub fn of(path: &Path) -> Option<Self> {
        let found = path.metadata().ok().filter(Metadata::is_file)?;
        Some(Self {
            identity: Identity::of(&found),
            length: found.len(),
            modified: found.modified().ok(),
            #[cfg(unix)]
            changed: (found.ctime(), found.ctime_nsec()),
        })
    }
}
