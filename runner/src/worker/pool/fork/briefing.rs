//! Starting a template, and settling with it which tier it runs in.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::net::{self, AddressFamily};
use serde_json::json;
use tokio::io::Interest;
use tokio::process::Child;
use tokio_util::task::AbortOnDropHandle;

use super::template::{Orders, Template};
use crate::config::Isolation;
use crate::worker::confine::plan::Plan;
use crate::worker::confine::steps::{FIRST_FREE, Steps};
use crate::worker::confine::{Confinement, root};
use crate::worker::pool::pipe::Pipe;
use crate::worker::pool::warmth::Imports;
use crate::worker::reactor::register;
use crate::worker::setup::interpreter::Interpreter;
use crate::worker::setup::settings::{START_PATIENCE, Settings};

/// A template that has just started, and what was learnt on the way.
pub struct Started {
    pub template: Arc<Template>,
    pub child: Child,
    pub interpreter: Interpreter,
    pub confinement: Confinement,
}

/// Why there is no template.
#[derive(Debug, thiserror::Error)]
pub enum NotStarted {
    /// Namespaces were the trouble, so the tier below may work.
    #[error("user namespaces are not available ({0}); allow them, or set isolation = \"kernel\"")]
    NoNamespaces(String),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

/// Why a briefing broke off.
enum Interrupted {
    /// The template ended, and its last words say why.
    Ended {
        in_namespace_steps: bool,
    },
    Failed(NotStarted),
}

/// Starts a template for `confinement`, with `imports` after `preload`. If that is the
/// `kernel` tier and the kernel refuses namespaces outright, the same process goes on without them.
pub async fn start(
    settings: &Settings,
    confinement: Confinement,
    imports: &Imports,
) -> Result<Started, NotStarted> {
    let (child, orders, output) = spawn(settings, imports)?;
    let mut said = AbortOnDropHandle::new(tokio::spawn(keep_last_words(output)));
    let briefing = brief(orders, child.id(), settings, confinement, imports);
    let python = &settings.python;
    let briefed = tokio::time::timeout(START_PATIENCE, briefing).await;
    match briefed.map_err(|_| anyhow!("{python:?} did not start within {START_PATIENCE:?}"))? {
        Ok((template, interpreter, confinement)) => {
            said.detach();
            Ok(Started { template: Arc::new(template), child, interpreter, confinement })
        }
        Err(Interrupted::Ended { in_namespace_steps }) => {
            let said = tokio::time::timeout(Duration::from_secs(5), &mut said).await;
            let said = said.ok().and_then(Result::ok).unwrap_or_default();
            Err(match in_namespace_steps {
                true => NotStarted::NoNamespaces(said),
                false => anyhow!("{python:?} did not start: {said}").into(),
            })
        }
        Err(Interrupted::Failed(cause)) => Err(cause),
    }
}

fn spawn(settings: &Settings, imports: &Imports) -> anyhow::Result<(Child, Orders, Pipe)> {
    let (kind, flags) = (net::SocketType::SEQPACKET, net::SocketFlags::CLOEXEC);
    let (ours, theirs) = net::socketpair(AddressFamily::UNIX, kind, flags, None)?;
    let (output, writer) = Pipe::new()?;
    // Only templates run with this home, so its caches can be kept.
    let home = crate::folders::cache()?.join("home");
    std::fs::create_dir_all(&home)?;
    let mut command = settings.command("template", &home)?;
    command.envs(eager_binding(settings, imports).map(|name| (name, "1")));
    command.current_dir("/").stdin(theirs).stdout(writer.try_clone()?).stderr(writer);
    let child = command.spawn().with_context(|| format!("cannot start {:?}", settings.python))?;
    Ok((child, Orders(register(ours, Interest::READABLE | Interest::WRITABLE)?), output))
}

async fn brief(
    orders: Orders,
    pid: Option<u32>,
    settings: &Settings,
    mut confinement: Confinement,
    imports: &Imports,
) -> Result<(Template, Interpreter, Confinement), Interrupted> {
    let ended = |in_namespace_steps| move |_| Interrupted::Ended { in_namespace_steps };
    let may_do_without = confinement.tier == Isolation::Kernel;
    let namespaces = may_do_without || confinement.has_private_root();
    let (mut first, mut init) = (Steps::default(), Steps::default());
    first.close_range(FIRST_FREE, i32::MAX);
    init.die_with_parent();
    root::keep_host_view(&mut init);
    let start = json!({
        "forget": eager_binding(settings, imports),
        "first": first,
        "namespaces": if namespaces { root::enter() } else { Steps::default() },
        "init": init,
        "preload": settings.config.preload,
        "common": imports.common,
        "packages": imports.packages,
        "fonts": imports.fonts,
        "memory_bytes": settings.config.limits.memory_bytes,
        "confined": confinement.is_confined(),
    });
    orders.send_message(&start).await.map_err(ended(false))?;
    let (interpreter, _) = orders.receive::<Interpreter>().await.map_err(ended(false))?;
    let libraries = interpreter.landmarks();

    match orders.receive::<Option<String>>().await.map_err(ended(namespaces))?.0 {
        Some(refusal) if may_do_without => {
            confinement.tier = Isolation::Landlock;
            confinement.namespaces_refused = Some(refusal);
        }
        Some(refusal) => return Err(Interrupted::Failed(NotStarted::NoNamespaces(refusal))),
        None if namespaces => confinement.tier = Isolation::Namespaces,
        None => {}
    }

    let private_root = confinement.has_private_root();
    let planned = Plan::new(settings, &interpreter, &confinement);
    let (plan, layout) = planned.map_err(|error| Interrupted::Failed(error.into()))?;
    orders.send_message(&plan).await.map_err(ended(false))?;
    // One answer when it has preloaded, and one, with its pidfd, when it has carried out the plan.
    orders.receive::<()>().await.map_err(ended(false))?;
    let ((), mut passed) = orders.receive().await.map_err(ended(private_root))?;
    let pidfd: OwnedFd = passed.pop().ok_or(Interrupted::Ended { in_namespace_steps: false })?;
    let template = Template::new(orders, pidfd, pid.filter(|_| private_root), layout, libraries);
    Ok((template, interpreter, confinement))
}

/// The variable that has the loader resolve every symbol once, rather than in each worker. Code
/// never sees it.
fn eager_binding(settings: &Settings, imports: &Imports) -> Option<&'static str> {
    Some("LD_BIND_NOW")
        .filter(|name| !imports.common.is_empty() && !settings.variables.contains_key(*name))
}

/// Reads all that the template prints, so that it never blocks, and returns the end of it.
async fn keep_last_words(mut output: Pipe) -> String {
    const KEPT: usize = 4096;
    let mut text = Vec::new();
    while output.read(&mut text).await {
        text.drain(..text.len().saturating_sub(KEPT));
    }
    String::from_utf8_lossy(&text).trim().to_owned()
}
