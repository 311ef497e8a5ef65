//! Chooses how workers are started on this host.

use std::sync::{Arc, Mutex};

use anyhow::Result;

#[cfg(target_os = "linux")]
use super::fork;
use super::handle::Worker;
use super::spawn::spawn;
use super::warmth::Rehearsal;
use crate::config::Isolation;
use crate::worker::confine::Confinement;
use crate::worker::files::scratch::ScratchRoot;
use crate::worker::protocol::Service;
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::Settings;

/// A source of workers.
pub struct Launcher {
    pub settings: Arc<Settings>,
    pub interpreter: Interpreter,
    pub confinement: Confinement,
    way: Way,
}

enum Way {
    #[cfg(target_os = "linux")]
    Fork(Arc<fork::Forker>),
    /// The first worker was started to learn about the interpreter.
    Spawn { root: Arc<ScratchRoot>, first: Mutex<Option<Box<Worker>>> },
}

impl Launcher {
    /// A template imports the modules in `common` after `preload`.
    pub async fn start(settings: Arc<Settings>, common: Vec<&'static str>) -> Result<Self> {
        let unconfined = settings.config.isolation == Isolation::Process;
        #[cfg(target_os = "linux")]
        if !unconfined || fork::can_fork() {
            let (forker, interpreter, confinement) =
                fork::Forker::start(&settings, &common).await?;
            return Ok(Self { settings, interpreter, confinement, way: Way::Fork(forker) });
        }
        let _ = common;
        anyhow::ensure!(
            unconfined,
            "only Linux can confine code; to run it unconfined, set isolation = \"process\""
        );
        let root = ScratchRoot::create()?;
        let (first, interpreter) = spawn(&settings, &root).await?;
        settings.protect_libraries(&interpreter)?;
        let way = Way::Spawn { root, first: Mutex::new(Some(first.into())) };
        Ok(Self { settings, interpreter, confinement: Confinement::NONE, way })
    }

    /// A new worker.
    pub async fn launch(&self, rehearsal: Rehearsal) -> Result<Worker> {
        match &self.way {
            #[cfg(target_os = "linux")]
            Way::Fork(forker) => forker.fork(rehearsal).await,
            Way::Spawn { root, first } => {
                let _ = rehearsal;
                let first = first.lock().expect("not poisoned").take();
                match first {
                    Some(worker) => Ok(*worker),
                    None => Ok(spawn(&self.settings, root).await?.0),
                }
            }
        }
    }

    /// Whether workers can be had now.
    pub fn is_ready(&self) -> bool {
        match &self.way {
            #[cfg(target_os = "linux")]
            Way::Fork(forker) => forker.is_ready(),
            Way::Spawn { .. } => true,
        }
    }

    /// Waits until the workers launched so far have died with their template.
    pub async fn lost(&self) {
        match &self.way {
            #[cfg(target_os = "linux")]
            Way::Fork(forker) => forker.replaced().await,
            Way::Spawn { .. } => std::future::pending().await,
        }
    }

    /// Changes a mode or time for a worker that may not; returns an error number, or 0.
    pub fn change_metadata(&self, worker: &Worker, request: Service) -> i32 {
        #[cfg(target_os = "linux")]
        if self.confinement.tier == Isolation::Landlock {
            return crate::worker::files::metadata::change_metadata(
                worker.process.pid(),
                worker.scratch.as_deref(),
                &self.settings.mounts,
                request,
            );
        }
        let _ = (worker, request);
        const EPERM: i32 = 1;
        EPERM
    }

    pub async fn stop(&self) {
        match &self.way {
            #[cfg(target_os = "linux")]
            Way::Fork(forker) => forker.stop().await,
            Way::Spawn { first, .. } => {
                let unused = first.lock().expect("not poisoned").take();
                if let Some(worker) = unused {
                    worker.destroy().await;
                }
            }
        }
    }
}
