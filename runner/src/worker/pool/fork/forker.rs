//! Gets workers from whichever template is current.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::briefing::{self, NotStarted, Started};
use super::keeper::{Current, FIRST_BACK_OFF, Keeper};
use super::newborn::Newborn;
use crate::config::Isolation;
use crate::worker::confine::ruleset::usable_abi;
use crate::worker::confine::{Confinement, seccomp};
use crate::worker::files::mounts::Mounts;
use crate::worker::files::scratch::ScratchRoot;
use crate::worker::pool::probe::Probed;
use crate::worker::pool::warmth::{Imports, Rehearsal};
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::Settings;

/// How long a run waits for a worker, a template's replacement included.
const FORK_PATIENCE: Duration = Duration::from_secs(30);

const WAY_OUT: &str = "on a host that is already a sandbox, set isolation = \"process\"";

/// Whether the kernel has the two calls that forked workers are managed with (Linux 5.9).
pub fn can_fork() -> bool {
    let own = rustix::process::getpid();
    // SAFETY: the range holds no descriptor, so nothing is closed.
    let closed = unsafe { libc::syscall(libc::SYS_close_range, u32::MAX, u32::MAX, 0) };
    closed == 0 && rustix::process::pidfd_open(own, rustix::process::PidfdFlags::empty()).is_ok()
}

/// A source of forked workers.
pub struct Forker {
    current: watch::Receiver<Current>,
    scratch: Option<Arc<ScratchRoot>>,
    payload_limit: usize,
    /// Whether another template follows one that is lost.
    is_replaced: bool,
    stopping: DropGuard,
}

impl Forker {
    pub async fn start(
        settings: &Arc<Settings>,
        imports: &Imports,
    ) -> Result<(Self, Interpreter, Confinement)> {
        let Started { template, child, interpreter, confinement } =
            first_template(settings, imports).await?;
        let scratch = (!confinement.has_private_root()).then(ScratchRoot::create).transpose()?;
        let (publish, current) = watch::channel(Some(template.clone()));
        let stopping = CancellationToken::new();
        let keeper = Keeper {
            settings: settings.clone(),
            confinement: confinement.clone(),
            imports: imports.clone(),
            publish,
            stopping: stopping.clone(),
        };
        tokio::spawn(keeper.run(template, child));
        let payload_limit = settings.config.limits.result_bytes;
        let (is_replaced, stopping) = (imports.packages.is_empty(), stopping.drop_guard());
        let forker = Self { current, scratch, payload_limit, is_replaced, stopping };
        if let Some(cause) = &confinement.landlock_refused {
            let mut worker = forker.fork(Rehearsal::None, false).await?.into_worker();
            let probed = Probed::of(&mut worker, &settings.config.limits).await;
            worker.destroy().await;
            if let Some(gap) = probed?.gap_without_landlock() {
                bail!("{cause}; and without it, a probe could not show that {gap}");
            }
        }
        Ok((forker, interpreter, confinement))
    }

    pub fn is_ready(&self) -> bool {
        self.current.borrow().is_some()
    }

    /// Without a template there is nothing to check against; a worker's seal checks again.
    pub fn check(&self, mounts: &Mounts) -> Result<()> {
        let template = self.current.borrow().clone();
        template.map_or(Ok(()), |template| template.layout.seal(mounts, false).map(drop))
    }

    /// Waits until there is a new template.
    pub async fn replaced(&self) {
        let mut current = self.current.clone();
        current.mark_unchanged();
        if current.changed().await.is_err() || current.wait_for(Option::is_some).await.is_err() {
            std::future::pending().await
        }
    }

    /// A new worker. If it `waits`, it is not confined until it is sealed with its mounts.
    pub async fn fork(&self, rehearsal: Rehearsal, waits: bool) -> Result<Newborn> {
        let mut current = self.current.clone();
        let in_service =
            |found: &Current| found.as_ref().is_some_and(|it| !it.retired.is_cancelled());
        let forked = async {
            loop {
                anyhow::ensure!(self.is_replaced || in_service(&current.borrow()), "it has ended");
                let template = current.wait_for(in_service).await.map(|found| found.clone());
                let template = template.ok().flatten().context("the runner is stopping")?;
                let scratch = self.scratch.as_ref().map(ScratchRoot::scratch).transpose()?;
                let born = Newborn::fork(&template, scratch, rehearsal, waits, self.payload_limit);
                if let Some(newborn) = template.attend(born).await.transpose()?.flatten() {
                    return Ok(newborn);
                }
                drop(template);
                let _ = tokio::time::timeout(FIRST_BACK_OFF, current.changed()).await;
            }
        };
        tokio::time::timeout(FORK_PATIENCE, forked).await.context("the template does not answer")?
    }

    /// Ends the template and waits for it.
    pub async fn stop(&self) {
        self.stopping.token().cancel();
        let _ = self.current.clone().wait_for(|_| false).await;
    }
}

/// Settles the tier. Nothing but `kernel` ever gets less than the most that it names.
async fn first_template(settings: &Settings, imports: &Imports) -> Result<Started> {
    let tier = settings.config.isolation;
    let mut wanted = Confinement { tier, ..Confinement::NONE };
    if tier != Isolation::Process {
        match usable_abi(settings.config.max_landlock_abi) {
            Ok(abi) => wanted.landlock_abi = Some(abi),
            Err(cause) if tier == Isolation::Landlock => bail!("{cause}; or, {WAY_OUT}"),
            Err(cause) => {
                wanted.tier = Isolation::Namespaces;
                wanted.landlock_refused = Some(cause.to_string());
            }
        }
        seccomp::check_available()?;
        anyhow::ensure!(
            can_fork(),
            "the system calls pidfd_open and close_range are not available: use Linux 5.12 or later; or, {WAY_OUT}"
        );
    }
    match briefing::start(settings, wanted.clone(), imports).await {
        Err(NotStarted::NoNamespaces(cause)) if wanted.landlock_abi.is_none() => bail!(
            "code cannot be confined without either Landlock or user namespaces. {}. Or allow \
             user namespaces ({cause}). Or, {WAY_OUT}",
            wanted.landlock_refused.unwrap_or_default()
        ),
        Err(NotStarted::NoNamespaces(cause)) if tier == Isolation::Kernel => {
            let namespaces_refused = Some(cause);
            let without = Confinement { tier: Isolation::Landlock, namespaces_refused, ..wanted };
            Ok(briefing::start(settings, without, imports).await?)
        }
        started => Ok(started?),
    }
}
