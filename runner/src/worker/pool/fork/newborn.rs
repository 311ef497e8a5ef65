//! A forked worker, from the order for it until it is confined. It has had no code, so what it
//! says can be believed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Result, bail};
use cap_std::fs::Dir;
use tokio::io::{AsyncWriteExt, Interest};

use super::forked::Forked;
use super::rights;
use super::template::Template;
use crate::descriptors::is_shortage;
use crate::worker::files::mounts::Mounts;
use crate::worker::files::scratch::Scratch;
use crate::worker::files::watch::Watch;
use crate::worker::pool::handle::{Process, Worker};
use crate::worker::pool::pipe::Pipe;
use crate::worker::pool::warmth::Rehearsal;
use crate::worker::protocol::{Channel, Socket};

/// A worker that has greeted the runner.
pub struct Newborn {
    socket: Socket,
    stdout: Pipe,
    stderr: Pipe,
    process: Forked,
    folder: Dir,
    scratch: Option<Scratch>,
    payload_limit: usize,
}

impl Newborn {
    /// `None` if it died without a word: someone killed it, or its template.
    pub async fn fork(
        template: &Arc<Template>,
        scratch: Option<Scratch>,
        rehearsal: Rehearsal,
        waits: bool,
        payload_limit: usize,
    ) -> Result<Option<Self>> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let ((mut stdout, out), (mut stderr, err)) = (Pipe::new()?, Pipe::new()?);
        // With a private root the worker adds the rules for its mounts, so the rest can come now.
        let ruleset = match waits && !template.layout.has_private_root() {
            true => None,
            false => template.layout.ruleset(scratch.as_ref(), &Mounts::default())?,
        };
        let mut passed = vec![theirs.as_fd(), out.as_fd(), err.as_fd()];
        passed.extend(ruleset.as_ref().map(AsFd::as_fd));
        let path = scratch.as_ref().map(|scratch| scratch.path.as_path());
        if let Err(error) = template.fork(rehearsal, waits, path, &passed).await {
            if error.kind() == io::ErrorKind::BrokenPipe {
                template.retire("it has ended");
            }
            return Ok(None);
        }
        drop((theirs, out, err, ruleset));

        ours.set_nonblocking(true)?;
        let socket = Socket::from_std(ours)?;
        // The greeting is its id, with its working directory, a pidfd, and perhaps other pipes.
        let mut pid = [0; 4];
        let greeting = hear(&socket, &mut stderr, &mut pid).await;
        let mut passed = greeting.inspect_err(|_| template.reap())?.unwrap_or_default();
        for (pipe, named) in
            [&mut stdout, &mut stderr].into_iter().zip(passed.split_off(passed.len().min(2)))
        {
            *pipe = Pipe::of(named);
        }
        let Ok([folder, pidfd]) = <[OwnedFd; 2]>::try_from(passed) else {
            template.reap();
            return Ok(None);
        };
        let process = Forked::new(pidfd, i32::from_ne_bytes(pid), template.clone())?;
        let folder = folder.into();
        Ok(Some(Self { socket, stdout, stderr, process, folder, scratch, payload_limit }))
    }

    /// Has a waiting worker take `mounts` and confine itself. `None` if it is of no use any more.
    pub async fn seal(mut self, mounts: Arc<Mounts>) -> Result<Option<Worker>> {
        let template = self.process.template.clone();
        let layout = &template.layout;
        if !self.scratch.as_ref().is_none_or(Scratch::is_intact) || !template.can_reach(&mounts) {
            return Ok(None);
        }
        let writable = || mounts.all.iter().filter(|mount| mount.writable);
        let wants_watch = layout.is_confined() && writable().next().is_some();
        let memory = if wants_watch { self.memory()? } else { None };
        let seal = serde_json::to_string(&layout.seal(&mounts, memory.is_some())?)? + "\n";
        let ruleset = match layout.has_private_root() {
            true => None,
            false => layout.ruleset(self.scratch.as_ref(), &mounts)?,
        };

        self.process.pause(false);
        if self.tell(seal.as_bytes(), ruleset).await.is_err() {
            return Ok(None);
        }
        let Some(mut passed) = hear(&self.socket, &mut self.stderr, &mut [0]).await? else {
            return Ok(None);
        };
        let watch = passed.pop().zip(memory).map(|(listener, memory)| {
            let tops = writable().map(|mount| mount.real_path(layout.has_private_root()).into());
            Watch { listener: Arc::new(listener), memory, tops: tops.collect() }
        });
        Ok(Some(Worker { watch, mounts: Some(mounts), ..self.into_worker() }))
    }

    /// For one that was not told to wait, or that is only to be destroyed.
    pub fn into_worker(self) -> Worker {
        let channel = Channel::new(self.socket, self.payload_limit);
        let process = Arc::new(self.process);
        Worker::new(channel, [self.stdout, self.stderr], process, self.folder, self.scratch)
    }

    /// `None` on a host that lets no process read another's memory.
    fn memory(&self) -> io::Result<Option<File>> {
        match self.process.host_pid().and_then(|pid| File::open(format!("/proc/{pid}/mem"))) {
            Err(error) if is_shortage(&error) => Err(error),
            opened => Ok(opened.ok()),
        }
    }

    async fn tell(&mut self, message: &[u8], passed: Option<OwnedFd>) -> io::Result<()> {
        let (socket, passed) = (&self.socket, Vec::from_iter(passed.as_ref().map(AsFd::as_fd)));
        let sent = socket.async_io(Interest::WRITABLE, || rights::send(socket, message, &passed));
        let sent = sent.await?;
        self.socket.write_all(&message[sent..]).await
    }
}

/// The descriptors that come with a worker's next message; `None` if it died without a word.
async fn hear(
    socket: &Socket,
    stderr: &mut Pipe,
    bytes: &mut [u8],
) -> Result<Option<Vec<OwnedFd>>> {
    match socket.async_io(Interest::READABLE, || rights::receive(socket, bytes)).await {
        Ok((_, passed)) => Ok(Some(passed)),
        Err(error) if is_shortage(&error) => Err(error.into()),
        Err(_) => match stderr.last_words().await {
            said if said.is_empty() => Ok(None),
            said => bail!("a worker {said}"),
        },
    }
}
