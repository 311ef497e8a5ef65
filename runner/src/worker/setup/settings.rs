//! What every way of starting a worker needs from the configuration.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use anyhow::Result;

use super::environment::{self, Variables};
use super::interpreter::{self, Interpreter};
use crate::config::Config;
use crate::worker::files::mounts::Mounts;
use crate::worker::shim;

/// How long an interpreter may take to start and to import `preload`.
pub const START_PATIENCE: Duration = Duration::from_secs(300);

const HASH_SEED: &str = "PYTHONHASHSEED";

/// The seed of the workers' string hashes. It is random, as CPython's own would be, but known, so
/// that another runner can give a paused run's sets the same order.
pub fn hash_seed(config: &Config) -> u32 {
    static OWN: LazyLock<u32> = LazyLock::new(|| RandomState::new().hash_one(()) as u32 | 1);
    config.hash_seed.unwrap_or(*OWN)
}

/// The configuration, resolved.
pub struct Settings {
    pub config: Config,
    /// As they were last checked.
    mounts: Mutex<Arc<Mounts>>,
    pub python: PathBuf,
    pub variables: Variables,
}

impl Settings {
    pub async fn resolve(config: &Config) -> Result<Self> {
        let mounts = Mounts::check(&config.mounts, config.working_directory.as_deref())?;
        mounts.protect_configured(config)?;
        mounts.protect("the runner's cache", &crate::folders::cache()?)?;
        mounts.protect("other runs' files", &crate::folders::temporary_path())?;
        mounts.protect("the runner", &std::env::current_exe()?)?;
        let default = std::env::var_os("CODEWARD_PYTHON").filter(|path| !path.is_empty());
        let named = config.python.as_deref().or(default.as_deref().map(Path::new));
        let python = interpreter::locate(named).await?;
        mounts.protect("the interpreter", &python)?;
        let variables =
            environment::build(&config.env, cfg!(windows), |name| std::env::var_os(name));
        for path in environment::places_of_code(&variables) {
            mounts.protect("what the interpreter loads", &path)?;
        }
        Ok(Self { config: config.clone(), mounts: Mutex::new(mounts.into()), python, variables })
    }

    /// The mounts as they were last checked.
    pub fn mounts(&self) -> Arc<Mounts> {
        self.mounts.lock().expect("not poisoned").clone()
    }

    /// The mounts as they are now. If the host has replaced one, all are checked again.
    pub async fn current_mounts(&self) -> Result<Arc<Mounts>> {
        let last = self.mounts();
        if last.replaced().is_none() {
            return Ok(last);
        }
        let checked = Arc::new(crate::offload::run(move || last.check_again()).await?);
        *self.mounts.lock().expect("not poisoned") = checked.clone();
        Ok(checked)
    }

    /// Refuses a read-write mount through which a run could change what a later one loads.
    pub fn protect_libraries(&self, interpreter: &Interpreter) -> Result<()> {
        let venv = interpreter.prefixes.iter().map(|prefix| prefix.join("pyvenv.cfg"));
        let mut paths = venv.chain(interpreter.search_path.iter().cloned());
        paths.try_for_each(|path| self.mounts().protect("what the interpreter loads", &path))
    }

    /// The variables that name a worker's own temporary folder.
    pub fn private_variables(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        environment::PRIVATE
            .iter()
            .copied()
            .filter(|(name, _)| !environment::has(&self.variables, name, cfg!(windows)))
    }

    /// The interpreter, about to run the shim as `role`, with `home` as its private folder.
    pub fn command(&self, role: &str, home: &Path) -> Result<tokio::process::Command> {
        let mut command = tokio::process::Command::new(&self.python);
        // Made again if need be, since the cache may have been cleaned.
        let script = shim::install(&crate::folders::cache()?)?;
        // Unbuffered, so that what was printed survives a kill.
        command.args(["-s", "-u", "-X", "utf8"]).arg(script).arg(role);
        command.env_clear().envs(&self.variables).kill_on_drop(true);
        if !environment::has(&self.variables, HASH_SEED, cfg!(windows)) {
            command.env(HASH_SEED, hash_seed(&self.config).to_string()).arg(HASH_SEED);
        }
        for (name, added) in self.private_variables() {
            command.env(name, OsString::from_iter([home.as_os_str(), added.as_ref()]));
        }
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
