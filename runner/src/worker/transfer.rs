//! Has a worker write or read a snapshot. Either can run the session's code, such as a
//! `__reduce__`, so the worker is held to its limits as in a call. It gets no tool, and what it
//! prints is dropped.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::files::mounts::OUTPUT;
use super::lease::Lease;
use super::pool::Packages;
use super::protocol::{Afterwards, FromWorker, Order, Piece, Service, ToWorker};
use crate::analysis::{Program, analyse};

/// How often threads and scratch space are measured.
const LOOK_PERIOD: Duration = Duration::from_millis(50);
/// For a worker that was interrupted to stop.
const GRACE: Duration = Duration::from_secs(1);
/// A worker that asks for services and reads no answers is broken.
const MAX_BACKLOG: usize = 4 << 20;
/// What the shim cuts `left_out` to, with room for the count of the rest.
const MAX_NAMES: usize = 501;
const NAME_CHARS: usize = 150;
const NO_TOOLS: &str = "\"no tool can be called while a session is being saved or restored\"";
const TEMPORARY: &str = "/tmp";

macro_rules! embed {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("shim/_codeward/snapshots/", $name, ".py")))),*]
    };
}

/// A confined worker cannot read the shim's folder, so this part comes with the order.
const PACKAGE: &[(&str, &str)] = &embed![
    "__init__",
    "definitions",
    "folders",
    "libraries",
    "pickler",
    "remake",
    "restore",
    "salvage",
    "save",
    "session",
    "settings",
    "stream"
];

/// Which way the bytes go. Closing the other end gives up.
pub enum Transfer {
    Save(mpsc::Sender<Bytes>),
    /// For a worker that has run nothing. It unpickles nothing until it has all `size` bytes.
    Restore {
        chunks: mpsc::Receiver<Bytes>,
        size: u64,
    },
}

/// Why a transfer failed.
#[derive(Debug)]
pub struct Broken {
    pub cause: String,
    /// Whether the worker can take more code.
    pub survives: bool,
}

/// A program that asks for a worker which has loaded what it can of these `imports`. Restoring a
/// session would otherwise spend most of its time on them.
pub fn opening_with(imports: impl IntoIterator<Item = String>) -> Program {
    let is_listed = |name: &String| Packages::named(std::slice::from_ref(name)).is_some();
    let listed = Packages::named(&Vec::from_iter(imports.into_iter().filter(is_listed)));
    let lines = listed.unwrap_or_default().names().map(|name| format!("import {name}\n"));
    analyse(&lines.collect::<String>(), &[], None).expect("imports are valid code")
}

impl Lease {
    /// Returns what the worker says that it left out.
    pub async fn transfer(
        &mut self,
        transfer: Transfer,
        patience: Duration,
    ) -> Result<Vec<String>, Broken> {
        let order = self.order_for(&transfer);
        // If it has died, reading from it will tell.
        let _ = self.begin_ending(&order).await;
        let ended = self.follow(transfer, patience).await;
        let survives = ended.as_ref().err().is_none_or(|broken| broken.survives);
        let afterwards = if survives { Afterwards::Wait } else { Afterwards::Exit };
        let exceeded = self.settle(afterwards).await.exceeded;
        self.stdout.read_left(&mut Vec::new()).await;
        self.stderr.read_left(&mut Vec::new()).await;
        exceeded.map_or(ended, |limit| Err(fatal(limit)))
    }

    fn order_for(&self, transfer: &Transfer) -> Order {
        let (task, size) = match transfer {
            Transfer::Save(_) => ("save", 0),
            Transfer::Restore { size, .. } => ("restore", *size),
        };
        let package = BTreeMap::from_iter(PACKAGE.iter().copied());
        Order::of(
            &json!({"snapshot": task, "size": size, "roots": self.roots(), "package": package}),
        )
    }

    /// The folders whose files are the session's own: by name, where the worker finds each, and
    /// whether it is an overlay.
    fn roots(&self) -> BTreeMap<String, (String, bool)> {
        let mounts = self.mounts.as_ref().map_or(&[][..], |mounts| &mounts.all);
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let private = match &self.scratch {
            Some(own) => [text(&own.work()), text(&own.tmp())],
            None => [OUTPUT.into(), TEMPORARY.into()],
        };
        let is_in_sight = |(_, path): &(_, String)| !mounts.iter().any(|it| it.path == *path);
        let private = [".", TEMPORARY].into_iter().zip(private).filter(is_in_sight);
        let overlays = mounts.iter().filter(|mount| mount.is_overlay()).map(|mount| {
            (mount.path.clone(), (text(mount.real_path(self.scratch.is_none())), true))
        });
        private.map(|(name, path)| (name.into(), (path, false))).chain(overlays).collect()
    }

    async fn follow(
        &mut self,
        transfer: Transfer,
        patience: Duration,
    ) -> Result<Vec<String>, Broken> {
        let (mut sink, mut source, mut unsent) = match transfer {
            Transfer::Save(sink) => (Some(sink), None, 0),
            Transfer::Restore { chunks, size } => (None, Some(chunks), size),
        };
        let (mut deadline, mut is_late, mut is_asked) = (Instant::now() + patience, false, false);
        let mut looks = interval_at(Instant::now() + LOOK_PERIOD, LOOK_PERIOD);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let late = || format!("it took longer than timeout_seconds ({})", patience.as_secs_f64());
        loop {
            let may_send = is_asked && unsent > 0 && self.channel.backlog() == 0;
            let frame = tokio::select! {
                biased;
                _ = looks.tick() => {
                    if let Some(limit) = self.overuse().await {
                        return Err(fatal(limit));
                    }
                    self.stdout.read_left(&mut Vec::new()).await;
                    self.stderr.read_left(&mut Vec::new()).await;
                    if Instant::now() >= deadline {
                        if is_late || !self.process.interrupt() {
                            return Err(fatal(late()));
                        }
                        (deadline, is_late) = (Instant::now() + GRACE, true);
                    }
                    continue;
                }
                chunk = async { source.as_mut()?.recv().await }, if may_send => {
                    let chunk = chunk.ok_or_else(|| fatal("its bytes could not be read".into()))?;
                    unsent = unsent.saturating_sub(chunk.len() as u64);
                    self.channel.send_unframed(chunk);
                    continue;
                }
                frame = self.channel.next_change() => match frame {
                    Some(frame) => frame.map_err(|violation| fatal(violation.to_string()))?,
                    None => continue,
                },
            };
            match frame {
                FromWorker::Snapshot(Piece::Chunk(chunk)) => {
                    is_asked = true;
                    if let Some(open) = &sink
                        && open.send(chunk).await.is_err()
                    {
                        sink = None;
                        self.process.interrupt();
                    }
                }
                FromWorker::Snapshot(Piece::LeftOut(names)) if unsent == 0 && is_short(&names) => {
                    return Ok(names);
                }
                FromWorker::Failed(error) => {
                    let raised = || format!("the worker raised {:.200}", error.kind);
                    return Err(Broken {
                        cause: if is_late { late() } else { raised() },
                        survives: true,
                    });
                }
                _ if self.channel.backlog() > MAX_BACKLOG => {
                    return Err(fatal("the worker reads no answers".into()));
                }
                FromWorker::Call { number, .. }
                | FromWorker::Service { number, service: Service::Tool { .. } } => {
                    self.channel.send(ToWorker::Refusal, number, NO_TOOLS);
                }
                FromWorker::Service { number, service } => {
                    let answer = self.serve(service).await;
                    self.channel.send_json(ToWorker::Answer, number, answer);
                }
                // The last call may have ended while it was being probed.
                FromWorker::Idle { number } => self.channel.send(ToWorker::Answer, number, "null"),
                FromWorker::Abandon { .. } | FromWorker::Readings(_) => {}
                _ => return Err(fatal("the worker sent a malformed message".into())),
            }
        }
    }
}

fn is_short(names: &[String]) -> bool {
    names.len() <= MAX_NAMES && names.iter().all(|name| name.chars().count() <= NAME_CHARS)
}

fn fatal(cause: String) -> Broken {
    Broken { cause, survives: false }
}
