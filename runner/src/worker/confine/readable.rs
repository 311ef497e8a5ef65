//! What every worker may read: enough to run Python and its packages, and nothing personal.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::linked;
use crate::worker::files::trail::Trail;
use crate::worker::setup::environment::Variables;
use crate::worker::setup::interpreter::{FONT_FOLDERS, Interpreter};

/// The one device that may be written.
pub const NULL: &str = "/dev/null";

const SYSTEM: &[&str] = &[
    // Shared libraries that extension modules load.
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/local/lib64",
    "/lib",
    "/lib64",
    "/etc/ld.so.cache",
    "/etc/ld-musl-x86_64.path",
    "/etc/ld-musl-aarch64.path",
    // Only links, by which Debian and Fedora choose among libraries such as BLAS.
    "/etc/alternatives",
    // Without these, `TZ` silently gives UTC.
    "/usr/share/zoneinfo",
    "/etc/localtime",
    // `mimetypes` fails on any of these that exists and cannot be read.
    "/etc/mime.types",
    "/etc/httpd/mime.types",
    "/etc/httpd/conf/mime.types",
    "/etc/apache/mime.types",
    "/etc/apache2/mime.types",
    "/usr/local/etc/httpd/conf/mime.types",
    "/usr/local/etc/mime.types",
    // PyTorch complains without these. Polars takes the machine to have no memory, and spills.
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/sys/devices/system/cpu/possible",
    "/sys/devices/system/cpu/present",
    NULL,
    // Not `/dev/zero`: without Landlock, mapping it would give memory that the limit does not count.
    "/dev/random",
    "/dev/urandom",
];

/// Without a private root these are seen to exist, and libraries then fail unless they can read
/// them: threadpoolctl the first, and DuckDB the second. Each worker may read only its own.
pub const ABOUT_ITSELF: [&str; 2] = ["/proc/self/maps", "/proc/self/cgroup"];

/// The files that state the limits of the runner's control group, which are read next.
pub fn group_limits() -> Vec<PathBuf> {
    const FILES: [(&str, &str); 5] = [
        ("", "cpu.max"),
        ("", "memory.max"),
        ("cpu", "cpu.cfs_period_us"),
        ("cpu", "cpu.cfs_quota_us"),
        ("memory", "memory.limit_in_bytes"),
    ];
    let listed = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = listed.lines().filter_map(|line| line.splitn(3, ':').nth(2)).chain(["/"]);
    let files = groups.flat_map(|group| {
        FILES.map(|(kind, file)| PathBuf::from(format!("/sys/fs/cgroup/{kind}{group}/{file}")))
    });
    BTreeSet::from_iter(files).into_iter().filter(|file| file.is_file()).collect()
}

/// Beneath an installation's prefix: its own shared libraries and time zones, as conda has them.
const IN_PREFIX: [&str; 3] = ["lib", "lib64", "share/zoneinfo"];

/// Real paths, none beneath another, and the links by which they are known.
pub struct Readable {
    /// Each with whether it is a folder.
    pub paths: Vec<(PathBuf, bool)>,
    /// Each link's location and content.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Readable {
    pub fn of(interpreter: &Interpreter, variables: &Variables) -> Self {
        let system = SYSTEM.iter().chain(&FONT_FOLDERS).map(PathBuf::from);
        let installed =
            interpreter.prefixes.iter().flat_map(|at| IN_PREFIX.map(|part| at.join(part)));
        let mut named: Vec<_> =
            system.chain(installed).chain(interpreter.libraries.clone()).collect();
        named.sort();
        named.dedup();
        let shown: Vec<_> = named.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let search = variables.get("LD_LIBRARY_PATH").cloned().unwrap_or_default();
        named.extend(linked::find(&interpreter.libraries, &shown, &search));

        let (mut paths, mut links) = (Vec::new(), Vec::new());
        for path in named {
            if let Ok(found) = path.metadata() {
                let trail = Trail::of(&path);
                paths.push((trail.end, found.is_dir()));
                links.extend(trail.links);
            }
        }
        paths.sort();
        paths.dedup_by(|later, earlier| later.0.starts_with(&earlier.0));
        let shown = |path: &Path| paths.iter().any(|(folder, _)| path.starts_with(folder));
        links.retain(|(link, _)| !shown(link));
        links.sort();
        links.dedup();
        Self { paths, links }
    }
}
