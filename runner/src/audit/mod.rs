//! The audit log: a `run` line when each run ends, a `tool_call` line before each call, a `tools`
//! line for each large set of tools, and a `reload` line for each change of the configuration.

mod file;
mod log;
mod mask;
pub mod record;
mod run;
mod toolset;

use std::sync::Arc;

use anyhow::Result;

use crate::config::Config;
use crate::policy::PolicySet;
use log::Log;
use record::{ChangeRecord, Reload};
pub use run::{RunLog, Start};

/// Where runs are recorded. Without `audit.path` it records nothing, at no cost.
#[derive(Clone, Default)]
pub struct AuditLog(Option<Arc<Log>>);

impl AuditLog {
    /// Opens or creates the file. It takes all of `config` to know the values to keep out.
    pub fn open(config: &Config) -> Result<Self> {
        let log = config.audit.path.as_ref().map(|path| Log::open(path, config).map(Arc::new));
        Ok(Self(log.transpose()?))
    }

    /// Notes the time at which a run was received, and does no more.
    pub fn receive(&self, id: &str) -> RunLog {
        self.0.as_ref().map_or_else(RunLog::default, |log| RunLog::new(log.clone(), id))
    }

    /// Records an attempt to reload, after which `in_force` judges the top level. Blocks.
    pub fn reloaded(&self, ok: bool, changes: &[ChangeRecord], in_force: &PolicySet) {
        let Some(log) = &self.0 else { return };
        let time = run::stamp(std::time::SystemTime::now());
        let policies = in_force.policies().map(Into::into).collect();
        let line = record::line("reload", &Reload { time, ok, changes, policies });
        // A line that cannot be written is kept, and no run begins until it has been.
        _ = log.with_file(|file| file.append_or_keep(line, None));
    }

    /// Whether a run would be accepted now, for a readiness probe. Blocks.
    pub fn is_writable(&self) -> bool {
        self.0.as_ref().is_none_or(|log| log.make_room(run::ALLOWANCE).is_ok())
    }
}
