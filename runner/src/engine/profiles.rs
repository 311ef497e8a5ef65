//! The profiles in force, which a swap replaces together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, RwLock};

use anyhow::{Context, Result};

use super::profile::{Profile, Workers};
use super::request::RunError;
use super::rulebook::Rulebook;
use crate::config::Config;
use crate::offload;
use crate::policy::PolicySet;
use crate::reload::PolicySets;
use crate::tools::configured::ConfiguredTools;
use crate::worker::Demand;

pub struct Profiles(RwLock<Arc<Generation>>);

/// Every profile of one version of the configuration.
#[derive(Clone)]
pub struct Generation {
    /// For a run that names none.
    pub default: Arc<Profile>,
    named: BTreeMap<String, Arc<Profile>>,
}

impl Profiles {
    pub fn new(first: Generation) -> Self {
        Self(RwLock::new(first.into()))
    }

    pub fn current(&self) -> Arc<Generation> {
        self.0.read().expect("not poisoned").clone()
    }

    pub fn set(&self, next: Generation) {
        *self.0.write().expect("not poisoned") = next.into();
    }

    /// The profile that a run would get now.
    pub fn get(&self, name: Option<&str>) -> Result<Arc<Profile>, RunError> {
        let current = self.0.read().expect("not poisoned");
        let Some(name) = name.filter(|_| name != current.default.name()) else {
            return Ok(current.default.clone());
        };
        let unknown = || RunError::Invalid(current.default.rulebook.config.no_such_profile(name));
        current.named.get(name).cloned().ok_or_else(unknown)
    }
}

impl Generation {
    /// Starts whatever `config` needs and `previous` does not have.
    pub async fn start(
        config: &Config,
        policies: impl Future<Output = Result<PolicySets>>,
        demand: Demand,
        previous: Option<&Self>,
    ) -> Result<Self> {
        let configs = config.all_profiles()?;
        let running: Vec<_> = previous.iter().flat_map(|it| it.workers()).collect();
        // Code may have changed what its mounts cover, so nothing there may be loaded or started.
        previous.iter().try_for_each(|previous| previous.protect(&configs))?;
        let known_tools = previous.map(|it| &*it.default.rulebook.configured);
        let (workers, tools, policies) = tokio::try_join!(
            start_workers(&configs, running, demand),
            ConfiguredTools::start_after(config, known_tools),
            policies,
        )?;
        let tools = Arc::new(tools);
        let assemble = move || {
            let specs = tools.specs();
            let unmatched = policies.0.values().flat_map(|set| set.unmatched_tools(&specs));
            BTreeSet::from_iter(unmatched).iter().for_each(|warning| tracing::warn!("{warning}"));
            let profiles = configs.iter().cloned().zip(workers).map(|(config, workers)| {
                let own_mounts = of_profile(&config, workers.other_mounts(&config))?;
                let (limits, set) = (config.limits.clone().into(), policies.of(&config).clone());
                let rulebook = Rulebook::new(config.into(), set, tools.clone())?;
                Ok(Arc::new(Profile { rulebook, workers, limits, own_mounts }))
            });
            let mut profiles = profiles.collect::<Result<Vec<_>>>()?.into_iter();
            let default = profiles.next().expect("the top level comes first");
            let named = profiles.map(|it| (it.name().unwrap_or_default().into(), it)).collect();
            let started = Self { default, named };
            if configs.len() > 1 {
                started.protect(&configs)?;
            }
            Ok(started)
        };
        offload::run(assemble).await
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Profile>> {
        [&self.default].into_iter().chain(self.named.values())
    }

    /// Each pool once.
    pub fn workers(&self) -> Vec<Arc<Workers>> {
        let mut all: Vec<_> = self.all().map(|profile| profile.workers.clone()).collect();
        all.sort_by_key(Arc::as_ptr);
        all.dedup_by_key(|workers| Arc::as_ptr(workers));
        all
    }

    pub fn policies(&self) -> PolicySets {
        let named = |it: &Arc<Profile>| (it.name().map(Into::into), it.rulebook.policies.clone());
        PolicySets(self.all().map(named).collect())
    }

    /// Without the profiles that `config` lacks.
    pub fn without_removed(&self, config: &Config) -> Self {
        let mut next = self.clone();
        next.named.retain(|name, _| config.profiles.contains_key(name));
        next
    }

    /// With other policies for the top level, and for each profile that had the same as it.
    pub fn with_policies(&self, set: &Arc<PolicySet>) -> Self {
        let (old, mut next) = (&self.default.rulebook.policies, self.clone());
        for profile in [&mut next.default].into_iter().chain(next.named.values_mut()) {
            if Arc::ptr_eq(&profile.rulebook.policies, old) {
                Arc::make_mut(profile).rulebook.policies = set.clone();
            }
        }
        next
    }

    /// Refuses a read-write mount through which one profile's code could change what any loads.
    fn protect(&self, configs: &[Config]) -> Result<()> {
        let workers = self.workers();
        for mounts in self.all().map(|profile| profile.mounts()) {
            configs.iter().try_for_each(|config| mounts.protect_configured(config))?;
            for interpreter in workers.iter().map(|it| it.pool.interpreter()) {
                let mut paths = interpreter.search_path.iter().chain([&interpreter.executable]);
                paths.try_for_each(|path| mounts.protect("what an interpreter loads", path))?;
            }
        }
        Ok(())
    }
}

/// Workers for each of `configs`. Those that can share a pool do.
async fn start_workers(
    configs: &[Config],
    mut running: Vec<Arc<Workers>>,
    demand: Demand,
) -> Result<Vec<Arc<Workers>>> {
    let mut chosen = Vec::new();
    for config in configs {
        if !running.iter().any(|workers| workers.serves(config)) {
            running.push(of_profile(config, Workers::start(config, demand).await)?);
        }
        chosen.extend(running.iter().find(|workers| workers.serves(config)).cloned());
    }
    Ok(chosen)
}

fn of_profile<T>(config: &Config, result: Result<T>) -> Result<T> {
    match &config.profile {
        Some(name) => result.with_context(|| format!("the profile {name:?}")),
        None => result,
    }
}
