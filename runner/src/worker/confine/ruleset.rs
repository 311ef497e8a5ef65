//! Landlock: which files a worker may open, and for what.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd,
    Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};

use super::readable::NULL;
use crate::worker::files::landmark::Landmark;
use crate::worker::files::mounts::Mount;
use crate::worker::files::scratch::Scratch;

/// Linux 5.19. Before it, no file could be moved between folders.
const OLDEST_ABI: u32 = 2;
/// Later versions guard only sockets, which seccomp refuses outright.
const NEWEST_ABI: u32 = 6;

/// For a file that is there already, such as a pipe.
pub const READ_FILE: u64 = AccessFs::ReadFile as u64;
pub const USE_FILE: u64 = READ_FILE | AccessFs::WriteFile as u64;

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer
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
        bail!("Landlock is not available ({error}): {remedy}");
    };
    let newest = abi.min(cap.unwrap_or(NEWEST_ABI)).min(NEWEST_ABI);
    let mut cause =
        anyhow!("Landlock ABI {newest} is too old: {OLDEST_ABI} (Linux 5.19) is needed");
    // RHEL 9.7 rejects flags of the version that it reports. Seccomp covers what each one adds.
    for abi in (OLDEST_ABI..=newest).rev() {
        match empty_ruleset(ABI::from(abi as i32)) {
            Ok(_) => return Ok(abi),
            Err(error) => cause = anyhow!("Landlock rejects a ruleset of ABI {abi} ({error})"),
        }
    }
    Err(cause)
}

/// A ruleset that refuses all that this version can.
fn empty_ruleset(abi: ABI) -> Result<RulesetCreated, RulesetError> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut handled = strict.handle_access(AccessFs::from_all(abi))?;
    if abi >= ABI::V4 {
        handled = handled.handle_access(AccessNet::from_all(ABI::V4))?;
    }
    if abi >= ABI::V6 {
        handled = handled.scope(Scope::from_all(abi))?;
    }
    handled.create()
}

/// Makes rules for one version of Landlock.
pub struct Rules {
    abi: ABI,
}

impl Rules {
    pub fn new(abi: u32) -> Self {
        Self { abi: ABI::from(abi as i32) }
    }

    /// What a worker may do in its own folders.
    pub fn private_access(&self, with_links: bool) -> BitFlags<AccessFs> {
        self.possible(if with_links { WRITE | AccessFs::MakeSym } else { WRITE }, true)
    }

    /// No symbolic link can be made in a mount, or moved or hard-linked there. Nor can a folder,
    /// which might hold one, be moved there from the private folders: Landlock refuses a move by
    /// which a folder would gain a right, and for that alone mounts get the right to make sockets,
    /// which seccomp leaves no way to use. The error is the one that makes programs copy instead.
    pub fn mount_access(&self, mount: &Mount) -> BitFlags<AccessFs> {
        let access = if mount.writable { WRITE | AccessFs::MakeSock } else { READ };
        self.possible(access, mount.is_folder)
    }

    /// A ruleset for one worker. With a private root, the worker adds what it mounts.
    pub fn ruleset(
        &self,
        readable: &[(Landmark, bool)],
        scratch: Option<&Scratch>,
        mounts: &[Mount],
    ) -> Result<OwnedFd> {
        let mut ruleset = empty_ruleset(self.abi)?;
        let shared = readable.iter().map(|(landmark, is_folder)| {
            let access = if landmark.path == Path::new(NULL) { WRITE } else { READ };
            (landmark, self.possible(access, *is_folder))
        });
        let mounted = mounts.iter().map(|mount| (&mount.landmark, self.mount_access(mount)));
        for (landmark, access) in shared.chain(mounted) {
            ruleset = ruleset.add_rule(PathBeneath::new(&landmark.held, access))?;
        }
        for folder in scratch.iter().flat_map(|scratch| [scratch.work(), scratch.tmp()]) {
            let access = self.private_access(true);
            ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new(folder)?, access))?;
        }
        Option::from(ruleset).context("the kernel made no Landlock ruleset")
    }

    fn possible(&self, access: BitFlags<AccessFs>, is_folder: bool) -> BitFlags<AccessFs> {
        access & if is_folder { AccessFs::from_all } else { AccessFs::from_file }(self.abi)
    }
}
