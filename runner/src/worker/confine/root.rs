//! Namespaces and the private root: the template builds what all workers share, and each worker
//! adds scratch space of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use libc::AT_FDCWD;

use super::readable::Readable;
use super::steps::{FIRST_FREE, Steps, call};
use crate::worker::files::mounts::{Mounts, OUTPUT};
use crate::worker::files::trail::overlap;

/// One tmpfs holds both folders, so that they share one size.
const SCRATCH: &str = "/.scratch";
pub const WORK: &str = "/.scratch/work";
pub const TMP: &str = "/.scratch/tmp";
const ORDINARY_ID: u32 = 1000;
const MAX_SCRATCH_FILES: u32 = 100_000;

const READ_ONLY: u64 = 1;
const NO_SETUID: u64 = 2;
const NO_DEVICES: u64 = 4;

/// Enters new namespaces as the same user. Only the first step leaves the process as it was when
/// it fails.
pub fn enter() -> Steps {
    let mut steps = Steps::default();
    let kinds = libc::CLONE_NEWUSER
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS;
    call!(steps, "create a user namespace", SYS_unshare, kinds);
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    // Libraries that find themselves root, such as tarfile, count on privileges that are gone.
    let inside = |id| if id == 0 { ORDINARY_ID } else { id };
    for (file, text) in [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{} {user} 1", inside(user))),
        ("gid_map", format!("{} {group} 1", inside(group))),
    ] {
        let purpose = format!("write {file} in a user namespace");
        steps.open(&purpose, &Path::new("/proc/self").join(file), libc::O_WRONLY);
        call!(steps, &purpose, SYS_write, FIRST_FREE, &*text, text.len());
        steps.close(FIRST_FREE);
    }
    propagate(&mut steps, Path::new("/"), libc::MS_REC | libc::MS_PRIVATE);
    call!(steps, "hide the host's name", SYS_sethostname, "codeward", "codeward".len());
    steps
}

/// What the private root holds.
pub struct Root<'a> {
    readable: &'a Readable,
    mounts: &'a Mounts,
    /// Every folder and mount point, parents first, with whether it is a folder.
    entries: BTreeMap<PathBuf, bool>,
}

impl<'a> Root<'a> {
    pub fn new(readable: &'a Readable, mounts: &'a Mounts) -> Self {
        let own = [SCRATCH, OUTPUT, "/tmp"].map(|path| (PathBuf::from(path), true));
        let mounted = mounts.all.iter().map(|mount| (PathBuf::from(&mount.path), mount.is_folder));
        let mut entries: BTreeMap<_, _> =
            readable.paths.iter().cloned().chain(own).chain(mounted).collect();
        let leaves = entries.keys().chain(readable.links.iter().map(|(link, _)| link));
        let above: BTreeSet<PathBuf> =
            leaves.flat_map(|leaf| leaf.ancestors().skip(1)).map(Into::into).collect();
        entries.extend(above.into_iter().map(|folder| (folder, true)));
        entries.remove(Path::new("/"));
        Self { readable, mounts, entries }
    }

    /// Refuses a mount whose `path` the system needs. It does so in every tier, so that a
    /// configuration means the same on every host.
    pub fn check(&self) -> Result<()> {
        let system = self.readable.paths.iter().map(|(path, _)| path.as_path());
        let links = self.readable.links.iter().map(|(link, _)| link.as_path());
        // A mount at its own host path shows the same files as it covers.
        let moved = || self.mounts.all.iter().filter(|mount| mount.host != Path::new(&mount.path));
        for taken in system.chain(links).chain([Path::new(SCRATCH)]) {
            if let Some(mount) = moved().find(|m| overlap(m.path.as_ref(), taken)) {
                bail!("{mount} overlaps {taken:?}, which workers need; try a path like /input");
            }
        }
        Ok(())
    }

    /// Assembles the root on the empty folder `stage`, and moves into it.
    pub fn build(&self, steps: &mut Steps, stage: &Path) {
        let staged = |path: &Path| stage.join(path.strip_prefix("/").unwrap_or(path));
        steps.mount_tmpfs(stage, "mode=755");
        // Or a mount that covers the stage would bring a copy of it along.
        propagate(steps, stage, libc::MS_UNBINDABLE);
        for (path, is_folder) in &self.entries {
            steps.make_mount_point(&staged(path), *is_folder);
        }
        for (link, target) in &self.readable.links {
            let purpose = format!("create {link:?}");
            call!(steps, &purpose, SYS_symlinkat, &**target, AT_FDCWD, &*staged(link));
        }
        for (path, _) in &self.readable.paths {
            steps.bind(path, &staged(path));
        }
        restrict(steps, stage, READ_ONLY | NO_SETUID);
        for mount in &self.mounts.all {
            let target = staged(mount.path.as_ref());
            steps.bind(&mount.host, &target);
            restrict(
                steps,
                &target,
                NO_SETUID | NO_DEVICES | if mount.writable { 0 } else { READ_ONLY },
            );
        }
        propagate(steps, stage, libc::MS_PRIVATE);
        call!(steps, "enter the private root", SYS_chdir, stage);
        // With both arguments the same, the old root ends up on top of the new one.
        call!(steps, "enter the private root", SYS_pivot_root, ".", ".");
        call!(steps, "detach the host's root", SYS_umount2, ".", libc::MNT_DETACH);
        call!(steps, "enter the private root", SYS_chdir, "/");
    }

    /// Gives one worker its own `/output` and `/tmp`.
    pub fn add_scratch(&self, steps: &mut Steps, bytes: u64) {
        call!(steps, "create a mount namespace", SYS_unshare, libc::CLONE_NEWNS);
        let options = format!("size={bytes},nr_inodes={MAX_SCRATCH_FILES},mode=700");
        steps.mount_tmpfs(SCRATCH.as_ref(), &options);
        steps.make_folder(WORK.as_ref());
        steps.make_folder(TMP.as_ref());
        if !self.mounts.all.iter().any(|mount| mount.path == OUTPUT) {
            steps.bind(WORK.as_ref(), OUTPUT.as_ref());
        }
        // An interpreter or a mount beneath `/tmp` has to stay in sight.
        let carried = |path: &Path| {
            let name = path.file_name().filter(|_| path.parent() == Some(Path::new("/tmp")));
            name.map(|name| Path::new(TMP).join(name))
        };
        for (path, is_folder) in &self.entries {
            if let Some(target) = carried(path) {
                steps.make_mount_point(&target, *is_folder);
                steps.bind(path, &target);
            }
        }
        for (link, content) in &self.readable.links {
            if let Some(target) = carried(link) {
                call!(steps, "create a link", SYS_symlinkat, &**content, AT_FDCWD, &*target);
            }
        }
        steps.bind(TMP.as_ref(), "/tmp".as_ref());
    }
}

fn propagate(steps: &mut Steps, path: &Path, flags: u64) {
    call!(steps, "change mounts in a user namespace", SYS_mount, 0, path, 0, flags, 0);
}

/// A bind ignores such flags; this sets them, on every mount beneath as well.
fn restrict(steps: &mut Steps, path: &Path, flags: u64) {
    let change = [flags, 0, 0, 0].map(u64::to_ne_bytes).concat();
    let purpose = "set a mount's flags";
    call!(
        steps,
        purpose,
        SYS_mount_setattr,
        AT_FDCWD,
        path,
        libc::AT_RECURSIVE,
        &change[..],
        change.len()
    );
}
