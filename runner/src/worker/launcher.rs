//! Chooses how workers are started on this host.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::Serialize;

use super::handle::Worker;
use super::interpreter::Interpreter;
#[cfg(target_os = "linux")]
use super::linux;
use super::protocol::Service;
use super::scratch::ScratchRoot;
use super::settings::Settings;
use super::spawn::spawn;
use super::warmth::Rehearsal;
use crate::config::Isolation;

/// The confinement in force.
#[derive(Clone, Debug, Serialize)]
pub struct Confinement {
    /// `namespaces`, `landlock` or `process`.
    pub tier: Isolation,
    /// The version of Landlock in use.
    pub landlock_abi: Option<u32>,
    /// Why `kernel` had to do without namespaces.
    pub namespaces_refused: Option<String>,
}

impl Confinement {
    pub(super) const NONE: Self =
        Self { tier: Isolation::Process, landlock_abi: None, namespaces_refused: None };

    /// Whether mounts appear at their `path`, and not where the host has them.
    pub fn has_private_root(&self) -> bool {
        self.tier == Isolation::Namespaces
    }
}

/// A source of workers.
pub struct Launcher {
    pub settings: Arc<Settings>,
    pub interpreter: Interpreter,
    pub confinement: Confinement,
    way: Way,
}

enum Way {
    #[cfg(target_os = "linux")]
    Fork(Arc<linux::Forker>),
    /// The first worker was started to learn about the interpreter.
    Spawn { root: Arc<ScratchRoot>, first: Mutex<Option<Box<Worker>>> },
}

impl Launcher {
    /// A template imports the modules in `common` after `preload`.
    pub async fn start(settings: Arc<Settings>, common: Vec<&'static str>) -> Result<Self> {
        let unconfined = settings.config.isolation == Isolation::Process;
        #[cfg(target_os = "linux")]
        if !unconfined || linux::can_fork() {
            let (forker, interpreter, confinement) =
                linux::Forker::start(&settings, &common).await?;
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
            return linux::change_metadata(worker, &self.settings.mounts, request);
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
