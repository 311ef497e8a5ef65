//! Starting a template and giving it orders, over a packet socket that is its standard input.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::io::Interest;
use tokio::process::Child;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Isolation;
use crate::worker::confine::Confinement;
use crate::worker::confine::plan::Plan;
use crate::worker::confine::root;
use crate::worker::confine::ruleset::Rules;
use crate::worker::confine::steps::{FIRST_FREE, Steps};
use crate::worker::pool::handle::Exit;
use crate::worker::pool::pipe::Pipe;
use crate::worker::pool::warmth::Rehearsal;
use crate::worker::reactor::{Registered, register};
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::{START_PATIENCE, Settings};

const PACKET_BYTES: usize = 1 << 16;

/// Namespaces were the trouble, so the tier below may work.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoNamespaces(pub String);

/// A running template. It ends when this is dropped.
pub struct Template {
    orders: Registered,
    /// Held from a question to its answer.
    asking: Mutex<()>,
    pub rules: Option<Rules>,
}

/// A template that has just started, and what was learnt on the way.
pub struct Started {
    pub template: Arc<Template>,
    pub child: Child,
    pub interpreter: Interpreter,
    pub confinement: Confinement,
}

impl Template {
    /// Starts a template for `confinement`. If that is the `kernel` tier and the kernel refuses
    /// namespaces outright, the same process goes on without them.
    pub async fn start(
        settings: &Settings,
        confinement: Confinement,
        common: &[&'static str],
    ) -> Result<Started> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            net::SocketType::SEQPACKET,
            net::SocketFlags::CLOEXEC,
            None,
        )?;
        let (output, writer) = Pipe::new()?;
        // Only `preload` runs with this home, so its caches can be kept.
        let home = settings.cache.join("home");
        std::fs::create_dir_all(&home)?;
        let mut command = settings.command("template", &home)?;
        command.envs(eager_binding(settings, common).map(|name| (name, "1")));
        command.current_dir("/").stdin(theirs).stdout(writer.try_clone()?).stderr(writer);
        let child =
            command.spawn().with_context(|| format!("cannot start {:?}", settings.python))?;
        drop(command);

        let mut said = AbortOnDropHandle::new(tokio::spawn(keep_last_words(output)));
        let mut template = Self {
            orders: register(ours, Interest::READABLE | Interest::WRITABLE)?,
            asking: Mutex::default(),
            rules: None,
        };
        let mut in_namespace_steps = false;
        let briefing = template.brief(settings, confinement, common, &mut in_namespace_steps);
        match tokio::time::timeout(START_PATIENCE, briefing).await {
            Ok(Ok((interpreter, confinement))) => {
                said.detach();
                Ok(Started { template: Arc::new(template), child, interpreter, confinement })
            }
            Ok(Err(error)) if error.is::<Ended>() => {
                let said = tokio::time::timeout(std::time::Duration::from_secs(5), &mut said).await;
                let said = said.ok().and_then(Result::ok).unwrap_or_default();
                Err(match in_namespace_steps {
                    true => NoNamespaces(said).into(),
                    false => anyhow!("{:?} did not start: {said}", settings.python),
                })
            }
            Ok(Err(error)) => Err(error),
            Err(_) => Err(anyhow!("{:?} did not start within {START_PATIENCE:?}", settings.python)),
        }
    }

    async fn brief(
        &mut self,
        settings: &Settings,
        mut confinement: Confinement,
        common: &[&'static str],
        in_namespace_steps: &mut bool,
    ) -> Result<(Interpreter, Confinement)> {
        let may_do_without = confinement.tier == Isolation::Kernel;
        let namespaces = may_do_without || confinement.has_private_root();
        let (mut first, mut init) = (Steps::default(), Steps::default());
        first.close_range(FIRST_FREE, i32::MAX);
        init.die_with_parent();
        let start = json!({
            "forget": eager_binding(settings, common),
            "first": first,
            "namespaces": if namespaces { root::enter() } else { Steps::default() },
            "init": init,
            "preload": settings.config.preload,
            "common": common,
            "confined": confinement.landlock_abi.is_some(),
        });
        self.send_message(&start).await?;
        let interpreter: Interpreter = self.receive().await?;

        *in_namespace_steps = namespaces;
        match self.receive::<Option<String>>().await? {
            Some(refusal) => {
                ensure!(may_do_without, NoNamespaces(refusal));
                confinement.tier = Isolation::Landlock;
                confinement.namespaces_refused = Some(refusal);
            }
            None if namespaces => confinement.tier = Isolation::Namespaces,
            None => {}
        }

        *in_namespace_steps = false;
        let plan = Plan::new(settings, &interpreter, &confinement)?;
        self.send_message(&plan).await?;
        self.rules = plan.rules;
        // One answer when it has preloaded, and one when it has carried out the plan.
        self.receive::<()>().await?;
        *in_namespace_steps = confinement.has_private_root();
        self.receive::<()>().await?;
        Ok((interpreter, confinement))
    }

    /// Orders a worker, which gets the channel, standard output and error, and perhaps a ruleset.
    pub async fn fork(
        &self,
        rehearsal: Rehearsal,
        scratch: Option<&Path>,
        passed: &[BorrowedFd<'_>],
    ) -> Result<()> {
        let scratch = scratch.map(|path| path.as_os_str().as_bytes()).unwrap_or_default();
        self.send(&[&[b'F', rehearsal as u8], scratch].concat(), passed).await
    }

    /// Has the template collect its dead workers. If its queue is full, a later order will.
    pub fn reap(&self) {
        let _ = net::send(&self.orders, b"R", SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// How a dead worker ended, by the id that the template knows it under.
    pub async fn exit_of(self: Arc<Self>, pid: i32) -> Exit {
        // In a task, since an answer that nobody took would go to the next question.
        let asked = tokio::spawn(async move {
            let _turn = self.asking.lock().await;
            self.send(format!("S{pid}").as_bytes(), &[]).await?;
            self.receive::<i32>().await
        });
        match asked.await {
            Ok(Ok(code @ 0..)) => Exit::Code(code),
            Ok(Ok(signal)) => Exit::Signal(-signal),
            _ => Exit::Signal(libc::SIGKILL),
        }
    }

    /// Tells the template to end.
    pub fn dismiss(&self) {
        let _ = net::shutdown(&self.orders, net::Shutdown::Both);
    }

    async fn send_message(&self, message: &impl serde::Serialize) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        for packet in line.as_bytes().chunks(PACKET_BYTES) {
            self.send(packet, &[]).await?;
        }
        Ok(())
    }

    async fn send(&self, packet: &[u8], passed: &[BorrowedFd<'_>]) -> Result<()> {
        let sent = self.orders.async_io(Interest::WRITABLE, |socket| {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
            let mut rights = SendAncillaryBuffer::new(&mut space);
            if !passed.is_empty() {
                rights.push(SendAncillaryMessage::ScmRights(passed));
            }
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            Ok(net::sendmsg(socket, &[IoSlice::new(packet)], &mut rights, flags)?)
        });
        sent.await.map(drop).context(Ended)
    }

    async fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        let mut packet = Vec::with_capacity(PACKET_BYTES);
        let received = self.orders.async_io(Interest::READABLE, |socket| {
            Ok(net::recv(socket, rustix::buffer::spare_capacity(&mut packet), RecvFlags::DONTWAIT)?)
        });
        ensure!(received.await.context(Ended)?.0 > 0, Ended);
        Ok(serde_json::from_slice(&packet)?)
    }
}

/// The variable that has the loader resolve every symbol once, rather than in each worker. Code
/// never sees it.
fn eager_binding(settings: &Settings, common: &[&str]) -> Option<&'static str> {
    Some("LD_BIND_NOW").filter(|name| !common.is_empty() && !settings.variables.contains_key(*name))
}

#[derive(Debug, thiserror::Error)]
#[error("the template has ended")]
struct Ended;

/// Reads all that the template prints, so that it never blocks, and returns the end of it.
async fn keep_last_words(mut output: Pipe) -> String {
    const KEPT: usize = 4096;
    let mut text = Vec::new();
    while output.read(&mut text).await {
        text.drain(..text.len().saturating_sub(KEPT));
    }
    String::from_utf8_lossy(&text).trim().to_owned()
}
