//! The half of a profile that needs no interpreter: its policies, its tools, and what policies are
//! told of the rest.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::request::{Request, RunError};
use crate::config::{Access, Config};
use crate::offload;
use crate::policy::{Context, MountInfo, PolicySet};
use crate::tools::configured::ConfiguredTools;
use crate::tools::{ToolSpec, Toolbox};

/// An agent sends the same tools with every run, and their schemas take a while to compile.
const KEPT_TOOLBOXES: usize = 16;
const KEPT_DECLARATION_BYTES: usize = 2 << 20;

/// It never changes: a swap makes another, and runs under way keep the one that they began with.
#[derive(Clone)]
pub struct Rulebook {
    pub config: Arc<Config>,
    pub policies: Arc<PolicySet>,
    pub configured: Arc<ConfiguredTools>,
    /// Most recently used first.
    toolboxes: Arc<Mutex<VecDeque<Arc<Toolbox>>>>,
}

impl Rulebook {
    /// Loads the policies, and starts the configured MCP servers to learn their tools.
    pub async fn start(config: Arc<Config>) -> Result<Self> {
        let named = config.policies.clone();
        let loading = tokio::task::spawn_blocking(move || PolicySet::load(&named));
        let configured = ConfiguredTools::start(&config).await?.into();
        let policies = offload::joined(loading.await).await?.into();
        let rulebook = Self { config, policies, configured, toolboxes: Arc::default() };
        rulebook.toolbox(&[])?;
        Ok(rulebook)
    }

    pub fn with_policies(&self, policies: Arc<PolicySet>) -> Self {
        Self { policies, ..self.clone() }
    }

    /// The configured tools and the `given` ones. Blocks while it compiles their schemas.
    pub fn toolbox(&self, given: &[ToolSpec]) -> Result<Arc<Toolbox>, RunError> {
        let configured = self.configured.specs();
        let kept = || self.toolboxes.lock().expect("not poisoned");
        let known = {
            let mut kept = kept();
            let at = kept.iter().position(|toolbox| toolbox.specs[configured.len()..] == *given);
            if let Some(0) = at {
                return Ok(kept[0].clone());
            }
            at.and_then(|at| kept.remove(at))
        };
        let toolbox = match known {
            Some(toolbox) => toolbox,
            None => Arc::new(Toolbox::new(configured, given).map_err(RunError::Invalid)?),
        };
        let (mut kept, mut bytes) = (kept(), 0);
        kept.truncate(KEPT_TOOLBOXES - 1);
        kept.retain(|older| {
            bytes += Request::bytes_of(&older.specs[configured.len()..]);
            bytes <= KEPT_DECLARATION_BYTES
        });
        kept.push_front(toolbox.clone());
        Ok(toolbox)
    }

    pub fn context(&self, request: &Request, tools: Arc<[ToolSpec]>) -> Arc<Context> {
        let Config { mounts, env, .. } = &*self.config;
        let mounts = mounts.iter().map(|mount| MountInfo {
            path: mount.path.clone(),
            writable: mount.access == Access::ReadWrite,
        });
        Arc::new(Context {
            tools,
            mounts: mounts.collect(),
            variables: env.set.keys().chain(&env.pass).cloned().collect(),
            labels: request.labels.clone(),
            caller: request.caller.clone(),
        })
    }
}
