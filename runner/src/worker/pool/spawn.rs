//! Starts each worker from nothing. This is the way of Windows, macOS, and a Linux without pidfds.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use cap_std::fs::Dir;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::handle::{Exit, Process, Worker};
use super::pipe::Pipe;
use crate::process_group::ProcessGroup;
use crate::worker::files::landmark::Landmark;
use crate::worker::files::scratch::ScratchRoot;
use crate::worker::protocol::{Channel, Socket};
use crate::worker::protocol::{FromWorker, ToWorker};
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::{START_PATIENCE, Settings};

/// Starts one worker, and learns from it which interpreter it is. `expected` are the library
/// folders of earlier ones.
pub async fn spawn(
    settings: &Settings,
    root: &Arc<ScratchRoot>,
    expected: &[PathBuf],
) -> Result<(Worker, Interpreter)> {
    // Noted first, since one that starts while its environment is being recreated lacks some.
    let (mut before, mut absent) = (Vec::new(), Vec::new());
    for folder in expected {
        match Landmark::of(folder) {
            Ok(landmark) => before.push(landmark),
            Err(_) => absent.push(folder.clone()),
        }
    }
    let scratch = root.scratch()?;
    let mounts = settings.current_mounts().await?;
    let ((stdout, out), (mut stderr, err)) = (Pipe::new()?, Pipe::new()?);
    let mut command = settings.command("worker", &scratch.tmp())?;
    let working = mounts.working_directory(false);
    command.current_dir(working.unwrap_or_else(|| scratch.work())).stdout(out).stderr(err);

    let payload_limit = settings.config.limits.result_bytes;
    let started = async {
        let (process, socket) = connect(command).await?;
        let mut channel = Channel::new(socket, payload_limit.max(1 << 16));
        let setup = json!({
            "preload": settings.config.preload,
            "limits": settings.resource_limits(false),
            "payload_limit": payload_limit,
        });
        channel.send(ToWorker::Run, 0, &setup.to_string());
        let FromWorker::Done(Some(identity)) = channel.receive().await? else {
            bail!("it did not say what it is");
        };
        // On Unix the shim has set this limit itself.
        #[cfg(windows)]
        process.group.limit_memory(settings.config.limits.memory_bytes)?;
        Ok((process, channel, identity.to()?))
    };
    let started =
        tokio::time::timeout(START_PATIENCE, started).await.context("no answer").flatten();
    // Whatever `preload` printed is no part of a run.
    let (mut stdout, said) = (stdout, stderr.last_words().await);
    stdout.last_words().await;
    let (mut process, channel, interpreter): (_, _, Interpreter) =
        started.with_context(|| format!("{:?} did not start: {said}", settings.python))?;
    before.extend(interpreter.landmarks().into_iter().filter(|it| !expected.contains(&it.path)));
    (process.libraries, process.absent) = (before, absent);
    let folder = Dir::from_std_file(open_folder(&scratch.work())?);
    let worker = Worker::new(channel, [stdout, stderr], Arc::new(process), folder, Some(scratch));
    Ok((Worker { mounts: Some(mounts), ..worker }, interpreter))
}

/// Opened for reading, so that it can be listed as it is.
fn open_folder(path: &Path) -> std::io::Result<std::fs::File> {
    match cfg!(unix) {
        true => std::fs::File::open(path),
        false => Dir::open_ambient_dir(path, cap_std::ambient_authority()).map(Dir::into_std_file),
    }
}

/// The channel arrives as standard input, which the shim then replaces.
#[cfg(unix)]
async fn connect(mut command: Command) -> Result<(Spawned, Socket)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let (child, group) = ProcessGroup::spawn(command.stdin(std::os::fd::OwnedFd::from(theirs)))?;
    Ok((Spawned::watch(child, group, || ()), Socket::from_std(ours)?))
}

#[cfg(windows)]
async fn connect(mut command: Command) -> Result<(Spawned, Socket)> {
    let (mut child, group) = ProcessGroup::spawn(command.stdin(std::process::Stdio::piped()))?;
    let (socket, far_end) = super::callback::accept(&mut child).await?;
    Ok((Spawned::watch(child, group, move || far_end.finish()), socket))
}

struct Spawned {
    pid: Option<u32>,
    group: Arc<ProcessGroup>,
    libraries: Vec<Landmark>,
    /// Library folders that did not exist when it started.
    absent: Vec<PathBuf>,
    doomed: CancellationToken,
    exit: watch::Receiver<Option<Exit>>,
}

impl Spawned {
    /// `on_exit` is called when the process has ended, and kept until the worker is dropped.
    fn watch(mut child: Child, group: ProcessGroup, on_exit: impl Fn() + Send + 'static) -> Self {
        let (pid, doomed, group) = (child.id(), CancellationToken::new(), Arc::new(group));
        let (report, exit) = watch::channel(None);
        let (killed, others) = (doomed.clone(), group.clone());
        tokio::spawn(async move {
            killed.run_until_cancelled(child.wait()).await;
            others.kill();
            // Unconfined code can leave its group.
            let _ = child.start_kill();
            let status = child.wait().await.unwrap_or_default();
            #[cfg(unix)]
            let signal = std::os::unix::process::ExitStatusExt::signal(&status);
            #[cfg(not(unix))]
            let signal = None;
            on_exit();
            report.send_replace(signal.map(Exit::Signal).or(status.code().map(Exit::Code)));
            report.closed().await;
        });
        Self { pid, group, libraries: Vec::new(), absent: Vec::new(), doomed, exit }
    }
}

impl Process for Spawned {
    fn kill(&self) {
        self.doomed.cancel();
    }

    fn pause(&self, paused: bool) {
        self.group.pause(paused);
    }

    fn interrupt(&self) -> bool {
        self.group.interrupt()
    }

    fn replaced_library(&self) -> Option<&Path> {
        let replaced = self.libraries.iter().find(|library| !library.is_current());
        replaced
            .map(|library| &library.path)
            .or_else(|| self.absent.iter().find(|it| it.exists()))
            .map(PathBuf::as_path)
    }

    fn has_ended(&self) -> bool {
        self.exit.borrow().is_some()
    }

    fn ended(&self) -> BoxFuture<'_, ()> {
        self.exit().map(drop).boxed()
    }

    fn exit(&self) -> BoxFuture<'_, Exit> {
        let mut exit = self.exit.clone();
        async move {
            let reported = exit.wait_for(Option::is_some).await.ok().and_then(|exit| *exit);
            reported.unwrap_or(Exit::Code(1))
        }
        .boxed()
    }

    fn pid(&self) -> Option<u32> {
        self.pid.filter(|_| !self.has_ended())
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        self.kill();
    }
}
