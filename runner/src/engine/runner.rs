//! The library's front door.

use std::sync::{Arc, Weak};
use std::time::Instant;

use anyhow::Result;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::admission::{Admission, draining};
use super::checker::Checker;
use super::describe::{Description, describe};
use super::request::{Host, Request, RunError};
use super::run;
use super::sessions::Sessions;
use crate::audit::AuditLog;
use crate::config::Config;
use crate::outcome::{Outcome, Verdict};
use crate::policy::PolicySet;
use crate::telemetry::metrics;
use crate::tools::ToolSpec;
use crate::worker::{Confinement, Demand, Interpreter, Pool};

/// Runs code. Clones share everything; the last one's drop ends all its processes.
///
/// It needs a Tokio runtime with I/O and time. A single-threaded one is fastest.
#[derive(Clone)]
pub struct Runner(Arc<Shared>);

/// What all runs share.
pub(super) struct Shared {
    pub checker: Checker,
    pub pool: Arc<Pool>,
    pub audit: AuditLog,
    pub admission: Admission,
    pub sessions: Sessions,
    pub demand: Demand,
    /// Runs, and the tidying after each.
    pub work: TaskTracker,
    hangup: Arc<Notify>,
    background: DropGuard,
}

impl Runner {
    /// For many runs: keeps workers ready, and follows changes to the policies.
    pub async fn start(config: Config) -> Result<Self> {
        let runner = Self::assemble(config, Demand::Steady).await?;
        runner.policies().replenish();
        if let Some(cause) = &runner.confinement().namespaces_refused {
            tracing::warn!(cause, "no user namespaces, so code reaches mounts by their host paths");
        }
        let background = runner.0.background.token().clone();
        tokio::spawn(background.run_until_cancelled_owned(runner.upkeep()));
        Ok(runner)
    }

    /// For one run: starts as fast as it can, and keeps no spare workers.
    pub async fn start_once(config: Config) -> Result<Self> {
        Self::assemble(config, Demand::Once).await
    }

    /// Checks the code, gets any approval, and runs it. Code that is refused or fails is an
    /// outcome, not an error. Dropping the future kills the run.
    pub async fn execute(
        &self,
        request: Request,
        host: Arc<dyn Host>,
    ) -> Result<Outcome, RunError> {
        let (began, _working) = (Instant::now(), self.0.work.token());
        let ended = run::execute(&self.0, &request, &*host).await;
        match &ended {
            Ok(outcome) => metrics().run_finished(outcome, began.elapsed()),
            Err(refusal) => metrics().run_refused(refusal.reason()),
        }
        ended
    }

    /// Asks the policies, and runs nothing.
    pub async fn check(&self, request: Request) -> Result<Verdict, RunError> {
        let _working = self.0.work.token();
        run::check(&self.0, &request).await
    }

    /// What to tell a model about the `execute_code` tool.
    pub fn describe(&self, tools: Vec<ToolSpec>) -> Result<Description, RunError> {
        let toolbox = self.0.checker.toolbox(&tools)?;
        Ok(describe(self.config(), &self.0.pool, &self.policies(), &toolbox.specs))
    }

    /// A session keeps variables and files from one run to the next. Returns its id.
    pub fn open_session(&self, caller: Option<&str>) -> Result<String, RunError> {
        match self.0.admission.is_open() {
            true => self.0.sessions.open(caller),
            false => Err(draining()),
        }
    }

    /// Also cancels the session's run, if one is under way.
    pub fn close_session(&self, id: &str, caller: Option<&str>) -> Result<(), RunError> {
        self.0.sessions.find(id, caller).map(|session| self.0.sessions.close(&session))
    }

    /// The policies that a run would get now.
    pub fn policies(&self) -> Arc<PolicySet> {
        self.0.checker.policies()
    }

    /// Puts policies in force. Runs under way keep the set that they began with.
    pub fn set_policies(&self, set: Arc<PolicySet>) {
        set.replenish();
        self.0.checker.set_policies(set);
    }

    /// Reads the policies again in the background, as SIGHUP makes the binary do.
    pub fn reload(&self) {
        self.0.hangup.notify_one();
    }

    /// The configuration that it started with.
    pub fn config(&self) -> &Config {
        &self.0.checker.config
    }

    /// The CPython that workers run.
    pub fn interpreter(&self) -> &Interpreter {
        self.0.pool.interpreter()
    }

    /// How workers are confined.
    pub fn confinement(&self) -> &Confinement {
        self.0.pool.confinement()
    }

    /// Whether a run could be served now.
    pub fn ready(&self) -> bool {
        self.0.admission.is_open() && self.0.pool.is_ready() && self.0.audit.is_writable()
    }

    /// Refuses new runs, waits for those under way, and then ends every process.
    pub async fn drain(&self) {
        let shared = &self.0;
        shared.admission.close();
        shared.work.close();
        shared.work.wait().await;
        shared.background.token().cancel();
        shared.sessions.close_all();
        tokio::join!(shared.pool.stop(), shared.checker.shutdown());
    }

    async fn assemble(config: Config, demand: Demand) -> Result<Self> {
        config.validate()?;
        // The interpreter starts while the policies load.
        let (pool, checker) =
            tokio::try_join!(Pool::start(&config, demand), Checker::start(config.clone()))?;
        Ok(Self(Arc::new(Shared {
            checker,
            pool,
            audit: AuditLog::open(&config)?,
            admission: Admission::new(&config.limits),
            sessions: Sessions::new(&config.limits),
            demand,
            work: TaskTracker::new(),
            hangup: Arc::default(),
            background: CancellationToken::new().drop_guard(),
        })))
    }

    /// Holds the runner only weakly, so that dropping it ends this too.
    fn upkeep(&self) -> impl Future<Output = ()> + use<> {
        let weak: Weak<Shared> = Arc::downgrade(&self.0);
        let (pool, guarded) = (self.0.pool.clone(), self.0.pool.clone());
        let (sessions, period) = (weak.clone(), self.0.sessions.sweep_period());
        let idle = weak.clone();
        let release = crate::memory::release_when_idle(move || {
            let shared = idle.upgrade()?;
            shared.work.is_empty().then(|| shared.admission.arrivals())
        });
        let reloads = crate::reload::watch(
            self.config().clone(),
            self.policies(),
            move |config| guarded.mounts().protect_configured(config),
            move |set| {
                weak.upgrade().into_iter().for_each(|shared| Self(shared).set_policies(set.clone()))
            },
            self.0.hangup.clone(),
        );
        let expiry = async move {
            loop {
                tokio::time::sleep(period).await;
                sessions.upgrade().inspect(|shared| shared.sessions.expire());
            }
        };
        async move {
            tokio::join!(reloads, expiry, release, pool.maintain());
        }
    }
}
