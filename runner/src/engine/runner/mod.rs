//! The library's front door.

mod sessions;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::describe::{Description, Scene, describe, describe_within, find_tools};
use super::profile::Workers;
use super::profiles::Generation;
use super::request::{Host, NoHost, Request, Resumption, RunError};
use super::resumption;
use super::review::{Approver, Inbox};
use super::roster::RunInfo;
use super::run::Run;
use super::server::Server;
use super::snapshots::{self, Gates};
use crate::capacity::{Budget, Held};
use crate::config::{Config, Limits};
use crate::offload;
use crate::outcome::{Outcome, Verdict};
use crate::policy::PolicySet;
use crate::reload::{Change, PolicySets};
use crate::telemetry::metrics;
use crate::tools::ToolSpec;
use crate::worker::{Confinement, Demand, Interpreter};

/// How often snapshots that have lapsed are removed.
const SNAPSHOT_SWEEP: Duration = Duration::from_secs(60);

/// Runs code. Clones share everything; the last one's drop ends all its processes.
///
/// It needs a Tokio runtime with I/O and time. A single-threaded one is fastest.
#[derive(Clone)]
pub struct Runner(Arc<Inner>);

struct Inner {
    server: Arc<Server>,
    /// The top level's, which no swap changes.
    workers: Arc<Workers>,
    configuration: watch::Sender<Arc<Config>>,
    gates: Gates,
    hangup: Arc<Notify>,
    background: DropGuard,
    _pauses: DropGuard,
    runtime: Handle,
}

impl Runner {
    /// For many runs: keeps workers ready, and follows changes to the policies.
    pub async fn start(config: Config) -> Result<Self> {
        let runner = Self::assemble(config, Demand::Steady).await?;
        runner.policies().replenish();
        if let Some(cause) = &runner.confinement().namespaces_refused {
            tracing::warn!(
                cause,
                "no user namespaces, so code reaches a mount such as /input as ../input"
            );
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
        Ok(self.execute_held(request, host).await?.value)
    }

    /// For a door, which keeps the hold until the outcome has been read.
    pub(crate) async fn execute_held(
        &self,
        request: Request,
        host: Arc<dyn Host>,
    ) -> Result<Held<Outcome>, RunError> {
        let server = &self.0.server;
        let _working = server.work.token();
        let ended = async {
            self.wake_session(&request).await?;
            match request.pause {
                true => resumption::execute(server, request, host).await,
                false => Run::admit(server, request, &*host, None)?.execute().await,
            }
        }
        .await;
        ended.inspect_err(|refusal| metrics().run_refused(refusal.reason()))
    }

    /// Answers a paused run's questions, and goes on with it until it ends or pauses again. After
    /// an error, it stays as it was but for the answers.
    pub async fn resume(&self, wish: Resumption, host: Arc<dyn Host>) -> Result<Outcome, RunError> {
        Ok(self.resume_held(wish, host).await?.value)
    }

    pub(crate) async fn resume_held(
        &self,
        wish: Resumption,
        host: Arc<dyn Host>,
    ) -> Result<Held<Outcome>, RunError> {
        let runner = self.clone();
        let wake = move |request| async move { runner.wake_session(&request).await }.boxed();
        let ended = resumption::resume(&self.0.server, wish, host, Box::new(wake)).await;
        ended.inspect_err(|refusal| metrics().run_refused(refusal.reason()))
    }

    /// Asks the policies, and runs nothing.
    pub async fn check(&self, request: Request) -> Result<Verdict, RunError> {
        let _working = self.0.server.work.token();
        self.wake_session(&request).await?;
        Run::admit(&self.0.server, request, &NoHost, None)?.check().await
    }

    /// What to tell a model about the `execute_code` tool. Blocks while it compiles new schemas.
    pub fn describe(&self, tools: Vec<ToolSpec>) -> Result<Description, RunError> {
        self.describe_for(&Request { tools, ..Request::default() })
    }

    /// As [`Self::describe`], for a run such as `request`, whose code does not matter.
    pub fn describe_for(&self, request: &Request) -> Result<Description, RunError> {
        Ok(describe(&Scene::of(&self.0.server, request)?))
    }

    /// As [`Self::describe_for`], for a model that is shown only the tools' descriptions, and at
    /// most `bytes` of each.
    pub fn describe_within(
        &self,
        request: &Request,
        bytes: usize,
    ) -> Result<Description, RunError> {
        Ok(describe_within(&Scene::of(&self.0.server, request)?, bytes))
    }

    /// The full stubs of the tools that best match `query`, for a run such as `request`. Blocks.
    pub fn find_tools(&self, request: &Request, query: &str) -> Result<String, RunError> {
        Ok(find_tools(&Scene::of(&self.0.server, request)?, query))
    }

    /// The questions that this reviewer may answer, of all runners with the same store.
    pub fn inbox(&self, approver: Approver) -> Inbox {
        Inbox::new(self.0.server.store.clone(), approver)
    }

    /// The runs that have no outcome yet, oldest first.
    pub fn runs(&self) -> Vec<RunInfo> {
        self.0.server.roster.list()
    }

    /// Cancels the run with this id. False if it is not under way.
    pub fn cancel(&self, id: &str) -> bool {
        self.0.server.roster.cancel(id)
    }

    /// The policies that a run of each profile would get now.
    pub fn policies_by_profile(&self) -> BTreeMap<String, Arc<PolicySet>> {
        let sets = self.0.server.profiles.current().policies().0;
        sets.into_iter().filter_map(|(profile, set)| Some((profile?, set))).collect()
    }

    /// The policies that a run without a profile would get now.
    pub fn policies(&self) -> Arc<PolicySet> {
        self.0.server.profiles.current().default.rulebook.policies.clone()
    }

    /// Puts policies in force, at the top level and in each profile that has none of its own.
    pub fn set_policies(&self, set: Arc<PolicySet>) {
        set.replenish();
        let profiles = &self.0.server.profiles;
        profiles.set(profiles.current().with_policies(&set));
    }

    /// The configuration as it now stands: its tokens, profiles, policies and tools follow the
    /// file. A change shows here at once, even if what it names then fails to load.
    pub fn configuration(&self) -> watch::Receiver<Arc<Config>> {
        self.0.configuration.subscribe()
    }

    /// Reads the policies again in the background, as SIGHUP makes the binary do.
    pub fn reload(&self) {
        self.0.hangup.notify_one();
    }

    /// The configuration that it started with.
    pub fn config(&self) -> &Config {
        &self.0.server.config
    }

    /// The CPython that workers run.
    pub fn interpreter(&self) -> &Interpreter {
        self.0.workers.pool.interpreter()
    }

    /// How workers are confined.
    pub fn confinement(&self) -> &Confinement {
        self.0.workers.pool.confinement()
    }

    /// Whether a run could be served now. With an audit log, it blocks.
    pub fn ready(&self) -> bool {
        let server = &self.0.server;
        let has_workers = server.profiles.current().all().all(|it| it.workers.pool.is_ready());
        server.scheduler.is_open() && has_workers && server.audit.is_writable()
    }

    /// Refuses new runs, waits for those under way, saves or ends the sessions, and then ends
    /// every process.
    pub async fn drain(&self) {
        let server = &self.0.server;
        server.scheduler.close();
        server.pauses.closing.cancel();
        server.work.close();
        self.save_all_sessions().await;
        server.work.wait().await;
        // Some may have been opening.
        self.save_all_sessions().await;
        join_all(server.sessions.all().into_iter().map(|it| async { drop(self.close(it).await) }))
            .await;
        server.work.wait().await;
        self.0.background.token().cancel();
        let current = server.profiles.current();
        let workers = current.workers();
        let stopped = join_all(workers.iter().map(|workers| workers.pool.stop()));
        tokio::join!(stopped, current.default.rulebook.configured.shutdown(), server.tracer.stop());
    }

    /// A profile's limits, or the top level's if it is not there.
    pub(crate) fn limits(&self, profile: Option<&str>) -> Arc<Limits> {
        let profiles = &self.0.server.profiles;
        profiles.get(profile).unwrap_or_else(|_| profiles.current().default.clone()).limits.clone()
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.0.server.budget
    }

    async fn assemble(config: Config, demand: Demand) -> Result<Self> {
        config.validate()?;
        let config = Arc::new(config);
        // The interpreter starts while the policies load.
        let named = config.clone();
        let loading = tokio::task::spawn_blocking(move || PolicySets::load(&named));
        let policies = async { offload::joined(loading.await).await };
        let profiles = Generation::start(&config, policies, demand, None).await?;
        let workers = profiles.default.workers.clone();
        let server = Arc::new(Server::new(config.clone(), profiles, demand == Demand::Steady)?);
        Ok(Self(Arc::new(Inner {
            workers,
            configuration: watch::Sender::new(config),
            _pauses: server.pauses.closing.clone().drop_guard(),
            server,
            gates: Gates::default(),
            hangup: Arc::default(),
            background: CancellationToken::new().drop_guard(),
            runtime: Handle::current(),
        })))
    }

    /// What the file no longer has is taken away first, so that nothing that is slow or broken in
    /// the rest of it can delay that.
    async fn install(self, Change { config, policies, .. }: Change) -> Result<PolicySets> {
        let (server, config) = (&self.0.server, Arc::new(config));
        self.0.configuration.send_replace(config.clone());
        let current = server.profiles.current();
        let tools = &current.default.rulebook.configured;
        tools.revoke_removed(&config);
        server.profiles.set(current.without_removed(&config));
        for session in server.sessions.all() {
            if server.profiles.get(session.profile.name()).is_err() {
                drop(self.close(session));
            }
        }
        let policies = std::future::ready(Ok(policies?.unwrap_or_else(|| current.policies())));
        let next = Generation::start(&config, policies, Demand::Steady, Some(&current)).await?;
        let (policies, next_tools) = (next.policies(), next.default.rulebook.configured.clone());
        server.profiles.set(next);
        server.work.spawn(tools.retire(&next_tools));
        Ok(policies)
    }

    /// Holds the runner only weakly, so that dropping it ends this too.
    fn upkeep(&self) -> impl Future<Output = ()> + use<> {
        let weak: Weak<Inner> = Arc::downgrade(&self.0);
        let (sessions, period) = (weak.clone(), self.0.server.sessions.sweep_period());
        let (idle, stored) = (weak.clone(), weak.clone());
        let release = crate::memory::release_when_idle(move || {
            let server = &idle.upgrade()?.server;
            server.work.is_empty().then(|| server.scheduler.arrivals())
        });
        let install = move |change| {
            let runner = weak.upgrade().map(Self);
            async move { runner.context("the runner has gone")?.install(change).await }
        };
        let policies = self.0.server.profiles.current().policies();
        let (hangup, audit) = (self.0.hangup.clone(), self.0.server.audit.clone());
        let reloads = crate::reload::watch(self.config().clone(), policies, install, hangup, audit);
        let expiry = async move {
            loop {
                tokio::time::sleep(period).await;
                sessions.upgrade().map(Self).inspect(Self::expire_sessions);
            }
        };
        let lapsing = async move {
            loop {
                tokio::time::sleep(SNAPSHOT_SWEEP).await;
                let in_use = stored.upgrade().filter(|it| it.server.snapshots.is_in_use());
                in_use.inspect(|it| snapshots::sweep(&it.server));
            }
        };
        let sweep = self.0.server.pauses.clone().sweep();
        async move {
            tokio::join!(reloads, expiry, lapsing, release, sweep);
        }
    }
}
