//! The file and the settings that all runs' records share.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context as _, Result};

use super::file::LogFile;
use super::toolset::Declarations;
use crate::config::Config;

pub(super) struct Log {
    path: PathBuf,
    file: Mutex<LogFile>,
    pub run_bytes: usize,
    pub declarations: Declarations,
    /// The bytes that the records of runs under way are expected to take.
    pub promised: AtomicU64,
    failing: AtomicBool,
}

impl Log {
    pub fn open(path: &Path, config: &Config) -> Result<Self> {
        let file = LogFile::open(std::path::absolute(path)?, config.audit.sync)
            .with_context(|| format!("cannot open the audit log {}", path.display()))?;
        Ok(Self {
            path: path.into(),
            file: Mutex::new(file),
            run_bytes: config.audit.run_bytes,
            declarations: Declarations::default(),
            promised: AtomicU64::new(0),
            failing: AtomicBool::new(false),
        })
    }

    pub fn make_room(&self, bytes: u64) -> Result<()> {
        self.with_file(|file| file.make_room(self.promised.load(Relaxed) + bytes))
    }

    /// Tells the operator when the log stops or starts working, not at each refusal.
    pub fn with_file(&self, act: impl FnOnce(&mut LogFile) -> io::Result<()>) -> Result<()> {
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
