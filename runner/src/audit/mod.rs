//! The audit log: a `run` line when each run ends, and a `tool_call` line before each call.

mod file;
mod mask;
pub mod record;
mod run;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context as _, Result};

use crate::config::Config;
use file::LogFile;
use mask::Mask;
pub use run::{RunLog, Start};

/// Where runs are recorded. Without `audit.path` it records nothing, at no cost.
#[derive(Clone, Default)]
pub struct AuditLog(Option<Arc<Log>>);

struct Log {
    path: PathBuf,
    file: Mutex<LogFile>,
    mask: Arc<Mask>,
    /// The bytes that the records of runs under way are expected to take.
    promised: AtomicU64,
    failing: AtomicBool,
}

impl AuditLog {
    /// Opens or creates the file. It takes all of `config` to know the values to keep out.
    pub fn open(config: &Config) -> Result<Self> {
        let Some(path) = &config.audit.path else { return Ok(Self(None)) };
        let file = LogFile::open(std::path::absolute(path)?, config.audit.sync)
            .with_context(|| format!("cannot open the audit log {}", path.display()))?;
        Ok(Self(Some(Arc::new(Log {
            path: path.clone(),
            file: Mutex::new(file),
            mask: Arc::new(Mask::new(config)),
            promised: AtomicU64::new(0),
            failing: AtomicBool::new(false),
        }))))
    }

    /// Sets room aside for a run's record. After an error, the run must be refused.
    pub fn begin(&self, start: Start) -> Result<RunLog> {
        self.0.as_ref().map_or(Ok(RunLog::default()), |log| RunLog::begin(log, start))
    }

    /// Whether a run would be accepted now, for a readiness probe.
    pub fn is_writable(&self) -> bool {
        self.0.as_ref().is_none_or(|log| log.make_room(run::ALLOWANCE).is_ok())
    }
}

impl Log {
    fn make_room(&self, bytes: u64) -> Result<()> {
        self.with_file(|file| file.make_room(self.promised.load(Relaxed) + bytes))
    }

    /// Tells the operator when the log stops or starts working, not at each refusal.
    fn with_file(&self, act: impl FnOnce(&mut LogFile) -> io::Result<()>) -> Result<()> {
        let done = act(&mut self.file.lock().unwrap_or_else(PoisonError::into_inner));
        let path = self.path.display();
        match (&done, self.failing.swap(done.is_err(), Relaxed)) {
            (Err(error), false) => {
                tracing::error!(%path, %error, "the audit log cannot be written")
            }
            (Ok(()), true) => tracing::info!(%path, "the audit log can be written again"),
            _ => {}
        }
        done.with_context(|| format!("cannot write the audit log {path}"))
    }
}
