//! What a process holds that no resource limit counts. Where there is no `/proc`, it is nothing.

use std::collections::HashMap;

/// A regular file that a process has open for writing.
pub struct OpenFile {
    pub size: u64,
    pub has_name: bool,
}

pub fn threads(pid: u32) -> u32 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    field(&status, "Threads:").unwrap_or(0)
}

/// By device and inode. Blocks.
#[cfg(unix)]
pub fn files_being_written(pid: u32) -> HashMap<[u64; 2], OpenFile> {
    use std::os::unix::fs::MetadataExt;

    let open = crate::descriptors::patiently(|| std::fs::read_dir(format!("/proc/{pid}/fd")));
    // The mode of each link there shows how its file was opened.
    let is_for_writing =
        |link: &std::fs::DirEntry| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
    let links = open.into_iter().flatten().flatten().filter(is_for_writing);
    let files = links.flat_map(|link| std::fs::metadata(link.path()));
    let described = |file: std::fs::Metadata| {
        ([file.dev(), file.ino()], OpenFile { size: file.len(), has_name: file.nlink() > 0 })
    };
    files.filter(|file| file.is_file()).map(described).collect()
}

#[cfg(not(unix))]
pub fn files_being_written(_pid: u32) -> HashMap<[u64; 2], OpenFile> {
    HashMap::new()
}

/// A number from a file such as `/proc/PID/status`.
pub fn field(text: &str, name: &str) -> Option<u32> {
    text.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
}
