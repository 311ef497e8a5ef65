//! Several templates that are alike. Each forks on one core, which takes a seventh of all that a
//! small run costs, so one alone could keep only seven cores busy.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::handle::Worker;
use super::launcher::Launcher;
use super::spares::Spares;
use super::warmth::{Imports, Rehearsal};
use crate::worker::files::mounts::Mounts;
use crate::worker::setup::settings::Settings;

const CORES_PER_SHARD: usize = 4;
const MOST: usize = 16;
/// Another template starts once this many runs have found no worker ready, net of those that did.
const SHORTFALL: usize = 32;

/// How many templates of one kind `cores` can use.
pub fn shards_for(cores: usize) -> usize {
    cores.div_ceil(CORES_PER_SHARD).clamp(1, MOST)
}

/// One template with its spares, and more once runs keep having to wait for a fork.
pub struct Shards {
    first: Spares,
    later: Box<[OnceLock<Spares>]>,
    imports: Imports,
    spares_each: usize,
    turn: AtomicUsize,
    shortfall: AtomicUsize,
    is_short: Notify,
    stopping: CancellationToken,
}

impl Shards {
    /// Starts the first of at most `most`.
    pub async fn start(
        settings: Arc<Settings>,
        imports: Imports,
        spares_each: usize,
        most: usize,
    ) -> Result<Self> {
        let launcher = Launcher::start(settings, imports.clone()).await?;
        let most = if launcher.forks() { most } else { 1 };
        Ok(Self {
            first: Spares::start(launcher, spares_each).await?,
            later: (1..most).map(|_| OnceLock::new()).collect(),
            imports,
            spares_each,
            turn: AtomicUsize::new(0),
            shortfall: AtomicUsize::new(0),
            is_short: Notify::new(),
            stopping: CancellationToken::new(),
        })
    }

    /// The first template, which the others are like.
    pub fn launcher(&self) -> &Arc<Launcher> {
        &self.first.launcher
    }

    /// As [`Spares::take`]. The first template that has a worker ready gives it, so that a lone
    /// caller keeps to one, whose pages stay in the processor's caches.
    pub async fn take(&self, like: Rehearsal, own: Option<&Arc<Mounts>>) -> Result<Worker> {
        self.stocked(own, 0).unwrap_or_else(|| self.next_in_turn()).take(like, own).await
    }

    /// As [`Self::take`], but waits for a fork of its own rather than leave under half the spares.
    pub async fn take_sparingly(
        &self,
        like: Rehearsal,
        own: Option<&Arc<Mounts>>,
    ) -> Result<Worker> {
        match self.stocked(own, self.spares_each / 2) {
            Some(stocked) => stocked.take(like, own).await,
            None => self.next_in_turn().fork(own).await,
        }
    }

    /// The first template with more workers ready than are to be `left`.
    fn stocked(&self, own: Option<&Arc<Mounts>>, left: usize) -> Option<&Spares> {
        let stocked = self.all().find(|spares| spares.ready(own) > left)?;
        let _ = self.shortfall.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
        Some(stocked)
    }

    /// The template for a run that has to wait for a fork.
    fn next_in_turn(&self) -> &Spares {
        if self.shortfall.fetch_add(1, Relaxed) >= SHORTFALL {
            self.shortfall.store(0, Relaxed);
            self.is_short.notify_one();
        }
        let turn = self.turn.fetch_add(1, Relaxed) % self.all().count();
        self.all().nth(turn).unwrap_or(&self.first)
    }

    /// Starts workers in place of those taken.
    pub fn refill(&self) {
        self.all().for_each(Spares::refill);
    }

    /// Starts the later templates as they are needed, and keeps up the spares. Never returns.
    pub async fn maintain(&self) {
        let later = self.later.iter().map(async |place| {
            let started = self.stopping.run_until_cancelled(self.start_when_short()).await;
            if let Some(spares) = started.filter(|_| !self.stopping.is_cancelled()) {
                place.get_or_init(|| spares).maintain().await;
            }
        });
        tokio::join!(self.first.maintain(), join_all(later));
    }

    /// Destroys the spares, and ends the templates.
    pub async fn stop(&self) {
        self.stopping.cancel();
        join_all(self.all().map(Spares::stop)).await;
    }

    async fn start_when_short(&self) -> Spares {
        loop {
            self.is_short.notified().await;
            match self.start_another().await {
                Ok(spares) => return spares,
                Err(error) => tracing::warn!("a further template cannot start: {error:#}"),
            }
        }
    }

    async fn start_another(&self) -> Result<Spares> {
        let launcher = self.launcher().another(self.imports.clone()).await?;
        Spares::start(launcher, self.spares_each).await
    }

    fn all(&self) -> impl Iterator<Item = &Spares> {
        [&self.first].into_iter().chain(self.later.iter().filter_map(OnceLock::get))
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use super::*;
    use crate::config::Config;
    use crate::worker::pool::holdings::field;

    /// The id of the template's process.
    async fn template_of_next(shards: &Shards) -> u32 {
        let worker = shards.take(Rehearsal::None, None).await.unwrap();
        let status = format!("/proc/{}/status", worker.process.pid().unwrap());
        let parent = field(&std::fs::read_to_string(status).unwrap(), "PPid:").unwrap();
        worker.destroy().await;
        parent
    }

    #[test]
    fn there_is_one_for_every_four_cores() {
        assert_eq!([1, 4, 5, 64, 256].map(shards_for), [1, 1, 2, 16, 16]);
    }

    #[tokio::test]
    async fn runs_that_give_way_leave_half_of_the_spares() {
        let settings = Arc::new(Settings::resolve(&Config::default()).await.unwrap());
        let shards = Shards::start(settings, Imports::default(), 4, 1).await.unwrap();
        while shards.first.ready(None) < 4 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let mut crowd: Vec<_> =
            (0..8).map(|_| Box::pin(shards.take_sparingly(Rehearsal::None, None))).collect();
        // Each is polled once, and on this one thread no further spare can become ready meanwhile.
        crowd.retain_mut(|take| futures_util::FutureExt::now_or_never(take).is_none());
        assert_eq!(shards.first.ready(None), 2);
        for worker in join_all(crowd).await {
            worker.unwrap().destroy().await;
        }
        shards.stop().await;
    }

    #[tokio::test]
    async fn a_crowd_is_spread_over_more_templates_and_a_lone_caller_is_not() {
        let settings = Arc::new(Settings::resolve(&Config::default()).await.unwrap());
        let shards = Shards::start(settings, Imports::default(), 2, 3).await.unwrap();
        let lone_caller = async || {
            let mut seen = BTreeSet::new();
            for _ in 0..2 * SHORTFALL {
                shards.refill();
                while shards.first.ready(None) == 0 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                seen.insert(template_of_next(&shards).await);
            }
            seen
        };
        let callers = async {
            let first = lone_caller().await;
            assert_eq!((first.len(), shards.all().count()), (1, 1));
            let mut seen = BTreeSet::new();
            while seen.len() < 3 {
                seen.extend(join_all((0..SHORTFALL).map(|_| template_of_next(&shards))).await);
            }
            assert_eq!(lone_caller().await, first);
        };
        tokio::select! {
            () = shards.maintain() => unreachable!(),
            done = tokio::time::timeout(Duration::from_secs(120), callers) => done.unwrap(),
        }
        shards.stop().await;
        assert!(shards.all().all(|spares| !spares.launcher.is_ready()));
    }
}
