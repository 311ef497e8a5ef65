//! Every step from a running template to a confined worker, in order.
//!
//! A worker without mounts takes all its steps ahead of demand. One that is to have mounts prepares
//! what it can and waits, unconfined and without code, for a [`Seal`] that names them.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Serialize;

use super::readable::{NULL, Readable};
use super::root::{self, Root};
use super::ruleset::Rules;
use super::seccomp;
use super::steps::{CHANNEL, FIRST_FREE, HOST_VIEW, RULESET, Steps, call};
use super::tier::Confinement;
use crate::config::Isolation;
use crate::worker::files::mounts::{Mounts, OUTPUT};
use crate::worker::files::scratch::Scratch;
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::Settings;

/// What the template does once it has preloaded, and what each worker does after the fork.
#[derive(Default, Serialize)]
pub struct Plan {
    limits: BTreeMap<&'static str, u64>,
    template: Steps,
    template_filters: Steps,
    /// For a worker without mounts, and for one that waits for its seal. Both leave the private
    /// working directory open as [`FIRST_FREE`], for the runner.
    worker: [Steps; 2],
    /// Applied last, once the worker has handed over its descriptors.
    worker_filters: Steps,
    private_variables: Vec<&'static str>,
    payload_limit: usize,
    confined: bool,
    delegate_metadata: bool,
}

/// The steps by which a waiting worker takes its mounts and confines itself.
#[derive(Default, Serialize)]
pub struct Seal {
    steps: Steps,
    /// A filter that reports its writes, if they are to be watched.
    watch: Steps,
}

/// What the workers of one template are confined to, apart from mounts.
pub struct Layout {
    private_root: bool,
    /// Absent in the `process` tier.
    walls: Option<Walls>,
}

struct Walls {
    root: Root,
    rules: Rules,
    /// Where other runs keep their files, if that is on the host.
    others: Option<PathBuf>,
}

impl Plan {
    pub fn new(
        settings: &Settings,
        interpreter: &Interpreter,
        confinement: &Confinement,
    ) -> Result<(Self, Layout)> {
        settings.protect_libraries(interpreter)?;
        let layout = Layout::new(&settings.mounts(), interpreter, confinement)?;
        let private_root = confinement.has_private_root();
        let mut plan = Self {
            limits: settings.resource_limits(private_root),
            worker: [false, true].map(|waits| layout.start(settings, waits)),
            private_variables: settings.private_variables().collect(),
            payload_limit: settings.config.limits.result_bytes,
            confined: confinement.landlock_abi.is_some(),
            delegate_metadata: confinement.tier == Isolation::Landlock,
            ..Self::default()
        };
        if let Some(root) = layout.root() {
            let stage = crate::folders::cache()?.join("root");
            std::fs::create_dir_all(&stage)?;
            root.build(&mut plan.template, &stage);
        }
        if let Some(landlock_abi) = confinement.landlock_abi {
            plan.template.prctl("give up new privileges", libc::PR_SET_NO_NEW_PRIVS, 1);
            let [shared, closing] = seccomp::filters(seccomp::Cover { private_root, landlock_abi });
            plan.template_filters.load_filter(0, &shared);
            plan.worker_filters.load_filter(0, &closing);
        }
        Ok((plan, layout))
    }
}

impl Layout {
    fn new(mounts: &Mounts, interpreter: &Interpreter, confinement: &Confinement) -> Result<Self> {
        let private_root = confinement.has_private_root();
        let Some(abi) = confinement.landlock_abi else {
            return Ok(Self { private_root, walls: None });
        };
        let readable = Readable::of(interpreter);
        let rules = Rules::new(abi, &readable)?;
        let others = (!private_root).then(crate::folders::temporary).transpose()?;
        let walls = Walls { root: Root::new(readable), rules, others };
        walls.check(mounts)?;
        for (path, _) in &walls.root.readable.paths {
            mounts.protect("what the interpreter loads", path)?;
        }
        Ok(Self { private_root, walls: Some(walls) })
    }

    pub fn has_private_root(&self) -> bool {
        self.private_root
    }

    pub fn is_confined(&self) -> bool {
        self.walls.is_some()
    }

    /// Whether the system's files that workers may read are still the ones at their paths.
    pub fn is_current(&self) -> bool {
        self.walls.as_ref().is_none_or(|walls| walls.rules.are_current())
    }

    /// The Landlock ruleset for one worker, which gets it as [`RULESET`].
    pub fn ruleset(&self, scratch: Option<&Scratch>, mounts: &Mounts) -> Result<Option<OwnedFd>> {
        let on_the_host = if self.private_root { &[][..] } else { &mounts.all };
        self.walls.as_ref().map(|walls| walls.rules.ruleset(scratch, on_the_host)).transpose()
    }

    /// The seal for one set of mounts. With `watched`, writes are reported to the runner.
    pub fn seal(&self, mounts: &Mounts, watched: bool) -> Result<Seal> {
        let mut seal = Seal::default();
        if let Some(walls) = &self.walls {
            walls.check(mounts)?;
            if self.private_root {
                let access = |mount: &_| walls.rules.mount_access(mount).bits();
                walls.root.attach(&mut seal.steps, mounts, access);
            }
        }
        self.confine(&mut seal.steps, mounts);
        if watched {
            // Once the runner has heard of a call, a signal no longer interrupts it.
            let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
                | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
            let may_undo = mounts.all.iter().any(|mount| mount.write_limit.is_some());
            seal.watch.load_filter(flags, &seccomp::watching(may_undo));
        }
        Ok(seal)
    }

    fn root(&self) -> Option<&Root> {
        self.walls.as_ref().filter(|_| self.private_root).map(|walls| &walls.root)
    }

    /// What a worker does after the fork: all of it, unless it `waits` for a seal.
    fn start(&self, settings: &Settings, waits: bool) -> Steps {
        let mut steps = Steps::default();
        steps.die_with_parent();
        steps.close(0);
        steps.close_range(FIRST_FREE, HOST_VIEW - 1);
        steps.close_range(CHANNEL + 1, i32::MAX);
        // Opened here so that, in a private root, standard input is on a read-only mount.
        steps.open("open /dev/null", NULL.as_ref(), libc::O_RDONLY);
        if let Some(root) = self.root() {
            call!(steps, "create a mount namespace", SYS_unshare, libc::CLONE_NEWNS);
            if waits {
                root.copy(&mut steps);
            }
            root.add_scratch(&mut steps, settings.config.limits.scratch_bytes);
        }
        if !self.is_confined() {
            call!(steps, "start a process group", SYS_setpgid, 0, 0);
        }
        if !waits {
            self.confine(&mut steps, &Mounts::default());
        }
        let work = if self.private_root { root::WORK } else { "." };
        steps.open("open the working directory", work.as_ref(), libc::O_DIRECTORY);
        steps
    }

    /// Landlock forbids mounting, so this comes once the mounts are in place.
    fn confine(&self, steps: &mut Steps, mounts: &Mounts) {
        if let Some(Walls { rules, .. }) = &self.walls {
            if self.private_root {
                // A right on `/tmp` reaches into the mounts beneath it.
                let exposed = mounts
                    .all
                    .iter()
                    .any(|m| m.writable && m.is_folder && m.path.starts_with("/tmp/"));
                for (folder, with_links) in [(root::WORK, true), (root::TMP, !exposed)] {
                    steps.open("open a private folder", folder.as_ref(), libc::O_PATH);
                    steps.allow_opened(rules.private_access(with_links).bits());
                }
            }
            steps.drop_capabilities();
            call!(steps, "apply Landlock", SYS_landlock_restrict_self, RULESET, 0);
        }
        steps.close_range(HOST_VIEW, RULESET);
        for mount in &mounts.all {
            let (verb, write) = if mount.writable { ("write", libc::W_OK) } else { ("read", 0) };
            let access = libc::R_OK | write | if mount.is_folder { libc::X_OK } else { 0 };
            let purpose = format!("{verb} the {mount} as this user, without privileges");
            let path: &Path = mount.seen_at(self.private_root);
            call!(steps, &purpose, SYS_faccessat, libc::AT_FDCWD, path, access);
        }
        let private = self.private_root.then(|| OUTPUT.into());
        if let Some(folder) = mounts.working_directory(self.private_root).or(private) {
            call!(steps, "enter the working directory", SYS_chdir, &*folder);
        }
    }
}

impl Walls {
    fn check(&self, mounts: &Mounts) -> Result<()> {
        self.root.check(mounts)?;
        let Some(others) = &self.others else { return Ok(()) };
        let readable = self.root.readable.paths.iter().map(|(path, _)| path);
        let mut visible = mounts.all.iter().map(|mount| &mount.host).chain(readable);
        if let Some(path) = visible.find(|path| others.starts_with(path)) {
            bail!(
                "code may read {path:?}, which holds other runs' files in {others:?}; set TMPDIR \
                 to a folder outside it"
            );
        }
        Ok(())
    }
}
