//! System calls as data. Confinement has to be applied inside the interpreter, after the fork, so
//! the runner lists the calls and the shim only makes them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::c_long;
use serde::Serialize;

/// The descriptor that the first `open` returns once all but the standard three are closed.
pub const FIRST_FREE: i32 = 3;

/// The first of those that hold a worker's own files in `/proc`. A rule lasts only as long as the
/// kernel remembers the file.
pub const HELD: i32 = 58;
/// Kept by a template with a private root, and by its workers until they are confined: the mount
/// namespace that still shows the host.
pub const HOST_VIEW: i32 = 60;
/// The host's `/proc` in such a template. A worker swaps it for its own mount namespace.
pub const OWN_VIEW: i32 = 61;
/// Where the shim puts the descriptors that the runner passes.
pub const RULESET: i32 = 62;
pub const CHANNEL: i32 = 63;

/// Calls to make in order, each with what it is for.
#[derive(Clone, Default, Serialize)]
pub struct Steps(Vec<(String, Vec<Argument>)>);

/// A register's value, or memory in hexadecimal to pass a pointer to.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Argument {
    Number(i64),
    Memory(String),
}

/// `call!(steps, "purpose", SYS_name, arguments...)`
macro_rules! call {
    ($steps:expr, $purpose:expr, $call:ident $(, $argument:expr)* $(,)?) => {
        $steps.push($purpose, libc::$call, vec![$($crate::worker::confine::steps::Argument::from($argument)),*])
    };
}
pub(super) use call;

impl Steps {
    pub fn push(&mut self, purpose: &str, call: c_long, mut arguments: Vec<Argument>) {
        arguments.insert(0, Argument::Number(call));
        self.0.push((purpose.into(), arguments));
    }

    pub fn open(&mut self, purpose: &str, path: &Path, flags: i32) {
        call!(self, purpose, SYS_openat, libc::AT_FDCWD, path, flags, 0o444);
    }

    pub fn close(&mut self, descriptor: i32) {
        call!(self, "close a descriptor", SYS_close, descriptor);
    }

    /// Gives what was just opened the number `place`.
    pub fn keep_as(&mut self, place: i32) {
        call!(self, "keep a descriptor", SYS_dup3, FIRST_FREE, place, libc::O_CLOEXEC);
        self.close(FIRST_FREE);
    }

    /// Lets code use what was just opened, in the ways that `access` names.
    pub fn allow_opened(&mut self, access: u64) {
        const PATH_BENEATH: i32 = 1;
        let rule = [&access.to_ne_bytes()[..], &FIRST_FREE.to_ne_bytes()].concat();
        let purpose = "add a Landlock rule";
        call!(self, purpose, SYS_landlock_add_rule, RULESET, PATH_BENEATH, &rule[..], 0);
    }

    pub fn allow(&mut self, path: &str, access: u64) {
        self.open("open a private folder", path.as_ref(), libc::O_PATH);
        self.allow_opened(access);
        self.close(FIRST_FREE);
    }

    pub fn load_filter(&mut self, flags: u64, filter: &[u8]) {
        call!(self, "apply seccomp", SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, filter);
    }

    pub fn close_range(&mut self, first: i32, last: i32) {
        call!(self, "close inherited descriptors", SYS_close_range, first, last, 0);
    }

    pub fn make_folder(&mut self, path: &Path) {
        call!(self, &format!("create {path:?}"), SYS_mkdirat, libc::AT_FDCWD, path, 0o755);
    }

    /// Something to mount a file or a folder on.
    pub fn make_mount_point(&mut self, path: &Path, is_folder: bool) {
        if is_folder {
            return self.make_folder(path);
        }
        let purpose = format!("create {path:?}");
        call!(self, &purpose, SYS_mknodat, libc::AT_FDCWD, path, libc::S_IFREG | 0o444, 0);
    }

    pub fn bind(&mut self, source: &Path, target: &Path) {
        let flags = libc::MS_BIND | libc::MS_REC;
        call!(self, &format!("mount {source:?}"), SYS_mount, source, target, 0, flags, 0);
    }

    pub fn mount_tmpfs(&mut self, target: &Path, options: &str) {
        let flags = libc::MS_NOSUID | libc::MS_NODEV;
        call!(self, "mount a tmpfs", SYS_mount, "tmpfs", target, "tmpfs", flags, options);
    }

    pub fn prctl(&mut self, purpose: &str, option: i32, value: i32) {
        call!(self, purpose, SYS_prctl, option, value, 0, 0, 0);
    }

    pub fn die_with_parent(&mut self) {
        self.prctl("set the parent-death signal", libc::PR_SET_PDEATHSIG, libc::SIGKILL);
    }

    pub fn drop_capabilities(&mut self) {
        const VERSION_3: u32 = 0x2008_0522;
        let header = [VERSION_3.to_ne_bytes(), [0; 4]].concat();
        call!(self, "drop capabilities", SYS_capset, &header[..], &[0u8; 24][..]);
    }
}

impl From<&[u8]> for Argument {
    fn from(bytes: &[u8]) -> Self {
        let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
        Self::Memory(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect())
    }
}

/// Python's `bytes` end with the NUL that a C string needs.
impl From<&Path> for Argument {
    fn from(path: &Path) -> Self {
        path.as_os_str().as_bytes().into()
    }
}

impl From<&str> for Argument {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

macro_rules! numbers {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Argument {
            fn from(number: $kind) -> Self {
                Self::Number(number as i64)
            }
        }
    )*};
}
numbers!(i32, u32, u64, usize);
