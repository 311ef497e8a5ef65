//! Landlock: which files a worker may open, and for what.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd,
    Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, make_bitflags,
};

use super::readable::{NULL, Readable};
use crate::worker::files::mounts::Mounts;
use crate::worker::files::scratch::Scratch;

/// Linux 5.19. Before it, no file could be moved between folders.
const OLDEST_ABI: u32 = 2;
/// Later versions guard only sockets, which seccomp refuses outright.
const NEWEST_ABI: u32 = 6;
const WAY_OUT: &str = "on a host that is already a sandbox, set isolation = \"process\"";

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | MakeSym | RemoveFile
        | RemoveDir | Refer
});

/// The version to use, or why there is none.
pub fn usable_abi(cap: Option<u32>) -> Result<u32> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory and only returns a number.
    let answer =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) };
    let Ok(abi) = u32::try_from(answer) else {
        let error = std::io::Error::last_os_error();
        let remedy = match error.raw_os_error() {
            Some(libc::EOPNOTSUPP) => "add `landlock` to the kernel's `lsm=` boot parameter",
            _ => {
                "use Linux 5.19 or later, under a seccomp profile that allows the landlock_* calls"
            }
        };
        bail!("Landlock is not available ({error}): {remedy}; or, {WAY_OUT}");
    };
    let abi = abi.min(cap.unwrap_or(NEWEST_ABI)).min(NEWEST_ABI);
    ensure!(
        abi >= OLDEST_ABI,
        "Landlock ABI {abi} is too old: {OLDEST_ABI} (Linux 5.19) is needed; or, {WAY_OUT}"
    );
    Ok(abi)
}

/// The rules that all workers share. Their paths are opened once.
pub struct Rules {
    abi: ABI,
    shared: Vec<(PathFd, BitFlags<AccessFs>)>,
}

impl Rules {
    pub fn new(abi: u32, readable: &Readable, mounts: &Mounts) -> Result<Self> {
        let mut rules = Self { abi: ABI::from(abi as i32), shared: Vec::new() };
        let system =
            readable.paths.iter().map(|(path, folder)| (path, path == Path::new(NULL), *folder));
        let mounted = mounts.all.iter().map(|mount| (&mount.host, mount.writable, mount.is_folder));
        for (path, writable, is_folder) in system.chain(mounted) {
            let possible = if is_folder { AccessFs::from_all } else { AccessFs::from_file };
            let access = if writable { WRITE } else { READ } & possible(rules.abi);
            rules.shared.push((PathFd::new(path)?, access));
        }
        Ok(rules)
    }

    /// What a worker may do in its own folders.
    pub fn private_access(&self) -> BitFlags<AccessFs> {
        WRITE & AccessFs::from_all(self.abi)
    }

    /// A ruleset for one worker. With a private root, the worker adds the folders that it mounts.
    pub fn ruleset(&self, scratch: Option<&Scratch>) -> Result<OwnedFd> {
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut handled = strict.handle_access(AccessFs::from_all(self.abi))?;
        if self.abi >= ABI::V4 {
            handled = handled.handle_access(AccessNet::from_all(ABI::V4))?;
        }
        if self.abi >= ABI::V6 {
            handled = handled.scope(Scope::from_all(self.abi))?;
        }
        let mut ruleset = handled.create()?;
        for (path, access) in &self.shared {
            ruleset = ruleset.add_rule(PathBeneath::new(path, *access))?;
        }
        for folder in scratch.iter().flat_map(|scratch| [scratch.work(), scratch.tmp()]) {
            ruleset =
                ruleset.add_rule(PathBeneath::new(PathFd::new(folder)?, self.private_access()))?;
        }
        Option::from(ruleset).context("the kernel made no Landlock ruleset")
    }
}
