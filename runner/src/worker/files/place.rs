//! A folder or file whose changes a run returns, and safe ways to reach what is in it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, Metadata, OpenOptions};

use super::mounts::Mount;
use super::walk::{Found, walk};
use crate::worker::descriptors::patiently;

/// A worker's private working directory, or a read-write mount. Paths are relative to it.
#[derive(Clone)]
pub struct Place {
    folder: Arc<Dir>,
    /// For a mount of one file, its name in `folder`. Its path is the empty one.
    only: Option<OsString>,
    /// A mount's `path` and its real location.
    pub mounted: Option<(String, PathBuf)>,
    pub write_limit: Option<u64>,
}

/// A file's device and inode.
pub type Inode = [u64; 2];

/// Enough of a file's state to tell that it has changed.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub inode: Inode,
    pub size: u64,
    modified: Option<cap_std::time::SystemTime>,
    /// Unlike `modified`, code cannot set it back.
    changed: [i64; 2],
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let (inode, changed) = {
            use cap_std::fs::MetadataExt;
            ([metadata.dev(), metadata.ino()], [metadata.ctime(), metadata.ctime_nsec()])
        };
        #[cfg(not(unix))]
        let (inode, changed) = ([0; 2], [0; 2]);
        Self { inode, size: metadata.len(), modified: metadata.modified().ok(), changed }
    }
}

impl Place {
    pub fn private(folder: Arc<Dir>) -> Self {
        Self { folder, only: None, mounted: None, write_limit: None }
    }

    /// `None` if the mount is read-only.
    pub fn of(mount: &Mount) -> Option<Self> {
        Some(Self {
            folder: mount.folder.clone()?,
            only: mount.host.file_name().filter(|_| !mount.is_folder).map(Into::into),
            mounted: Some((mount.path.clone(), mount.host.clone())),
            write_limit: mount.write_limit,
        })
    }

    pub fn is_empty(&self) -> bool {
        super::walk::is_empty(&self.folder)
    }

    pub fn walk(&self, visit: &mut dyn FnMut(&Path, Found)) {
        if self.only.is_none() {
            walk(&self.folder, visit);
        } else if let Some(metadata) = self.file(Path::new("")) {
            visit(Path::new(""), Found::File(metadata));
        }
    }

    /// The name that a file is returned under.
    pub fn name(&self, path: &Path) -> String {
        let prefix = self.mounted.iter().map(|(prefix, _)| prefix.as_str().into());
        let parts: Vec<_> = prefix.chain(path.iter().map(OsStr::to_string_lossy)).collect();
        if parts.is_empty() { ".".into() } else { parts.join("/") }
    }

    /// The regular file at `path`, if there is one.
    pub fn file(&self, path: &Path) -> Option<Metadata> {
        self.at(path, |folder, name| folder.symlink_metadata(name)).ok().filter(Metadata::is_file)
    }

    /// Another run may be changing a shared mount, so what was opened is checked again.
    pub fn open(&self, path: &Path, options: &mut OpenOptions) -> io::Result<File> {
        options.follow(FollowSymlinks::No).nonblock(true);
        let file = self.at(path, |folder, name| folder.open_with(name, options))?;
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is no longer a regular file")),
        }
    }

    pub fn make_folders_above(&self, path: &Path) -> io::Result<()> {
        self.folder.create_dir_all(path.parent().unwrap_or(path))
    }

    /// Acts on the last part of `path`, in the folder that holds it. That folder is reached one
    /// part at a time, so no link is followed and no path is too long.
    pub fn at<T>(&self, path: &Path, act: impl Fn(&Dir, &OsStr) -> io::Result<T>) -> io::Result<T> {
        patiently(|| {
            let mut parts = self.only.iter().map(OsString::as_os_str).chain(path);
            let name = parts.next_back().ok_or(io::ErrorKind::IsADirectory)?;
            let mut above = None;
            for part in parts {
                above = Some(above.as_ref().unwrap_or(&*self.folder).open_dir_nofollow(part)?);
            }
            act(above.as_ref().unwrap_or(&self.folder), name)
        })
    }
}
