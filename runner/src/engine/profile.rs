//! What a run is given: an interpreter with its environment and mounts, limits, policies and tools.

use std::sync::Arc;

use anyhow::Result;
use tokio_util::task::AbortOnDropHandle;

use super::rulebook::Rulebook;
use crate::capacity::{Caps, Claimant};
use crate::config::{Config, Limits};
use crate::worker::{Demand, Mounts, Pool, View, hash_seed};

#[derive(Clone)]
pub struct Profile {
    pub rulebook: Rulebook,
    pub workers: Arc<Workers>,
    pub limits: Arc<Limits>,
    /// Its mounts as they were first checked, if its pool was started with others.
    pub own_mounts: Option<Arc<Mounts>>,
}

/// A pool that is kept up for as long as a profile uses it.
pub struct Workers {
    pub pool: Arc<Pool>,
    pub hash_seed: u32,
    /// The keys that it depends on, with all others at their defaults.
    settings: Config,
    view: View,
    _upkeep: AbortOnDropHandle<()>,
}

impl Profile {
    /// `None` at the top level.
    pub fn name(&self) -> Option<&str> {
        self.rulebook.config.profile.as_deref()
    }

    pub fn mounts(&self) -> Arc<Mounts> {
        self.own_mounts.clone().unwrap_or_else(|| self.workers.pool.mounts())
    }

    /// The same, with workers whose sets have the order that this seed gives.
    pub async fn with_hash_seed(self: &Arc<Self>, seed: u32) -> Result<Arc<Self>> {
        if seed == self.workers.hash_seed {
            return Ok(self.clone());
        }
        let config = Config { hash_seed: Some(seed), ..Config::clone(&self.rulebook.config) };
        let workers = Workers::start(&config, Demand::Once).await?;
        Ok(Arc::new(Self { workers, own_mounts: None, ..Self::clone(self) }))
    }

    /// A caller, as held to this profile's caps.
    pub fn claimant(&self, caller: Option<&str>) -> Claimant {
        let Limits { concurrent_runs, queued_runs, sessions, runner_memory_bytes, .. } =
            *self.limits;
        let caps = |name: &str| Caps {
            name: name.into(),
            places: concurrent_runs + queued_runs,
            turns: concurrent_runs,
            sessions,
            bytes: runner_memory_bytes,
        };
        Claimant::new(caller).capped(self.name().map(caps))
    }
}

impl Workers {
    pub async fn start(config: &Config, demand: Demand) -> Result<Arc<Self>> {
        let pool = Pool::start(config, demand).await?;
        let kept = pool.clone();
        let _upkeep = AbortOnDropHandle::new(tokio::spawn(async move { kept.maintain().await }));
        let (settings, view, hash_seed) = (settings(config), View::of(config), hash_seed(config));
        Ok(Arc::new(Self { pool, hash_seed, settings, view, _upkeep }))
    }

    /// The mounts of `config`, unless they are the pool's own. Blocks.
    pub fn other_mounts(&self, config: &Config) -> Result<Option<Arc<Mounts>>> {
        let view = Some(View::of(config)).filter(|view| *view != self.view);
        view.map(|view| self.pool.check_mounts(Some(&view))).transpose()
    }

    /// Whether `config` would start the same workers, but for their mounts.
    pub fn serves(&self, config: &Config) -> bool {
        self.settings == settings(config)
    }
}

fn settings(config: &Config) -> Config {
    let Config { python, preload, isolation, env, .. } = config.clone();
    let Limits { memory_bytes, scratch_bytes, result_bytes, .. } = config.limits;
    let limits = Limits { memory_bytes, scratch_bytes, result_bytes, ..Limits::default() };
    Config { python, preload, isolation, env, limits, ..Config::default() }
}
