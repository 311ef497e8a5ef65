//! What every way of starting a worker needs from the configuration.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::environment::{self, Variables};
use super::interpreter::{self, Interpreter};
use crate::config::Config;
use crate::worker::files::mounts::Mounts;
use crate::worker::shim;

/// How long an interpreter may take to start and to import `preload`.
pub const START_PATIENCE: Duration = Duration::from_secs(300);

/// The configuration, resolved.
pub struct Settings {
    pub config: Config,
    pub mounts: Mounts,
    pub python: PathBuf,
    pub variables: Variables,
    pub cache: PathBuf,
}

impl Settings {
    pub async fn resolve(config: &Config) -> Result<Self> {
        let mounts = Mounts::check(config)?;
        mounts.protect_configured(config)?;
        let cache = crate::folders::cache()?;
        if mounts.all.iter().any(|mount| mount.writable) {
            mounts.protect("the runner's cache", &cache)?;
            mounts.protect("other runs' files", &crate::folders::temporary()?)?;
            mounts.protect("the runner", &std::env::current_exe()?)?;
        }
        let python = interpreter::locate(config.python.as_deref()).await?;
        mounts.protect("the interpreter", &python)?;
        let variables =
            environment::build(&config.env, cfg!(windows), |name| std::env::var_os(name));
        Ok(Self { config: config.clone(), mounts, python, variables, cache })
    }

    /// Refuses a read-write mount through which a run could change what a later one loads.
    pub fn protect_libraries(&self, interpreter: &Interpreter) -> Result<()> {
        let venv = interpreter.prefixes.iter().map(|prefix| prefix.join("pyvenv.cfg"));
        let mut paths = venv.chain(interpreter.search_path.iter().cloned());
        paths.try_for_each(|path| self.mounts.protect("what the interpreter loads", &path))
    }

    /// The variables that name a worker's own temporary folder.
    pub fn private_variables(&self) -> impl Iterator<Item = &'static str> {
        environment::PRIVATE.into_iter().filter(|name| !self.variables.contains_key(*name))
    }

    /// The interpreter, about to run the shim as `role`, with `home` as its private folder.
    pub fn command(&self, role: &str, home: &Path) -> Result<tokio::process::Command> {
        let mut command = tokio::process::Command::new(&self.python);
        // Unbuffered, so that what was printed survives a kill.
        command.args(["-s", "-u", "-X", "utf8"]).arg(shim::install(&self.cache)?).arg(role);
        command.env_clear().envs(&self.variables).kill_on_drop(true);
        command.envs(self.private_variables().map(|name| (name, home)));
        // Out of reach of the terminal's Ctrl-C, which is the runner's to handle.
        #[cfg(unix)]
        command.process_group(0);
        Ok(command)
    }

    /// Resource limits by name. The shim adds what was preloaded to the address space.
    pub fn resource_limits(&self, scratch_has_a_size: bool) -> BTreeMap<&'static str, u64> {
        let limits = &self.config.limits;
        let mut named = BTreeMap::from([
            ("RLIMIT_AS", limits.memory_bytes),
            ("RLIMIT_CORE", 0),
            ("RLIMIT_NOFILE", 1024),
        ]);
        if !scratch_has_a_size {
            named.insert("RLIMIT_FSIZE", limits.scratch_bytes);
        }
        named
    }
}
