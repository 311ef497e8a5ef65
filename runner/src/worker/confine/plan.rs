//! Every step from a running template to a confined worker, in order.
//!
//! A worker without mounts takes all its steps ahead of demand. One that is to have mounts prepares
//! what it can and waits, unconfined and without code, for a [`Seal`] that names them.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Serialize;

use super::readable::{ABOUT_ITSELF, NULL, Readable, group_limits};
use super::root::{self, Root};
use super::ruleset::{READ_FILE, Rules, USE_FILE};
use super::seccomp;
use super::steps::{CHANNEL, FIRST_FREE, HELD, HOST_VIEW, RULESET, Steps, call};
use super::tier::Confinement;
use crate::config::Isolation;
use crate::worker::files::landmark::Landmark;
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
    /// Each with what follows the temporary folder's path in it.
    private_variables: Vec<(&'static str, &'static str)>,
    /// With a private root, the named pipes that replace standard output and error.
    pipes: Vec<&'static str>,
    thread_stack_bytes: u64,
    payload_limit: usize,
    confined: bool,
    delegate_metadata: bool,
}

/// The steps by which a waiting worker takes its mounts and confines itself.
#[derive(Default, Serialize)]
pub struct Seal {
    steps: Steps,
    filters: Steps,
    /// A filter that reports its writes, if they are to be watched. The first that loads is used.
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
    /// What code may read, each with whether it is a folder. The paths are opened once.
    readable: Vec<(Landmark, bool)>,
    /// Absent where a private root does without Landlock.
    rules: Option<Rules>,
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
        let layout = Layout::new(settings, interpreter, confinement)?;
        let private_root = confinement.has_private_root();
        let mut plan = Self {
            limits: settings.resource_limits(private_root),
            worker: [false, true].map(|waits| layout.start(settings, waits)),
            private_variables: settings.private_variables().collect(),
            pipes: root::PIPES.into_iter().filter(|_| private_root).collect(),
            // Stacks count against the memory limit, so as many threads as may run must fit in it.
            thread_stack_bytes: (settings.config.limits.memory_bytes >> 21).clamp(512, 2048) << 12,
            payload_limit: settings.config.limits.result_bytes,
            confined: confinement.is_confined(),
            delegate_metadata: confinement.tier == Isolation::Landlock,
            ..Self::default()
        };
        if let Some(root) = layout.root() {
            let stage = crate::folders::cache()?.join("root");
            std::fs::create_dir_all(&stage)?;
            root.build(&mut plan.template, &stage);
        }
        if confinement.is_confined() {
            let landlock_abi = confinement.landlock_abi.unwrap_or(0);
            plan.template.prctl("give up new privileges", libc::PR_SET_NO_NEW_PRIVS, 1);
            let [shared, closing] = seccomp::filters(seccomp::Cover { private_root, landlock_abi });
            plan.template_filters.load_filter(0, &shared);
            plan.worker_filters.load_filter(0, &closing);
        }
        Ok((plan, layout))
    }
}

impl Layout {
    fn new(
        settings: &Settings,
        interpreter: &Interpreter,
        confinement: &Confinement,
    ) -> Result<Self> {
        let private_root = confinement.has_private_root();
        if !confinement.is_confined() {
            return Ok(Self { private_root, walls: None });
        }
        let root = Root::new(Readable::of(interpreter, &settings.variables));
        let limits = if private_root { Vec::new() } else { group_limits() };
        let paths = root.readable.paths.iter().cloned();
        let readable = (paths.chain(limits.into_iter().map(|file| (file, false))))
            .map(|(path, is_folder)| Ok((Landmark::of(&path)?, is_folder)))
            .collect::<Result<_>>()?;
        let others = (!private_root).then(crate::folders::temporary).transpose()?;
        let rules = confinement.landlock_abi.map(Rules::new);
        let (walls, mounts) = (Walls { root, readable, rules, others }, &settings.mounts());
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
        self.walls.as_ref().is_none_or(|walls| walls.readable.iter().all(|(at, _)| at.is_current()))
    }

    /// The Landlock ruleset for one worker, which gets it as [`RULESET`].
    pub fn ruleset(&self, scratch: Option<&Scratch>, mounts: &Mounts) -> Result<Option<OwnedFd>> {
        let on_the_host = if self.private_root { &[][..] } else { &mounts.all };
        let made = |walls: &Walls| {
            Some(walls.rules.as_ref()?.ruleset(&walls.readable, scratch, on_the_host))
        };
        self.walls.as_ref().and_then(made).transpose()
    }

    /// The seal for one set of mounts. With `watched`, writes are reported to the runner.
    pub fn seal(&self, mounts: &Mounts, watched: bool) -> Result<Seal> {
        let mut seal = Seal::default();
        if let Some(walls) = &self.walls {
            walls.check(mounts)?;
            if self.private_root {
                let access = |mount: &_| Some(walls.rules.as_ref()?.mount_access(mount).bits());
                walls.root.attach(&mut seal.steps, mounts, access);
            }
            if walls.rules.is_none() && mounts.all.iter().any(|m| m.writable && m.is_folder) {
                seal.filters.load_filter(0, &seccomp::without_links());
            }
        }
        self.confine(&mut seal.steps, mounts);
        if watched {
            let filter = seccomp::watching();
            // Since Linux 5.19, no signal interrupts a call that the runner has heard of.
            for flags in [libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0] {
                seal.watch.load_filter(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | flags, &filter);
            }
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
            steps.drop_capabilities();
            if let Some(rules) = rules {
                self.allow_its_own(steps, rules, mounts);
                call!(steps, "apply Landlock", SYS_landlock_restrict_self, RULESET, 0);
            }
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

    /// The rules about what only the worker can name.
    fn allow_its_own(&self, steps: &mut Steps, rules: &Rules, mounts: &Mounts) {
        if self.private_root {
            // A right on `/tmp` reaches into the mounts beneath it.
            let exposed =
                mounts.all.iter().any(|m| m.writable && m.is_folder && m.path.starts_with("/tmp/"));
            steps.allow(root::WORK, rules.private_access(true).bits());
            steps.allow(root::TMP, rules.private_access(!exposed).bits());
            return root::PIPES.iter().for_each(|pipe| steps.allow(pipe, USE_FILE));
        }
        for (place, file) in
            (HELD..).zip(ABOUT_ITSELF.iter().filter(|file| Path::new(file).exists()))
        {
            steps.open("open its own file in /proc", file.as_ref(), libc::O_PATH);
            steps.allow_opened(READ_FILE);
            steps.keep_as(place);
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
