//! What all runs share, whatever their profile.

use std::sync::{Arc, RwLock};

use anyhow::Result;
use tokio_util::task::TaskTracker;

use super::profile::Profile;
use super::request::{Request, RunError};
use super::sessions::Sessions;
use crate::audit::AuditLog;
use crate::capacity::{Budget, Claimant, Full, Hold, Place, Scheduler};
use crate::config::{Config, Limits};

pub struct Server {
    /// As it was at start-up.
    pub config: Arc<Config>,
    pub scheduler: Scheduler,
    pub budget: Budget,
    pub sessions: Sessions,
    pub audit: AuditLog,
    /// Runs, and the tidying after each.
    pub work: TaskTracker,
    /// False for a runner that will make one run.
    pub expects_more: bool,
    profile: RwLock<Arc<Profile>>,
}

impl Server {
    pub fn new(config: Arc<Config>, profile: Profile, expects_more: bool) -> Result<Self> {
        let limits = &config.limits;
        Ok(Self {
            scheduler: Scheduler::new(limits.concurrent_runs, limits.queued_runs),
            budget: Budget::new(limits.runner_memory_bytes),
            sessions: Sessions::new(limits),
            audit: AuditLog::open(&config)?,
            work: TaskTracker::new(),
            expects_more,
            profile: RwLock::new(profile.into()),
            config,
        })
    }

    /// The profile that a run would get now.
    pub fn profile(&self) -> Arc<Profile> {
        self.profile.read().expect("not poisoned").clone()
    }

    pub fn set_profile(&self, profile: Profile) {
        *self.profile.write().expect("not poisoned") = profile.into();
    }

    /// A place in the queue and the memory to wait there, at once or not at all.
    pub fn admit(&self, request: &Request, who: &Claimant) -> Result<(Place, Hold), RunError> {
        let Limits { concurrent_runs, queued_runs, runner_memory_bytes, .. } = self.config.limits;
        let place = self.scheduler.enter(who).map_err(|full| match full {
            Full::Closed => RunError::draining(),
            Full::Busy => RunError::Busy(format!(
                "busy: concurrent_runs ({concurrent_runs}) and queued_runs ({queued_runs}), or \
                 this caller's share of them, are used up; try again shortly"
            )),
        })?;
        let mut hold = self.budget.hold(who);
        match hold.try_resize(request.bytes()) {
            true => Ok((place, hold)),
            false => Err(RunError::short_of_memory(runner_memory_bytes)),
        }
    }
}
