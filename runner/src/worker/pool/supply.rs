//! Hands out workers that have never run code, and disposes of used ones away from any reply.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::{OptionFuture, join_all};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::fonts;
use super::handle::Worker;
use super::launcher::Launcher;
use super::spares::Spares;
use super::warmth::{HEAVY, LIGHT, Rehearsal, is_light};
use crate::analysis::Program;
use crate::config::Config;
use crate::json::Json;
use crate::worker::confine::Confinement;
use crate::worker::files::mounts::Mounts;
use crate::worker::files::scratch;
use crate::worker::protocol::Service;
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::Settings;

/// For each template.
const SPARES: usize = 4;

/// What to prepare for.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    /// One run: nothing is imported or forked that it may not need.
    Once,
    /// Many runs.
    Steady,
}

/// The templates of one configuration, with their spare workers.
pub struct Pool {
    full: Spares,
    /// From a smaller template, for code that needs no more. Absent if anything is preloaded.
    light: Option<Spares>,
    disposals: TaskTracker,
    runtime: Handle,
    fonts: OnceCell<Json>,
}

impl Pool {
    /// Returns once a worker has shown that it can be confined and can use each mount.
    pub async fn start(config: &Config, demand: Demand) -> Result<Arc<Self>> {
        let disposals = TaskTracker::new();
        disposals.spawn_blocking(scratch::sweep);
        let settings = Arc::new(Settings::resolve(config).await?);
        let start = async |common, wanted| {
            Spares::start(Launcher::start(settings.clone(), common).await?, wanted).await
        };
        let (full, light) = if demand == Demand::Once {
            (start(Vec::new(), 0).await?, None)
        } else {
            let wants_light = cfg!(target_os = "linux") && config.preload.is_empty();
            let light = OptionFuture::from(wants_light.then(|| start(LIGHT.into(), SPARES)));
            let (full, light) = tokio::join!(start([LIGHT, HEAVY].concat(), SPARES), light);
            // The model is told of one tier, and of its paths.
            let full = full?;
            let tier = full.launcher.confinement.tier;
            (full, light.transpose()?.filter(|light| light.launcher.confinement.tier == tier))
        };
        let (runtime, fonts) = (Handle::current(), OnceCell::new());
        Ok(Arc::new(Self { full, light, disposals, runtime, fonts }))
    }

    pub fn interpreter(&self) -> &Interpreter {
        &self.full.launcher.interpreter
    }

    pub fn confinement(&self) -> &Confinement {
        &self.full.launcher.confinement
    }

    pub fn mounts(&self) -> &Mounts {
        &self.full.launcher.settings.mounts
    }

    pub fn is_ready(&self) -> bool {
        self.all().all(|spares| spares.launcher.is_ready())
    }

    /// A worker for `program` alone, or else for any code.
    pub(in crate::worker) async fn take(&self, program: Option<&Program>) -> Result<Worker> {
        let light = self.light.as_ref().filter(|_| program.is_some_and(is_light));
        let spares = light.unwrap_or(&self.full);
        spares.take(program.map(Rehearsal::like).unwrap_or_default()).await
    }

    /// Destroys a worker in the background.
    pub(in crate::worker) fn dispose(&self, worker: Worker) {
        self.disposals.spawn_on(worker.destroy(), &self.runtime);
    }

    /// Starts workers in place of those taken.
    pub fn refill(&self) {
        self.all().for_each(Spares::refill);
    }

    /// Replaces the spares whenever they die with their template. Never returns.
    pub async fn maintain(&self) {
        join_all(self.all().map(Spares::maintain)).await;
    }

    /// Answers a worker's request, as JSON.
    pub(in crate::worker) fn serve(
        self: &Arc<Self>,
        worker: &Worker,
        service: Service,
    ) -> impl Future<Output = Json> + use<> {
        let error = match service {
            Service::Fonts => None,
            metadata => Some(self.full.launcher.change_metadata(worker, metadata)),
        };
        let pool = self.clone();
        async move {
            match error {
                Some(error) => Json::of(&error),
                // In a task, so that a run that times out does not waste the work.
                None => tokio::spawn(pool.font_list()).await.unwrap_or_else(|_| Json::of(&())),
            }
        }
    }

    /// Ends every process, and waits until they and their files are gone.
    pub async fn stop(&self) {
        self.disposals.close();
        tokio::join!(join_all(self.all().map(Spares::stop)), self.disposals.wait());
    }

    async fn font_list(self: Arc<Self>) -> Json {
        match self.fonts.get_or_try_init(|| fonts::list(&self.full.launcher)).await {
            Ok(list) => list.clone(),
            Err(error) => {
                tracing::debug!("matplotlib's font list could not be built: {error:#}");
                Json::of(&())
            }
        }
    }

    fn all(&self) -> impl Iterator<Item = &Spares> {
        [&self.full].into_iter().chain(&self.light)
    }
}
