//! The half of a profile that needs no interpreter: its policies, its tools, and what policies are
//! told of the rest.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::request::{Request, RunError};
use crate::config::{Access, Config};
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
    /// The profile's share of those.
    offered: Arc<[ToolSpec]>,
    /// Most recently used first.
    toolboxes: Arc<Mutex<VecDeque<Arc<Toolbox>>>>,
}

impl Rulebook {
    /// Blocks while it compiles the tools' schemas.
    pub fn new(
        config: Arc<Config>,
        policies: Arc<PolicySet>,
        configured: Arc<ConfiguredTools>,
    ) -> Result<Self> {
        let offered = configured.specs().iter().filter(|tool| config.offers(&tool.name));
        let (offered, toolboxes) = (offered.cloned().collect(), Arc::default());
        let rulebook = Self { config, policies, configured, offered, toolboxes };
        rulebook.toolbox(&[])?;
        Ok(rulebook)
    }

    /// The configured tools and the `given` ones. Blocks while it compiles their schemas.
    pub fn toolbox(&self, given: &[ToolSpec]) -> Result<Arc<Toolbox>, RunError> {
        let configured = &*self.offered;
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
            profile: self.config.profile.clone(),
        })
    }
}
