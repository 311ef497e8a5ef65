//! Hands out workers that have never run code, and disposes of used ones away from any reply.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures_util::future::{OptionFuture, join_all};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::bytecode::Bytecode;
use super::fonts;
use super::handle::Worker;
use super::shards::{Shards, shards_for};
use super::warm::{Packages, Warm};
use super::warmth::{HEAVY, Imports, LIGHT, Rehearsal, is_light};
use crate::analysis::Program;
use crate::config::Config;
use crate::descriptors::{Slot, Slots};
use crate::json::Json;
use crate::worker::confine::Confinement;
use crate::worker::files::mounts::{Mounts, View};
use crate::worker::files::scratch::{self, ScratchRoot};
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::Settings;

/// What to prepare for.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    /// One run: nothing is imported or forked that it may not need.
    Once,
    /// Many runs.
    Steady,
}

/// The first code that a worker is to run.
#[derive(Clone, Copy)]
pub struct FirstCode<'a> {
    pub program: &'a Program,
    /// No more follows it, as it may in a session.
    pub is_alone: bool,
    /// Its caller has so many runs that the last spares are left to others.
    pub gives_way: bool,
}

/// The templates of one configuration, with their spare workers.
pub struct Pool {
    full: Shards,
    /// From a smaller template, for code that needs no more. Absent if anything is preloaded.
    light: Option<Shards>,
    warm: Warm,
    slots: Slots,
    disposals: TaskTracker,
    runtime: Handle,
    fonts: OnceCell<Json>,
    pub(in crate::worker) bytecode: Bytecode,
    /// Where the copies for overlays are kept, once there is one.
    overlays: Mutex<Option<Arc<ScratchRoot>>>,
}

impl Pool {
    /// Returns once a worker has shown that it can be confined and can use each mount.
    pub async fn start(config: &Config, demand: Demand) -> Result<Arc<Self>> {
        let disposals = TaskTracker::new();
        disposals.spawn_blocking(scratch::sweep);
        let cores = match demand {
            Demand::Once => 1,
            Demand::Steady => std::thread::available_parallelism().map_or(1, usize::from),
        };
        // A mount holds its landmark, and perhaps its folder.
        let slots = Slots::new(2 * config.mounts.len(), shards_for(cores));
        let settings = Arc::new(Settings::resolve(config).await?);
        let start = async |common, wanted| {
            let imports = Imports { common, ..Imports::default() };
            Shards::start(settings.clone(), imports, wanted, slots.shards).await
        };
        let (full, light) = if demand == Demand::Once {
            (start(Vec::new(), 0).await?, None)
        } else {
            let wants_light = cfg!(target_os = "linux") && config.preload.is_empty();
            let light = OptionFuture::from(wants_light.then(|| start(LIGHT.into(), slots.spares)));
            let (full, light) = tokio::join!(start([LIGHT, HEAVY].concat(), slots.spares), light);
            // The model is told of one tier, and of its paths.
            let full = full?;
            let tier = full.launcher().confinement.tier;
            (full, light.transpose()?.filter(|light| light.launcher().confinement.tier == tier))
        };
        let most = if demand == Demand::Once { 0 } else { slots.warm_templates };
        let warm = Warm::new(full.launcher().clone(), most);
        let bytecode = Bytecode::new(settings, &full.launcher().interpreter.libraries)?;
        let (runtime, fonts) = (Handle::current(), OnceCell::new());
        Ok(Arc::new(Self {
            full,
            light,
            warm,
            slots,
            disposals,
            runtime,
            fonts,
            bytecode,
            overlays: Mutex::default(),
        }))
    }

    pub fn interpreter(&self) -> &Interpreter {
        &self.full.launcher().interpreter
    }

    pub fn confinement(&self) -> &Confinement {
        &self.full.launcher().confinement
    }

    /// The mounts as they were last checked.
    pub fn mounts(&self) -> Arc<Mounts> {
        self.full.launcher().settings.mounts()
    }

    /// The mounts of `view`, or else the pool's, if they pass every check now. Blocks.
    pub fn check_mounts(&self, view: Option<&View>) -> Result<Arc<Mounts>> {
        let Some(view) = view else { return Ok(self.mounts()) };
        let mounts = self.mounts().check_other(view)?;
        self.full.launcher().check(&mounts)?;
        Ok(mounts.into())
    }

    /// What one worker is to get, if that is not simply the pool's mounts.
    pub(in crate::worker) async fn own_mounts(
        self: &Arc<Self>,
        view: Option<View>,
        overlay_bytes: u64,
    ) -> Result<Option<Arc<Mounts>>> {
        let (pool, configured) = (self.clone(), self.mounts());
        if view.is_none() && !configured.has_overlays() {
            return Ok(None);
        }
        let prepare = move || {
            let mut mounts = match view {
                Some(view) => configured.check_other(&view)?,
                None => configured.check_again()?,
            };
            if mounts.has_overlays() {
                mounts.copy_overlays(&pool.overlay_root()?, overlay_bytes)?;
            }
            Ok(Some(mounts.into()))
        };
        crate::offload::run(prepare).await
    }

    pub fn is_ready(&self) -> bool {
        self.all().all(|shards| shards.launcher().is_ready())
    }

    /// A worker for the `first` code, or else for any. Waits while too many are in use.
    pub(in crate::worker) async fn take(
        &self,
        first: Option<FirstCode<'_>>,
        own: Option<&Arc<Mounts>>,
    ) -> Result<(Worker, Slot)> {
        let program = first.filter(|first| first.is_alone).map(|first| first.program);
        let mut slot = self.slots.take(program.is_none()).await;
        let opening = first.map(|first| Packages::opening(first.program)).unwrap_or_default();
        if let Some((worker, template)) = self.take_warm(opening, own).await {
            slot.keeps = Some(template);
            return Ok((worker, slot));
        }
        let light = self.light.as_ref().filter(|_| program.is_some_and(is_light));
        let shards = light.unwrap_or(&self.full);
        let like = program.map(Rehearsal::like).unwrap_or_default();
        let worker = match first.is_some_and(|first| first.gives_way) {
            true => shards.take_sparingly(like, own).await,
            false => shards.take(like, own).await,
        };
        Ok((worker?, slot))
    }

    /// A worker that has imported all or some of `packages`, if there is a template for that. The
    /// second part keeps the template from ending.
    pub(in crate::worker) async fn take_warm(
        &self,
        packages: Packages,
        own: Option<&Arc<Mounts>>,
    ) -> Option<(Worker, Arc<dyn Send + Sync>)> {
        let template =
            Some(packages).filter(|it| !it.is_empty()).and_then(|it| self.warm.choose(it))?;
        Some((template.take(Rehearsal::Libraries, own).await.ok()?, template))
    }

    /// Has `packages` imported for later programs, since one that opened with them has ended.
    pub(in crate::worker) fn wish_for(&self, packages: Packages) {
        self.warm.wish_for(packages);
    }

    /// Destroys a worker in the background, with whatever else holds its `files`.
    pub(in crate::worker) fn dispose(
        &self,
        worker: Worker,
        slot: Option<Slot>,
        files: impl Send + 'static,
    ) {
        let disposal = async move {
            worker.destroy_with(files).await;
            drop(slot);
        };
        self.disposals.spawn_on(disposal, &self.runtime);
    }

    /// Starts workers in place of those taken.
    pub fn refill(&self) {
        self.all().for_each(Shards::refill);
        self.warm.refill();
    }

    /// Replaces the spares whenever their template is replaced, and keeps the warm templates. Never
    /// returns.
    pub async fn maintain(&self) {
        tokio::join!(join_all(self.all().map(Shards::maintain)), self.warm.maintain());
    }

    /// matplotlib's font list, or null if it cannot be built.
    pub(in crate::worker) async fn fonts(self: Arc<Self>) -> Json {
        // In a task, so that a run that times out does not waste the work.
        tokio::spawn(self.font_list()).await.unwrap_or_else(|_| Json::of(&()))
    }

    /// Ends every process, and waits until they and their files are gone.
    pub async fn stop(&self) {
        self.disposals.close();
        self.bytecode.stop();
        tokio::join!(
            join_all(self.all().map(Shards::stop)),
            self.warm.stop(),
            self.disposals.wait()
        );
        self.overlays.lock().expect("not poisoned").take();
    }

    fn overlay_root(&self) -> Result<Arc<ScratchRoot>> {
        let mut root = self.overlays.lock().expect("not poisoned");
        match &*root {
            Some(root) => Ok(root.clone()),
            None => Ok(root.insert(ScratchRoot::create()?).clone()),
        }
    }

    async fn font_list(self: Arc<Self>) -> Json {
        match self.fonts.get_or_try_init(|| fonts::list(self.full.launcher())).await {
            Ok(list) => list.clone(),
            Err(error) => {
                tracing::debug!("matplotlib's font list could not be built: {error:#}");
                Json::of(&())
            }
        }
    }

    fn all(&self) -> impl Iterator<Item = &Shards> {
        [&self.full].into_iter().chain(&self.light)
    }
}
