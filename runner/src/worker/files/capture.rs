//! Finds and reads the files that a run made or changed.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, Metadata, OpenOptions};
use rustc_hash::FxHashMap;

use super::mounts::Mounts;
use super::walk::{Found, walk};
use crate::config::Limits;
use crate::outcome::ReturnedFile;

const MAX_LISTED: usize = 10_000;

/// The places whose files a run returns: its private folder, then each read-write mount.
#[derive(Clone)]
pub struct Watched(Vec<Place>);

#[derive(Clone)]
struct Place {
    folder: Arc<Dir>,
    /// For a mount of one file, its name in `folder`.
    only: Option<OsString>,
    prefix: String,
    limit: Option<u64>,
}

/// The state of every watched file, by the path that it is returned under.
#[derive(Default)]
pub struct Snapshot(FxHashMap<(usize, PathBuf), Stamp>);

/// Size and times. The change time is one that code cannot set back.
type Stamp = (u64, Option<cap_std::time::SystemTime>, [i64; 2]);

impl Watched {
    pub fn new(private: Arc<Dir>, mounts: &Mounts) -> Self {
        let private = Place { folder: private, only: None, prefix: String::new(), limit: None };
        let mounted = mounts.all.iter().filter_map(|mount| {
            Some(Place {
                folder: mount.folder.clone()?,
                only: mount.host.file_name().filter(|_| !mount.is_folder).map(Into::into),
                prefix: mount.path.clone(),
                limit: mount.write_limit,
            })
        });
        Self([private].into_iter().chain(mounted).collect())
    }

    /// Whether anything that code writes outlives its worker.
    pub fn has_mounts(&self) -> bool {
        self.0.len() > 1
    }

    /// Whether there is certainly nothing to look at, which one cheap look can tell.
    pub fn is_bare(&self) -> bool {
        !self.has_mounts() && is_empty(&self.0[0].folder)
    }

    /// Blocks.
    pub fn snapshot(&self) -> Snapshot {
        let mut stamps = FxHashMap::default();
        for (index, place) in self.0.iter().enumerate() {
            place.walk(&mut |found| {
                stamps.insert((index, found.path.to_owned()), stamp(&found.metadata));
            });
        }
        Snapshot(stamps)
    }

    /// What differs from `before`. Blocks.
    pub fn changes(&self, before: &Snapshot, limits: &Limits) -> Vec<ReturnedFile> {
        let (mut files, mut total, mut unlisted) = (Vec::new(), 0, 0);
        for (index, place) in self.0.iter().enumerate() {
            let mut from_place = 0;
            let gaps = place.walk(&mut |found| {
                if before.0.get(&(index, found.path.to_owned())) == Some(&stamp(&found.metadata)) {
                    return;
                }
                if files.len() >= MAX_LISTED {
                    unlisted += 1;
                    return;
                }
                let size = found.metadata.len();
                let bounds = [
                    ("file_bytes", 0, limits.file_bytes),
                    ("write_limit_bytes", from_place, place.limit.unwrap_or(u64::MAX)),
                    ("total_file_bytes", total, limits.total_file_bytes),
                ];
                let content = match bounds.iter().find(|(_, used, most)| size > most - used) {
                    Some((name, _, most)) => Err(format!("over the limit {name} ({most})")),
                    None => read(&found).map_err(|error| format!("it cannot be read: {error}")),
                };
                if content.is_ok() {
                    total += size;
                    from_place += size;
                }
                files.push(returned(place.name(found.path), size, content));
            });
            for (path, reason) in gaps.into_iter().take(MAX_LISTED.saturating_sub(files.len()) + 1)
            {
                let reason = format!("this folder was not fully searched: {reason}");
                files.push(returned(place.name(&path), 0, Err(reason)));
            }
        }
        if unlisted > 0 {
            let reason = format!("{unlisted} more files, past the {MAX_LISTED} that a run lists");
            files.push(returned(".".into(), 0, Err(reason)));
        }
        files
    }
}

impl Place {
    fn walk(&self, visit: &mut dyn FnMut(Found)) -> Vec<(PathBuf, String)> {
        let Some(name) = &self.only else { return walk(&self.folder, visit) };
        if let Some(metadata) = self.folder.symlink_metadata(name).ok().filter(Metadata::is_file) {
            visit(Found { folder: &self.folder, name, path: Path::new(""), metadata });
        }
        Vec::new()
    }

    fn name(&self, path: &Path) -> String {
        let prefix = (!self.prefix.is_empty()).then(|| self.prefix.as_str().into());
        let parts: Vec<_> =
            prefix.into_iter().chain(path.iter().map(|p| p.to_string_lossy())).collect();
        if parts.is_empty() { ".".into() } else { parts.join("/") }
    }
}

fn stamp(metadata: &Metadata) -> Stamp {
    #[cfg(unix)]
    let changed = {
        use cap_std::fs::MetadataExt;
        [metadata.ctime(), metadata.ctime_nsec()]
    };
    #[cfg(not(unix))]
    let changed = [0; 2];
    (metadata.len(), metadata.modified().ok(), changed)
}

/// Another run may be changing a shared mount, so what was opened is checked again.
fn read(found: &Found) -> std::io::Result<Vec<u8>> {
    let mut options = OpenOptions::new();
    options.read(true).follow(FollowSymlinks::No).nonblock(true);
    let file = found.folder.open_with(found.name, &options)?;
    if !file.metadata()?.is_file() {
        return Err(std::io::Error::other("it is no longer a regular file"));
    }
    let mut data = Vec::with_capacity(found.metadata.len() as usize);
    file.take(found.metadata.len()).read_to_end(&mut data)?;
    Ok(data)
}

fn returned(path: String, size: u64, content: Result<Vec<u8>, String>) -> ReturnedFile {
    let media_type = mime_guess::from_path(&path).first_raw().unwrap_or("application/octet-stream");
    let omitted = content.as_ref().err().cloned();
    ReturnedFile {
        path,
        media_type: media_type.into(),
        size,
        data: content.ok(),
        host: None,
        omitted,
    }
}

/// This is on the path of every reply, so it reads the held descriptor and opens nothing.
#[cfg(target_os = "linux")]
pub fn is_empty(folder: &Dir) -> bool {
    let mut buffer = [std::mem::MaybeUninit::uninit(); 512];
    let mut entries = rustix::fs::RawDir::new(folder, &mut buffer);
    if rustix::fs::seek(folder, rustix::fs::SeekFrom::Start(0)).is_err() {
        return false;
    }
    while let Some(entry) = entries.next() {
        if !entry.is_ok_and(|entry| matches!(entry.file_name().to_bytes(), b"." | b"..")) {
            return false;
        }
    }
    true
}

#[cfg(not(target_os = "linux"))]
pub fn is_empty(folder: &Dir) -> bool {
    folder.entries().is_ok_and(|mut entries| entries.next().is_none())
}
