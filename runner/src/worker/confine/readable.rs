//! What every worker may read: enough to run Python and its packages, and nothing personal.

use std::path::{Path, PathBuf};

use crate::worker::files::trail::Trail;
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
    NULL,
    "/dev/urandom",
];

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
    pub fn of(interpreter: &Interpreter) -> Self {
        let system = SYSTEM.iter().chain(&FONT_FOLDERS).map(PathBuf::from);
        let installed =
            interpreter.prefixes.iter().flat_map(|at| IN_PREFIX.map(|part| at.join(part)));
        let mut named: Vec<_> =
            system.chain(installed).chain(interpreter.libraries.clone()).collect();
        named.sort();
        named.dedup();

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
