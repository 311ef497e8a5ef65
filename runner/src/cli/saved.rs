//! Puts a run's files in a folder that did not exist before, so nothing is overwritten.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use codeward::config::Limits;
use codeward::outcome::ReturnedFile;

use super::report::note;

const FOLDER: &str = "codeward-output";

/// Where one run saves its files. The name is its own, so that runs side by side never share it,
/// and it is changed for a plain one afterwards.
pub struct Output(PathBuf);

impl Output {
    /// In the working directory, or in the temporary one if that cannot be written.
    pub fn new() -> Result<Self> {
        #[cfg(unix)]
        let is_writable = rustix::fs::access(".", rustix::fs::Access::WRITE_OK).is_ok();
        #[cfg(not(unix))]
        let is_writable = tempfile::tempfile_in(".").is_ok();
        let parent = if is_writable { PathBuf::new() } else { std::env::temp_dir() };
        let random = getrandom::u64().map_err(|error| anyhow::anyhow!("{error}"))?;
        Ok(Self(parent.join(format!("{FOLDER}-{random:016x}"))))
    }

    /// It is made only if there is a file to save.
    pub fn folder(&self) -> PathBuf {
        self.0.clone()
    }

    /// Moves the files that fit the limits into the outcome. The others stay on disk.
    pub fn inline(&self, files: &mut [ReturnedFile], limits: &Limits) {
        let mut room = limits.total_file_bytes;
        for file in files {
            let Some(host) = file.host.take() else { continue };
            let passed = match file.size {
                size if size > limits.file_bytes => Some(("file_bytes", limits.file_bytes)),
                size if size > room => Some(("total_file_bytes", limits.total_file_bytes)),
                _ => None,
            };
            let content = match passed {
                Some((name, most)) => Err(format!("over the limit {name} ({most})")),
                None => read(&host, file.size).map_err(|e| format!("it cannot be read: {e}")),
            };
            match content {
                Ok(data) => {
                    room -= file.size;
                    file.data = Some(data);
                    self.remove(&host);
                }
                Err(reason) => (file.omitted, file.host) = (Some(reason), Some(host)),
            }
        }
    }

    /// Gives the folder, if there is one, the first plain name that is free.
    pub fn publish(&self, files: &mut [ReturnedFile]) {
        if !self.0.is_dir() {
            return;
        }
        let Some(folder) = self.rename() else { return };
        for host in files.iter_mut().filter_map(|file| file.host.as_mut()) {
            if let Ok(within) = host.strip_prefix(&self.0) {
                *host = folder.join(within);
            }
        }
    }

    fn rename(&self) -> Option<PathBuf> {
        let numbered = (2..10_000).map(|number| format!("{FOLDER}-{number}"));
        for name in [FOLDER.into()].into_iter().chain(numbered) {
            let folder = self.0.with_file_name(name);
            match std::fs::create_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => {
                    // Making it has claimed the name. Windows renames over no folder.
                    made.and_then(|()| {
                        if cfg!(windows) { std::fs::remove_dir(&folder) } else { Ok(()) }
                    })
                    .ok()?;
                    return std::fs::rename(&self.0, &folder).ok().map(|()| folder);
                }
            }
        }
        None
    }

    /// Removes a saved file, and the folders that this leaves empty. A mount's file stays.
    fn remove(&self, file: &Path) {
        if file.starts_with(&self.0) && std::fs::remove_file(file).is_ok() {
            let mut above = file.ancestors().skip(1).take_while(|at| at.starts_with(&self.0));
            let _ = above.try_for_each(std::fs::remove_dir);
        }
    }
}

/// Tells a person what became of one file.
pub fn announce(file: &ReturnedFile) {
    let ReturnedFile { path, size, host, omitted, .. } = file;
    let reason = omitted.as_deref().unwrap_or_default();
    note(&match host {
        Some(host) if !is_in_output_folder(host) => format!("wrote {path} ({size} bytes)"),
        Some(host) => format!("saved {} ({size} bytes)", host.display()),
        None if path == "." => format!("note: {reason}"),
        None => format!("not saved: {path}: {reason}"),
    });
}

/// Any other file is a mount's, and was written in place.
fn is_in_output_folder(host: &Path) -> bool {
    host.strip_prefix(std::env::temp_dir()).unwrap_or(host).to_string_lossy().starts_with(FOLDER)
}

fn read(path: &Path, size: u64) -> std::io::Result<Vec<u8>> {
    let mut data = Vec::new();
    std::fs::File::open(path)?.take(size).read_to_end(&mut data)?;
    Ok(data)
}
