//! Judging code without an interpreter.

use anyhow::Result;

use super::case::Case;
use super::request::{Request, RunError};
use super::rulebook::Rulebook;
use crate::config::Config;
use crate::offload;
use crate::outcome::{CodeError, Verdict};
use crate::policy::Judge;

/// The policies and the configured tools. It can judge code, and starts no interpreter.
pub struct Checker(Rulebook);

impl Checker {
    /// Loads the policies, and starts the configured MCP servers to learn their tools.
    pub async fn start(config: Config) -> Result<Self> {
        config.validate()?;
        Ok(Self(Rulebook::start(config.into()).await?))
    }

    /// Whether the code would be allowed to start.
    pub async fn check(&self, request: &Request) -> Result<Verdict, RunError> {
        self.with_case(request, |case| case.decide().0).await
    }

    /// The judge that a check would ask, or why the code could not be analysed.
    pub async fn judge(&self, request: &Request) -> Result<Result<Judge, CodeError>, RunError> {
        self.with_case(request, |case| case.judge).await
    }

    /// Ends the configured tools' processes.
    pub async fn shutdown(&self) {
        self.0.configured.shutdown().await;
    }

    async fn with_case<T: Send + 'static>(
        &self,
        request: &Request,
        work: fn(Case) -> T,
    ) -> Result<T, RunError> {
        let (rulebook, request) = (self.0.clone(), request.clone());
        offload::run(move || Case::prepare(&rulebook, &request, None).map(work)).await
    }
}
