//! Tries, in a real worker, what each layer of confinement should stop.

use anyhow::{Result, bail};
use serde::Deserialize;

use super::handle::Worker;
use crate::config::Limits;
use crate::worker::protocol::FromWorker;

const PROBE: &str = include_str!("probe.py");

/// What `probe.py` returns, and what the host sees of the worker.
#[derive(Deserialize)]
pub struct Probed {
    pub variables: Vec<String>,
    pub memory_limited: bool,
    pub descriptors: usize,
    pub root_unreadable: bool,
    /// No socket, no new process, and no signal to another.
    pub calls_refused: bool,
    /// It is read-only, and has its own process tree.
    pub private_root: bool,
    #[serde(skip)]
    pub unprivileged: bool,
}

impl Probed {
    /// Uses the worker up.
    pub async fn of(worker: &mut Worker, limits: &Limits) -> Result<Self> {
        let status =
            worker.process.pid().map(|pid| format!("/proc/{pid}/status")).unwrap_or_default();
        let code = format!("memory_bytes = {}\n{PROBE}", limits.memory_bytes);
        let answer = match worker.run_trusted(&code).await? {
            FromWorker::Done(Some(answer)) => answer,
            other => bail!("the probe failed: {other:?}"),
        };
        let status = std::fs::read_to_string(status).unwrap_or_default();
        let unprivileged =
            ["NoNewPrivs:\t1", "CapPrm:\t0000000000000000"].iter().all(|it| status.contains(it));
        Ok(Self { unprivileged, ..answer.to()? })
    }

    /// What has to hold where Landlock is missing, and was not seen to.
    #[cfg(target_os = "linux")]
    pub(super) fn gap_without_landlock(&self) -> Option<&'static str> {
        let needed = [
            (self.private_root, "the worker has a read-only root of its own"),
            (self.calls_refused, "a socket, a fork and a signal are refused"),
            (self.unprivileged, "the worker has no capabilities"),
            (self.descriptors <= 1, "the worker holds only its own channel"),
        ];
        needed.into_iter().find(|(holds, _)| !holds).map(|(_, promise)| promise)
    }
}
