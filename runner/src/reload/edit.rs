//! What an edit of the configuration amounts to, and whether it is finished.

use std::path::Path;

use crate::config::{Config, Mode, PolicyConfig};

/// Whether `new` has lost a policy, a pin or a setting, as any part of a file would have.
pub(super) fn drops_a_rule(old: &Config, new: &Config) -> bool {
    let absent = PolicyConfig::default();
    old.policies.iter().filter(|(_, old)| old.mode != Mode::Off).any(|(name, old)| {
        let new = new.policies.get(name).unwrap_or(&absent);
        (old.component.is_some() && new.component.is_none())
            || (old.sha256.is_some() && new.sha256.is_none())
            || old.settings.keys().any(|key| !new.settings.contains_key(key))
    })
}

/// Whether `new` is what a writer that died would leave: the start of the old text, nothing at
/// all, or text that stops in mid-line.
pub(super) fn looks_cut_short(old: &str, new: &str) -> bool {
    old.starts_with(new) || new.trim().is_empty() || (old.ends_with('\n') && !new.ends_with('\n'))
}

/// The keys that differ and that only take effect at start-up, such as `limits.timeout_seconds`.
pub(super) fn needing_restart(started: &Config, new: &Config) -> Vec<String> {
    let tree = |config| serde_json::to_value(config).unwrap_or_default();
    let (old, new) = (tree(started), tree(new));
    let mut keys = Vec::new();
    for key in differing(&old, &new).into_iter().filter(|key| *key != "policies") {
        match differing(&old[key], &new[key]) {
            inner if inner.is_empty() => keys.push(key.to_owned()),
            inner => keys.extend(inner.iter().map(|inner| format!("{key}.{inner}"))),
        }
    }
    keys
}

fn differing<'a>(old: &'a serde_json::Value, new: &'a serde_json::Value) -> Vec<&'a str> {
    let keys =
        [old, new].into_iter().filter_map(|value| value.as_object()).flat_map(|map| map.keys());
    let mut keys: Vec<_> = keys.map(String::as_str).filter(|key| old[key] != new[key]).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// Whether any process has the file open for writing: the kernel grants a read lease only if none
/// has. It answers only the file's owner, or root; for others this is false.
#[cfg(target_os = "linux")]
pub(super) fn is_being_written(path: &Path) -> bool {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;
    const F_SETSIG: libc::c_int = 10;

    // NFS refuses a lease with the same error whenever it holds no delegation.
    if rustix::fs::statfs(path).is_ok_and(|disk| !grants_leases(disk.f_type as u32)) {
        return false;
    }
    let opened = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let Ok(file) = opened else { return false };
    // SAFETY: these commands take an integer, and `file` keeps the descriptor open.
    let control =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // A writer who comes while we hold the lease raises a signal. SIGIO would end the process;
    // SIGURG is ignored.
    if control(F_SETSIG, libc::SIGURG) != 0 {
        return false;
    }
    if control(libc::F_SETLEASE, libc::F_RDLCK) != 0 {
        return std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock;
    }
    control(libc::F_SETLEASE, libc::F_UNLCK);
    false
}

/// False for NFS and the two SMB clients, by the magic numbers of statfs(2).
#[cfg(target_os = "linux")]
fn grants_leases(file_system: u32) -> bool {
    !matches!(file_system, 0x6969 | 0xff53_4d42 | 0xfe53_4d42)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_being_written(_path: &Path) -> bool {
    false
}
