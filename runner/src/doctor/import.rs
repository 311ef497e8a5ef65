//! Imports one module in a worker, and says what confinement refused it and what to do.

use anyhow::{Result, bail};
use serde::Serialize;

use super::refusal::Refusal;
use crate::json::Json;
use crate::worker::{FromWorker, Worker};

const IMPORT: &str = include_str!("import.py");

/// How the import of one module went.
#[derive(Debug, Serialize)]
pub struct Import {
    /// Its name.
    pub module: String,
    /// Why it failed. A module can do without much that it is refused.
    pub error: Option<String>,
    /// What it was refused, in order.
    pub refused: Vec<Refusal>,
    /// Why refusals could not be seen on this host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_traced: Option<String>,
}

impl Import {
    /// Uses the worker up.
    pub(super) async fn of(module: &str, worker: &mut Worker) -> Result<Self> {
        #[cfg(target_os = "linux")]
        let trace = super::trace::Trace::start(worker.process.pid()).await;
        let code = format!("name = bytes({:?}).decode()\n{IMPORT}", module.as_bytes());
        let answer = worker.run_trusted(&code).await;
        worker.process.kill();
        #[cfg(target_os = "linux")]
        let refused = match trace {
            Ok(trace) => trace.finish().await,
            Err(cause) => Err(cause),
        };
        #[cfg(not(target_os = "linux"))]
        let refused = Err(anyhow::anyhow!("only Linux confines"));
        let error = match answer {
            Ok(FromWorker::Done(error)) => error.as_ref().map(Json::to).transpose()?,
            Ok(other) => bail!("the worker answered {other:?}"),
            Err(error) => Some(format!("the worker died or did not answer: {error}")),
        };
        let not_traced = refused.as_ref().err().map(|cause| format!("{cause:#}"));
        Ok(Self { module: module.into(), error, refused: refused.unwrap_or_default(), not_traced })
    }
}
