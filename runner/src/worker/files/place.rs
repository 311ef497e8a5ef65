//! A folder or file whose changes a run returns, and safe ways to reach what is in it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, Metadata, OpenOptions};

use super::mounts::Mount;
use super::walk::{Found, holds_only, walk, walk_where};
use crate::descriptors::patiently;

/// A worker's private working directory, or a read-write mount. Paths are relative to it.
#[derive(Clone)]
pub struct Place {
    folder: Arc<Dir>,
    /// For a mount of one file, its name in `folder`. Its path is the empty one.
    only: Option<OsString>,
    /// What its files' names begin with, such as a mount's `path`.
    prefix: Option<String>,
    /// Where it is on the host, if its files outlast the worker.
    pub host: Option<PathBuf>,
    /// Whether it is the temporary folder, where libraries keep things of their own.
    is_shared_with_libraries: bool,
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
        Self {
            folder,
            only: None,
            prefix: None,
            host: None,
            is_shared_with_libraries: false,
            write_limit: None,
        }
    }

    /// The worker's temporary folder and home, which lies beside its working directory.
    pub fn temporary(&self) -> io::Result<Self> {
        #[cfg(unix)]
        let open = || {
            use rustix::fs::{Mode, OFlags, openat};
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            Ok(Dir::from(openat(&self.folder, "../tmp", flags, Mode::empty())?))
        };
        #[cfg(not(unix))]
        let open = || self.folder.open_parent_dir(cap_std::ambient_authority())?.open_dir("tmp");
        let prefix = Some("/tmp".into());
        open().map(|folder: Dir| Self {
            prefix,
            is_shared_with_libraries: true,
            ..Self::private(folder.into())
        })
    }

    /// `None` if the mount is read-only.
    pub fn of(mount: &Mount) -> Option<Self> {
        Some(Self {
            folder: mount.folder.clone()?,
            only: mount.host.file_name().filter(|_| !mount.is_folder).map(Into::into),
            prefix: Some(mount.path.clone()),
            host: Some(mount.host.clone()).filter(|_| !mount.is_overlay()),
            is_shared_with_libraries: false,
            write_limit: mount.write_limit,
        })
    }

    /// What is mounted in the temporary folder, such as an interpreter, is not the code's.
    pub fn is_empty(&self) -> bool {
        let device = |found: Metadata| found.is_dir().then(|| Stamp::of(&found).inode[0]);
        let is_mounted = |name: &OsStr| {
            let own = self.folder.dir_metadata().ok().and_then(device);
            let its = self.folder.symlink_metadata(name).ok().and_then(device);
            own.zip(its).is_some_and(|(own, its)| own != its)
        };
        holds_only(&self.folder, |name| self.is_shared_with_libraries && is_mounted(name))
    }

    pub fn walk(&self, visit: &mut dyn FnMut(&Path, Found)) {
        if self.is_shared_with_libraries {
            // Hidden entries are caches and settings. Empty files and other devices are mounts.
            let device = self.folder.dir_metadata().map(|top| Stamp::of(&top).inode[0]).ok();
            let is_wanted = |name: &OsStr, found: &Metadata| {
                !name.as_encoded_bytes().starts_with(b".")
                    && (found.is_dir() || found.len() > 0)
                    && (!found.is_dir() || Some(Stamp::of(found).inode[0]) == device)
            };
            walk_where(&self.folder, &is_wanted, visit);
        } else if self.only.is_none() {
            walk(&self.folder, visit);
        } else if let Some(metadata) = self.file(Path::new("")) {
            visit(Path::new(""), Found::File(metadata));
        }
    }

    /// The name that a file is returned under.
    pub fn name(&self, path: &Path) -> String {
        let prefix = self.prefix.iter().map(|prefix| prefix.as_str().into());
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
