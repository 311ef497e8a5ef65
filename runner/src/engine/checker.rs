//! Judging code without an interpreter.

use std::sync::Arc;

use anyhow::Result;

use super::case::Case;
use super::request::{Request, RunError};
use super::rulebook::Rulebook;
use crate::config::Config;
use crate::offload;
use crate::outcome::{CodeError, Verdict};
use crate::policy::{Judge, PolicySet};
use crate::tools::ToolSpec;
use crate::tools::configured::ConfiguredTools;

/// The policies and the configured tools. It can judge code, and starts no interpreter.
pub struct Checker(Rulebook);

impl Checker {
    /// Loads the policies, and starts the configured MCP servers to learn their tools.
    pub async fn start(config: Config) -> Result<Self> {
        config.validate()?;
        let named = config.policies.clone();
        let loading = tokio::task::spawn_blocking(move || PolicySet::load(&named));
        let configured = ConfiguredTools::start(&config).await?;
        let policies = offload::joined(loading.await).await?;
        Ok(Self(Rulebook::new(config.into(), policies.into(), configured.into())?))
    }

    /// Whether the code would be allowed to start.
    pub async fn check(&self, request: &Request) -> Result<Verdict, RunError> {
        self.with_case(request, |case| case.decide().0).await
    }

    /// The judge that a check would ask, or why the code could not be analysed.
    pub async fn judge(&self, request: &Request) -> Result<Result<Judge, CodeError>, RunError> {
        self.with_case(request, |case| case.judge).await
    }

    /// The policies that it asks.
    pub fn policies(&self) -> &PolicySet {
        &self.0.policies
    }

    /// The tools that the configuration provides.
    pub fn configured_tools(&self) -> Arc<[ToolSpec]> {
        self.0.configured.specs()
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
        if request.profile.is_some() && request.profile != self.0.config.profile {
            let message = "a checker has one profile: start it with `Config::with_profile`";
            return Err(RunError::Invalid(message.into()));
        }
        let (rulebook, request) = (self.0.clone(), request.clone());
        offload::run(move || Case::prepare(&rulebook, &request, None).map(work)).await
    }
}
