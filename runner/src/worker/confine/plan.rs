//! Every step from a running template to a confined worker, in order.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use serde::Serialize;

use super::readable::{NULL, Readable};
use super::root::{self, Root};
use super::ruleset::Rules;
use super::seccomp;
use super::steps::{FIRST_FREE, Steps, call};
use super::tier::Confinement;
use crate::config::Isolation;
use crate::worker::files::mounts::OUTPUT;
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::Settings;

/// Where the shim puts the descriptors that the runner passes. Code's own files start at 3.
const RULESET: i32 = 62;
const CHANNEL: i32 = 63;

/// What the template does once it has preloaded, and what each worker does after the fork.
#[derive(Default, Serialize)]
pub struct Plan {
    limits: BTreeMap<&'static str, u64>,
    template: Steps,
    template_filters: Steps,
    /// These leave the private working directory open as [`FIRST_FREE`], for the runner.
    worker: Steps,
    /// Applied last, once the worker has handed over its descriptors.
    worker_filters: Steps,
    private_variables: Vec<&'static str>,
    payload_limit: usize,
    confined: bool,
    delegate_metadata: bool,
    #[serde(skip)]
    pub rules: Option<Rules>,
}

impl Plan {
    pub fn new(
        settings: &Settings,
        interpreter: &Interpreter,
        confinement: &Confinement,
    ) -> Result<Self> {
        let private_root = confinement.has_private_root();
        let mut plan = Self {
            limits: settings.resource_limits(private_root),
            private_variables: settings.private_variables().collect(),
            payload_limit: settings.config.limits.result_bytes,
            confined: confinement.landlock_abi.is_some(),
            delegate_metadata: confinement.tier == Isolation::Landlock,
            ..Self::default()
        };
        settings.protect_libraries(interpreter)?;
        plan.worker.die_with_parent();
        plan.worker.close(0);
        plan.worker.close_range(FIRST_FREE, RULESET - 1);
        plan.worker.close_range(CHANNEL + 1, i32::MAX);
        match confinement.landlock_abi {
            Some(abi) => plan.confine(settings, &Readable::of(interpreter), abi, private_root)?,
            None => {
                call!(plan.worker, "start a process group", SYS_setpgid, 0, 0);
                plan.open_own_files(".");
            }
        }
        plan.try_mounts(settings, private_root);
        Ok(plan)
    }

    fn confine(
        &mut self,
        settings: &Settings,
        readable: &Readable,
        abi: u32,
        private_root: bool,
    ) -> Result<()> {
        let mounts = &settings.mounts;
        let rules = Rules::new(abi, readable, mounts)?;
        let root = Root::new(readable, mounts);
        root.check()?;
        for (path, _) in &readable.paths {
            mounts.protect("what the interpreter loads", path)?;
        }
        if private_root {
            let stage = settings.cache.join("root");
            std::fs::create_dir_all(&stage)?;
            root.build(&mut self.template, &stage);
            // Landlock forbids mounting, so it comes after.
            root.add_scratch(&mut self.worker, settings.config.limits.scratch_bytes);
            self.open_own_files(root::WORK);
            self.worker.open("open /tmp", root::TMP.as_ref(), libc::O_PATH);
            for folder in [FIRST_FREE, FIRST_FREE + 1] {
                const PATH_BENEATH: i32 = 1;
                let rule =
                    [&rules.private_access().bits().to_ne_bytes()[..], &folder.to_ne_bytes()]
                        .concat();
                let purpose = "add a Landlock rule";
                call!(
                    self.worker,
                    purpose,
                    SYS_landlock_add_rule,
                    RULESET,
                    PATH_BENEATH,
                    &rule[..],
                    0
                );
            }
            self.worker.close(FIRST_FREE + 1);
            call!(self.worker, "enter the working directory", SYS_chdir, OUTPUT);
        } else {
            let others = crate::folders::temporary()?;
            let visible =
                mounts.all.iter().map(|m| &m.host).chain(readable.paths.iter().map(|p| &p.0));
            if let Some(path) = visible.into_iter().find(|path| others.starts_with(path)) {
                bail!(
                    "code may read {path:?}, which holds other runs' files in {others:?}; set TMPDIR to a folder outside it"
                );
            }
            self.open_own_files(".");
        }
        self.template.prctl("give up new privileges", libc::PR_SET_NO_NEW_PRIVS, 1);
        self.worker.drop_capabilities();
        call!(self.worker, "apply Landlock", SYS_landlock_restrict_self, RULESET, 0);
        self.worker.close(RULESET);

        let filters = seccomp::filters(seccomp::Cover { private_root, landlock_abi: abi });
        for (steps, filter) in
            [&mut self.template_filters, &mut self.worker_filters].into_iter().zip(filters)
        {
            call!(
                steps,
                "apply seccomp",
                SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                0,
                &filter[..]
            );
        }
        self.rules = Some(rules);
        Ok(())
    }

    /// Standard input is opened here so that, in a private root, it is on a read-only mount.
    fn open_own_files(&mut self, work: &str) {
        self.worker.open("open /dev/null", NULL.as_ref(), libc::O_RDONLY);
        self.worker.open("open the working directory", work.as_ref(), libc::O_DIRECTORY);
    }

    fn try_mounts(&mut self, settings: &Settings, private_root: bool) {
        for mount in &settings.mounts.all {
            let (verb, write) = if mount.writable { ("write", libc::W_OK) } else { ("read", 0) };
            let access = libc::R_OK | write | if mount.is_folder { libc::X_OK } else { 0 };
            let purpose = format!("{verb} the {mount} as this user, without privileges");
            let path: &Path = mount.seen_at(private_root);
            call!(self.worker, &purpose, SYS_faccessat, libc::AT_FDCWD, path, access);
        }
        if let Some(folder) = settings.mounts.working_directory(private_root) {
            call!(self.worker, "enter working_directory", SYS_chdir, &*folder);
        }
    }
}
