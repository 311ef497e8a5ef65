//! Namespaces and the private root: the template builds what all workers share, and each worker
//! adds scratch space of its own, and then its mounts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use libc::AT_FDCWD;

use super::readable::{NULL, Readable};
use super::steps::{FIRST_FREE, HOST_VIEW, OWN_VIEW, Steps, call};
use crate::worker::files::mounts::{Mount, Mounts, OUTPUT};
use crate::worker::files::trail::overlap;

/// One tmpfs holds both folders, so that they share one size.
pub const SCRATCH: &str = "/.scratch";
pub const WORK: &str = "/.scratch/work";
pub const TMP: &str = "/.scratch/tmp";
/// A worker's output goes through these, since there is no `/proc` to give its pipes a name.
pub const PIPES: [&str; 2] = ["/.scratch/stdout", "/.scratch/stderr"];
const STREAMS: [(&str, &str); 3] =
    [("/dev/stdin", NULL), ("/dev/stdout", PIPES[0]), ("/dev/stderr", PIPES[1])];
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
    // What the host mounts later still shows here.
    propagate(&mut steps, Path::new("/"), libc::MS_REC | libc::MS_SLAVE);
    call!(steps, "hide the host's name", SYS_sethostname, "codeward", "codeward".len());
    steps
}

/// Leaves the namespace that shows the host for a copy, and keeps a way back to it.
pub fn keep_host_view(steps: &mut Steps) {
    let purpose = "keep a view of the host's files";
    steps.open(purpose, "/proc/self/ns/mnt".as_ref(), libc::O_RDONLY);
    steps.keep_as(HOST_VIEW);
    steps.open(purpose, "/proc".as_ref(), libc::O_PATH);
    steps.keep_as(OWN_VIEW);
    call!(steps, "create a mount namespace", SYS_unshare, libc::CLONE_NEWNS);
    propagate(steps, Path::new("/"), libc::MS_REC | libc::MS_PRIVATE);
}

/// What the private root holds, apart from mounts.
pub struct Root {
    pub readable: Readable,
    /// Every folder and mount point, parents first, with whether it is a folder.
    entries: BTreeMap<PathBuf, bool>,
}

impl Root {
    pub fn new(mut readable: Readable) -> Self {
        readable.links.extend(STREAMS.map(|(link, target)| (link.into(), target.into())));
        let own = [SCRATCH, OUTPUT, "/tmp"].map(|path| (PathBuf::from(path), true));
        let mut entries: BTreeMap<_, _> = readable.paths.iter().cloned().chain(own).collect();
        let leaves = entries.keys().chain(readable.links.iter().map(|(link, _)| link));
        let above: BTreeSet<PathBuf> =
            leaves.flat_map(|leaf| leaf.ancestors().skip(1)).map(Into::into).collect();
        entries.extend(above.into_iter().map(|folder| (folder, true)));
        entries.remove(Path::new("/"));
        Self { readable, entries }
    }

    /// Refuses a mount whose `path` the system needs. It does so in every tier, so that a
    /// configuration means the same on every host.
    pub fn check(&self, mounts: &Mounts) -> Result<()> {
        let system = self.readable.paths.iter().map(|(path, _)| path.as_path());
        let links = self.readable.links.iter().map(|(link, _)| link.as_path());
        // A mount at its own host path shows the same files as it covers.
        let moved = || mounts.all.iter().filter(|mount| mount.host != Path::new(&mount.path));
        for taken in system.chain(links).chain([Path::new(SCRATCH)]) {
            if let Some(mount) = moved().find(|m| overlap(m.path.as_ref(), taken)) {
                bail!("{mount} overlaps {taken:?}, which workers need; try a path like /input");
            }
        }
        Ok(())
    }

    /// Assembles the template's root on the empty folder `stage`, and moves into it.
    pub fn build(&self, steps: &mut Steps, stage: &Path) {
        self.assemble(steps, stage);
        restrict(steps, AT_FDCWD, stage, READ_ONLY | NO_SETUID);
        call!(steps, "enter the private root", SYS_chdir, stage);
        // With both arguments the same, the old root ends up on top of the new one.
        call!(steps, "enter the private root", SYS_pivot_root, ".", ".");
        call!(steps, "detach the host's root", SYS_umount2, ".", libc::MNT_DETACH);
        call!(steps, "enter the private root", SYS_chdir, "/");
    }

    /// Covers the template's root with one of the worker's own, in which [`Self::attach`] can make
    /// mount points that no other worker sees.
    pub fn copy(&self, steps: &mut Steps) {
        self.assemble(steps, SCRATCH.as_ref());
        let purpose = "enter a root of its own";
        call!(steps, purpose, SYS_mount, SCRATCH, "/", 0, libc::MS_MOVE, 0);
        call!(steps, purpose, SYS_openat, OWN_VIEW, "self/ns/mnt", libc::O_RDONLY, 0);
        steps.keep_as(OWN_VIEW);
        // Entering a namespace starts from the topmost mount on its root.
        call!(steps, purpose, SYS_setns, OWN_VIEW, libc::CLONE_NEWNS);
    }

    /// Gives one worker its own `/output` and `/tmp`.
    pub fn add_scratch(&self, steps: &mut Steps, bytes: u64) {
        let options = format!("size={bytes},nr_inodes={MAX_SCRATCH_FILES},mode=700");
        steps.mount_tmpfs(SCRATCH.as_ref(), &options);
        steps.make_folder(WORK.as_ref());
        steps.make_folder(TMP.as_ref());
        for pipe in PIPES {
            call!(steps, "create a pipe", SYS_mknodat, AT_FDCWD, pipe, libc::S_IFIFO | 0o600, 0);
        }
        steps.bind(WORK.as_ref(), OUTPUT.as_ref());
        // An interpreter beneath `/tmp` has to stay in sight.
        let carried = |path: &Path| {
            let name = path.file_name().filter(|_| is_in_tmp(path));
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

    /// In a root made by [`Self::copy`], mounts what is at each host path now, lets Landlock allow
    /// it any `access`, and then makes that root read-only.
    pub fn attach(
        &self,
        steps: &mut Steps,
        mounts: &Mounts,
        access: impl Fn(&Mount) -> Option<u64>,
    ) {
        self.make_mount_points(steps, mounts);
        for mount in &mounts.all {
            let purpose = &format!("attach the {mount}");
            let whole_copy = libc::OPEN_TREE_CLONE | libc::AT_RECURSIVE as u32;
            call!(steps, purpose, SYS_setns, HOST_VIEW, libc::CLONE_NEWNS);
            call!(steps, purpose, SYS_open_tree, AT_FDCWD, &*mount.host, whole_copy);
            call!(steps, purpose, SYS_setns, OWN_VIEW, libc::CLONE_NEWNS);
            let flags = NO_SETUID | NO_DEVICES | if mount.writable { 0 } else { READ_ONLY };
            restrict(steps, FIRST_FREE, Path::new(""), flags);
            let by_descriptor = libc::MOVE_MOUNT_F_EMPTY_PATH;
            call!(
                steps,
                purpose,
                SYS_move_mount,
                FIRST_FREE,
                "",
                AT_FDCWD,
                &*mount.path,
                by_descriptor
            );
            if let Some(access) = access(mount) {
                steps.allow_opened(access);
            }
            steps.close(FIRST_FREE);
        }
        // The whole file system, so that it holds for the parts that are bound beneath `/tmp`.
        let flags = libc::MS_REMOUNT | libc::MS_RDONLY | libc::MS_NOSUID | libc::MS_NODEV;
        call!(steps, "make the root read-only", SYS_mount, 0, "/", 0, flags, 0);
    }

    fn make_mount_points(&self, steps: &mut Steps, mounts: &Mounts) {
        let mut wanted = BTreeMap::new();
        for mount in &mounts.all {
            let path = Path::new(&mount.path);
            wanted.extend(path.ancestors().skip(1).map(|folder| (folder, true)));
            wanted.insert(path, mount.is_folder);
        }
        let shown = |path: &Path| self.readable.paths.iter().any(|(at, _)| path.starts_with(at));
        wanted.retain(|path, _| {
            path.parent().is_some() && !self.entries.contains_key(*path) && !shown(path)
        });
        for (number, (path, is_folder)) in wanted.into_iter().enumerate() {
            steps.make_mount_point(path, is_folder);
            // Code may write in `/tmp`, but must not be able to rename a folder above a mount.
            if is_in_tmp(path) && mounts.all.iter().all(|mount| Path::new(&mount.path) != path) {
                let fixed = PathBuf::from(format!("{SCRATCH}-{number}"));
                steps.make_folder(&fixed);
                steps.bind(&fixed, path);
            }
        }
    }

    fn assemble(&self, steps: &mut Steps, stage: &Path) {
        let staged = |path: &Path| stage.join(path.strip_prefix("/").unwrap_or(path));
        steps.mount_tmpfs(stage, "mode=755");
        // Or a readable folder that covers the stage would bring a copy of it along.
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
        propagate(steps, stage, libc::MS_PRIVATE);
    }
}

fn is_in_tmp(path: &Path) -> bool {
    path.parent() == Some(Path::new("/tmp"))
}

fn propagate(steps: &mut Steps, path: &Path, flags: u64) {
    call!(steps, "change mounts in a user namespace", SYS_mount, 0, path, 0, flags, 0);
}

/// Sets flags, which a bind ignores, on a mount and all beneath it. Nothing that the host mounts
/// there later comes through, since it would not have them.
fn restrict(steps: &mut Steps, from: i32, path: &Path, flags: u64) {
    let change = [flags, 0, libc::MS_PRIVATE, 0].map(u64::to_ne_bytes).concat();
    let reach = libc::AT_RECURSIVE | libc::AT_EMPTY_PATH;
    let purpose = "set a mount's flags";
    call!(steps, purpose, SYS_mount_setattr, from, path, reach, &change[..], change.len());
}
