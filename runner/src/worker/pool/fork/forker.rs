//! Keeps a template alive, and gets workers from it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use tokio::process::Child;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::forked::Forked;
use super::template::{NoNamespaces, Started, Template};
use crate::config::Isolation;
use crate::worker::confine::Confinement;
use crate::worker::confine::ruleset::usable_abi;
use crate::worker::confine::seccomp;
use crate::worker::files::scratch::ScratchRoot;
use crate::worker::pool::handle::Worker;
use crate::worker::pool::pipe::Pipe;
use crate::worker::pool::warmth::Rehearsal;
use crate::worker::protocol::{Channel, Socket};
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::Settings;

/// How long a run waits for a worker, a template's replacement included.
const FORK_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);

/// Whether the kernel has the two calls that forked workers are managed with (Linux 5.9).
pub fn can_fork() -> bool {
    let own = rustix::process::getpid();
    // SAFETY: the range holds no descriptor, so nothing is closed.
    let closed = unsafe { libc::syscall(libc::SYS_close_range, u32::MAX, u32::MAX, 0) };
    closed == 0 && rustix::process::pidfd_open(own, rustix::process::PidfdFlags::empty()).is_ok()
}

/// The current template; `None` while it is being replaced.
type Current = Option<Arc<Template>>;

/// A source of forked workers.
pub struct Forker {
    current: watch::Receiver<Current>,
    scratch: Option<Arc<ScratchRoot>>,
    payload_limit: usize,
    stopping: DropGuard,
}

impl Forker {
    pub async fn start(
        settings: &Arc<Settings>,
        common: &[&'static str],
    ) -> Result<(Arc<Self>, Interpreter, Confinement)> {
        let Started { template, child, interpreter, confinement } =
            first_template(settings, common).await?;
        let scratch = (!confinement.has_private_root()).then(ScratchRoot::create).transpose()?;
        let (publish, current) = watch::channel(Some(template));
        let stopping = CancellationToken::new();
        let keeper = Keeper {
            settings: settings.clone(),
            confinement: confinement.clone(),
            common: common.to_vec(),
            publish,
        };
        tokio::spawn(keeper.run(child, stopping.clone()));
        let payload_limit = settings.config.limits.result_bytes;
        let forker = Self { current, scratch, payload_limit, stopping: stopping.drop_guard() };
        Ok((Arc::new(forker), interpreter, confinement))
    }

    pub fn is_ready(&self) -> bool {
        self.current.borrow().is_some()
    }

    /// Waits until there is a new template.
    pub async fn replaced(&self) {
        let mut current = self.current.clone();
        current.mark_unchanged();
        if current.changed().await.is_err() || current.wait_for(Option::is_some).await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn fork(&self, rehearsal: Rehearsal) -> Result<Worker> {
        let mut current = self.current.clone();
        let forked = async {
            loop {
                let template = current.wait_for(Option::is_some).await.map(|found| found.clone());
                let template = template.ok().flatten().context("the runner is stopping")?;
                if let Some(worker) = self.fork_from(template, rehearsal).await? {
                    return Ok(worker);
                }
                // It died without a word: someone killed it, or its template.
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

    async fn fork_from(
        &self,
        template: Arc<Template>,
        rehearsal: Rehearsal,
    ) -> Result<Option<Worker>> {
        let scratch = self.scratch.as_ref().map(ScratchRoot::scratch).transpose()?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let ((stdout, out), (mut stderr, err)) = (Pipe::new()?, Pipe::new()?);
        let ruleset =
            template.rules.as_ref().map(|rules| rules.ruleset(scratch.as_ref())).transpose()?;
        let mut passed = vec![theirs.as_fd(), out.as_fd(), err.as_fd()];
        passed.extend(ruleset.as_ref().map(AsFd::as_fd));
        let path = scratch.as_ref().map(|scratch| scratch.path.as_path());
        if template.fork(rehearsal, path, &passed).await.is_err() {
            return Ok(None);
        }
        drop((theirs, out, err, ruleset));

        ours.set_nonblocking(true)?;
        let socket = Socket::from_std(ours)?;
        let Some((process, folder)) = Forked::greet(&socket, template.clone()).await else {
            template.reap();
            let said = stderr.last_words().await;
            return if said.is_empty() { Ok(None) } else { Err(anyhow!("a worker {said}")) };
        };
        let channel = Channel::new(socket, self.payload_limit);
        let (process, folder) = (Arc::new(process), Arc::new(folder));
        Ok(Some(Worker {
            channel,
            stdout,
            stderr,
            process,
            folder,
            scratch: scratch.map(Arc::new),
        }))
    }
}

/// Settles the tier. Nothing but `kernel` ever gets less than the most that it names.
async fn first_template(settings: &Settings, common: &[&'static str]) -> Result<Started> {
    let tier = settings.config.isolation;
    let mut wanted = Confinement { tier, ..Confinement::NONE };
    if tier != Isolation::Process {
        wanted.landlock_abi = Some(usable_abi(settings.config.max_landlock_abi)?);
        seccomp::check_available()?;
        anyhow::ensure!(
            can_fork(),
            "the system calls pidfd_open and close_range are not allowed here"
        );
    }
    match Template::start(settings, wanted.clone(), common).await.map_err(anyhow::Error::downcast) {
        Ok(started) => Ok(started),
        Err(Ok(NoNamespaces(cause))) if tier == Isolation::Kernel => {
            let namespaces_refused = Some(cause);
            let without = Confinement { tier: Isolation::Landlock, namespaces_refused, ..wanted };
            Template::start(settings, without, common).await
        }
        Err(Ok(cause)) => bail!(
            "user namespaces are not available ({cause}); allow them, or set isolation = \"kernel\""
        ),
        Err(Err(other)) => Err(other),
    }
}

/// Replaces a template that dies, in the same tier.
struct Keeper {
    settings: Arc<Settings>,
    confinement: Confinement,
    common: Vec<&'static str>,
    publish: watch::Sender<Current>,
}

impl Keeper {
    async fn run(self, mut child: Child, stopping: CancellationToken) {
        let mut back_off = Duration::ZERO;
        loop {
            let since = Instant::now();
            let died = stopping.run_until_cancelled(child.wait()).await;
            if let Some(template) = self.publish.send_replace(None) {
                template.dismiss();
            }
            let Some(status) = died else {
                // It takes its workers' own children with it, which a kill would not.
                if tokio::time::timeout(Duration::from_secs(2), child.wait()).await.is_err() {
                    let _ = child.kill().await;
                }
                return;
            };
            tracing::warn!(status = ?status.ok(), "the template died; starting another");
            if since.elapsed() > LONGEST_BACK_OFF {
                back_off = Duration::ZERO;
            }
            let Some(started) = stopping.run_until_cancelled(self.restart(&mut back_off)).await
            else {
                return;
            };
            crate::telemetry::metrics().template_restarted();
            self.publish.send_replace(Some(started.template));
            child = started.child;
        }
    }

    async fn restart(&self, back_off: &mut Duration) -> Started {
        loop {
            tokio::time::sleep(*back_off).await;
            *back_off = (*back_off * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
            match Template::start(&self.settings, self.confinement.clone(), &self.common).await {
                Ok(started) => return started,
                Err(error) => tracing::error!("the template cannot be replaced: {error:#}"),
            }
        }
    }
}
