//! Chooses how workers are started on this host.

use std::sync::{Arc, Mutex};

use anyhow::Result;

#[cfg(target_os = "linux")]
use super::fork;
use super::handle::Worker;
use super::spawn::spawn;
use super::warmth::{Imports, Rehearsal};
use crate::config::Isolation;
use crate::worker::confine::Confinement;
use crate::worker::files::mounts::Mounts;
use crate::worker::files::scratch::ScratchRoot;
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::Settings;

/// A worker that has had no code.
pub enum Spare {
    /// It is confined already.
    Ready(Worker),
    /// It is unconfined, and takes no code before it has its mounts.
    #[cfg(target_os = "linux")]
    Waiting(fork::Newborn),
}

impl Spare {
    /// Makes it a confined worker with `mounts`. `None` if it has died, or if the host has changed
    /// under it, so that it would not see what is there now.
    pub async fn finish(self, mounts: &Arc<Mounts>) -> Result<Option<Worker>> {
        let worker = match self {
            Self::Ready(worker) => {
                let fits = match &worker.mounts {
                    Some(given) => Arc::ptr_eq(given, mounts),
                    None => mounts.all.is_empty(),
                };
                Some(worker).filter(|worker| fits && worker.has_its_folders())
            }
            #[cfg(target_os = "linux")]
            Self::Waiting(newborn) => newborn.seal(mounts.clone()).await?,
        };
        if let Some(scratch) = worker.as_ref().and_then(|worker| worker.scratch.as_ref()) {
            mounts.link_beside(scratch)?;
        }
        Ok(worker.filter(|worker| worker.process.replaced_library().is_none()))
    }

    pub async fn destroy(self) {
        match self {
            Self::Ready(worker) => worker.destroy().await,
            #[cfg(target_os = "linux")]
            Self::Waiting(newborn) => newborn.into_worker().destroy().await,
        }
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
    Fork(fork::Forker),
    /// The first worker was started to learn about the interpreter.
    Spawn { root: Arc<ScratchRoot>, first: Mutex<Option<Box<Worker>>> },
}

impl Launcher {
    pub async fn start(settings: Arc<Settings>, imports: Imports) -> Result<Self> {
        let unconfined = settings.config.isolation == Isolation::Process;
        #[cfg(target_os = "linux")]
        if !unconfined || fork::can_fork() {
            let (forker, interpreter, confinement) =
                fork::Forker::start(&settings, &imports).await?;
            return Ok(Self { settings, interpreter, confinement, way: Way::Fork(forker) });
        }
        let _ = imports;
        anyhow::ensure!(
            unconfined,
            "only Linux can confine code; to run it unconfined, set isolation = \"process\""
        );
        let root = ScratchRoot::create()?;
        let (first, interpreter) = spawn(&settings, &root, &[]).await?;
        settings.protect_libraries(&interpreter)?;
        let way = Way::Spawn { root, first: Mutex::new(Some(first.into())) };
        Ok(Self { settings, interpreter, confinement: Confinement::NONE, way })
    }

    /// One with the same settings and tier, and with `imports`.
    pub async fn another(&self, imports: Imports) -> Result<Self> {
        let other = Self::start(self.settings.clone(), imports).await?;
        anyhow::ensure!(other.confinement.tier == self.confinement.tier, "its tier differs");
        Ok(other)
    }

    /// A new spare. Where it can, one that is `for_mounts` puts off its confinement until it is
    /// [finished](Spare::finish).
    pub async fn launch(&self, rehearsal: Rehearsal, for_mounts: bool) -> Result<Spare> {
        match &self.way {
            #[cfg(target_os = "linux")]
            Way::Fork(forker) => Ok(match forker.fork(rehearsal, for_mounts).await? {
                newborn if for_mounts => Spare::Waiting(newborn),
                newborn => Spare::Ready(newborn.into_worker()),
            }),
            Way::Spawn { root, first } => {
                let _ = (rehearsal, for_mounts);
                let first = first.lock().expect("not poisoned").take();
                Ok(Spare::Ready(match first {
                    Some(worker) => *worker,
                    None => spawn(&self.settings, root, &self.interpreter.libraries).await?.0,
                }))
            }
        }
    }

    /// A worker with `mounts`, made now. `None` if it turned out to be of no use.
    #[cfg_attr(not(target_os = "linux"), allow(irrefutable_let_patterns))]
    pub async fn worker(
        &self,
        rehearsal: Rehearsal,
        mounts: &Arc<Mounts>,
    ) -> Result<Option<Worker>> {
        let mut spare = self.launch(rehearsal, !mounts.all.is_empty()).await?;
        if let (Way::Spawn { .. }, Spare::Ready(worker)) = (&self.way, &mut spare) {
            // Unconfined code reaches any mount by its path, but has already been put somewhere.
            let folder = |mounts: &Mounts| mounts.working_directory(false);
            anyhow::ensure!(
                worker.mounts.as_deref().and_then(folder) == folder(mounts),
                "on this system, only the top level's mounts can hold the working directory"
            );
            worker.mounts = Some(mounts.clone());
        }
        spare.finish(mounts).await
    }

    /// Refuses mounts that the confinement has no place for.
    pub fn check(&self, mounts: &Mounts) -> Result<()> {
        let _ = mounts;
        match &self.way {
            #[cfg(target_os = "linux")]
            Way::Fork(forker) => forker.check(mounts),
            Way::Spawn { .. } => Ok(()),
        }
    }

    /// Whether its workers come from a template.
    pub fn forks(&self) -> bool {
        !matches!(self.way, Way::Spawn { .. })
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
