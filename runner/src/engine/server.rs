//! What all runs share, whatever their profile.

use std::sync::Arc;

use anyhow::Result;
use tokio_util::task::TaskTracker;

use super::charges::Budgets;
use super::pause::Pauses;
use super::profile::Profile;
use super::profiles::{Generation, Profiles};
use super::request::{Request, RunError};
use super::review::Desk;
use super::roster::Roster;
use super::sessions::{Session, Sessions};
use crate::audit::AuditLog;
use crate::capacity::{Budget, Claimant, Full, Hold, Place, Scheduler};
use crate::config::{Config, Limits};
use crate::store::{Snapshots, Store};
use crate::telemetry::Tracer;

pub struct Server {
    /// As it was at start-up.
    pub config: Arc<Config>,
    pub scheduler: Scheduler,
    pub budget: Budget,
    pub sessions: Sessions,
    pub pauses: Arc<Pauses>,
    pub store: Arc<Store>,
    pub desk: Desk,
    pub audit: AuditLog,
    pub snapshots: Snapshots,
    /// The totals that policies keep across runs.
    pub budgets: Budgets,
    pub roster: Roster,
    pub tracer: Tracer,
    /// Runs, and the tidying after each.
    pub work: TaskTracker,
    /// False for a runner that will make one run.
    pub expects_more: bool,
    pub profiles: Profiles,
}

impl Server {
    pub fn new(config: Arc<Config>, profiles: Generation, expects_more: bool) -> Result<Self> {
        let (limits, work) = (&config.limits, TaskTracker::new());
        let budget = Budget::new(limits.runner_memory_bytes);
        let store = Arc::new(Store::new(&config)?);
        Ok(Self {
            scheduler: Scheduler::new(limits.concurrent_runs, limits.queued_runs),
            pauses: Pauses::new(store.clone(), budget.clone(), limits.sessions).into(),
            budget,
            sessions: Sessions::new(limits, config.store.save_sessions),
            audit: AuditLog::open(&config)?,
            budgets: Budgets::new(store.clone(), work.clone()),
            snapshots: Snapshots::new(store.clone(), &config),
            desk: Desk::new(store.clone(), work.clone()),
            store,
            roster: Roster::default(),
            tracer: Tracer::start(&config)?,
            work,
            expects_more,
            profiles: Profiles::new(profiles),
            config,
        })
    }

    /// The request's session, if it names one, and the profile that it would get now.
    pub fn find(
        &self,
        request: &Request,
    ) -> Result<(Option<Arc<Session>>, Arc<Profile>), RunError> {
        let Some(id) = &request.session else {
            return Ok((None, self.profiles.get(request.profile.as_deref())?));
        };
        let session = self.sessions.find(id, request.caller.as_deref())?;
        if request.profile.is_some() && request.profile.as_deref() != session.profile.name() {
            let message = "the session was opened with another profile, which it keeps";
            return Err(RunError::Invalid(message.into()));
        }
        if !request.mounts.is_empty() {
            return Err(RunError::Invalid("a session gets its mounts when it is opened".into()));
        }
        let profile = self.profiles.get(session.profile.name())?;
        Ok((Some(session), profile))
    }

    /// A place in the queue and the memory to wait there, at once or not at all.
    pub fn admit(&self, request: &Request, who: &Claimant) -> Result<(Place, Hold), RunError> {
        let Limits { concurrent_runs, queued_runs, runner_memory_bytes, .. } = self.config.limits;
        let place = self.scheduler.enter(who).map_err(|full| match full {
            Full::Closed => RunError::draining(),
            Full::Busy => RunError::Busy(format!(
                "busy: concurrent_runs ({concurrent_runs}) and queued_runs ({queued_runs}), or \
                 the share of this caller or profile, are used up; try again shortly"
            )),
        })?;
        let mut hold = self.budget.hold(who);
        match hold.try_resize(request.bytes()) {
            true => Ok((place, hold)),
            false => Err(RunError::short_of_memory(runner_memory_bytes)),
        }
    }
}
