//! What `/proc` says of a worker's process. Where there is no `/proc`, it holds nothing.

/// What a process holds that no resource limit counts.
#[derive(Default)]
pub struct Holdings {
    pub threads: u64,
    /// In files that are open but have no name.
    pub unlinked_bytes: u64,
}

/// Asks `/proc` what a process holds.
#[cfg(unix)]
pub fn holdings(pid: u32, count_files: bool) -> Holdings {
    use std::os::unix::fs::MetadataExt;

    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let open = count_files.then(|| std::fs::read_dir(format!("/proc/{pid}/fd")).ok()).flatten();
    let files = open.into_iter().flatten().flat_map(|entry| std::fs::metadata(entry?.path()));
    let unlinked = files.filter(|file| file.is_file() && file.nlink() == 0);
    let by_inode: std::collections::BTreeMap<_, _> =
        unlinked.map(|file| (file.ino(), file.len())).collect();
    Holdings {
        threads: field(&status, "Threads:").unwrap_or(0).into(),
        unlinked_bytes: by_inode.values().fold(0, |sum, size| sum.saturating_add(*size)),
    }
}

#[cfg(not(unix))]
pub fn holdings(_pid: u32, _count_files: bool) -> Holdings {
    Holdings::default()
}

/// A number from a file such as `/proc/PID/status`.
#[cfg(unix)]
pub fn field(text: &str, name: &str) -> Option<u32> {
    text.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
}
