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
    kept: Arc<Mutex<Kept>>,
}

/// Toolboxes that were made while the configured tools were `configured`.
#[derive(Default)]
struct Kept {
    configured: Arc<[ToolSpec]>,
    /// Each with the caller's tools. Most recently used first.
    toolboxes: VecDeque<(Arc<[ToolSpec]>, Arc<Toolbox>)>,
}

impl Rulebook {
    /// Blocks while it compiles the tools' schemas.
    pub fn new(
        config: Arc<Config>,
        policies: Arc<PolicySet>,
        configured: Arc<ConfiguredTools>,
    ) -> Result<Self> {
        let rulebook = Self { config, policies, configured, kept: Arc::default() };
        rulebook.toolbox(&Request::default())?;
        Ok(rulebook)
    }

    /// The profile's share of the configured tools, and the request's own. Blocks while it
    /// compiles their schemas.
    pub fn toolbox(&self, request: &Request) -> Result<Arc<Toolbox>, RunError> {
        if request.toolset.is_some() && !request.tools.is_empty() {
            return Err(RunError::Invalid("a request has `tools` or `toolset`, not both".into()));
        }
        if let Some(toolbox) = self.kept_toolbox(request) {
            return Ok(toolbox);
        }
        let given = request.toolset.as_deref().unwrap_or(&request.tools);
        let configured = self.configured.specs();
        let offered = configured.iter().filter(|tool| self.config.offers(&tool.name));
        let offered: Vec<_> = offered.cloned().collect();
        let toolbox = Arc::new(Toolbox::new(&offered, given).map_err(RunError::Invalid)?);
        let given = request.toolset.clone().unwrap_or_else(|| given.into());
        let (mut kept, mut bytes) = (self.kept.lock().expect("not poisoned"), 0);
        if Arc::ptr_eq(&kept.configured, &configured) {
            kept.toolboxes.truncate(KEPT_TOOLBOXES - 1);
            kept.toolboxes.retain(|(older, _)| {
                bytes += Request::bytes_of(older);
                bytes <= KEPT_DECLARATION_BYTES
            });
            kept.toolboxes.push_front((given, toolbox.clone()));
        }
        Ok(toolbox)
    }

    /// The request's [toolbox](Self::toolbox), if it has been made before.
    pub fn kept_toolbox(&self, request: &Request) -> Option<Arc<Toolbox>> {
        let given = request.toolset.as_deref().unwrap_or(&request.tools);
        let configured = self.configured.specs();
        let mut kept = self.kept.lock().expect("not poisoned");
        if !Arc::ptr_eq(&kept.configured, &configured) {
            *kept = Kept { configured, toolboxes: VecDeque::new() };
        }
        let is_same = |known: &[ToolSpec]| std::ptr::eq(known, given) || known == given;
        let at = kept.toolboxes.iter().position(|(known, _)| is_same(known))?;
        let (known, toolbox) = kept.toolboxes.remove(at)?;
        kept.toolboxes.push_front((request.toolset.clone().unwrap_or(known), toolbox.clone()));
        Some(toolbox)
    }

    pub fn context(&self, request: &Request, tools: Arc<[ToolSpec]>) -> Arc<Context> {
        let Config { mounts, env, .. } = &*self.config;
        let mounts = mounts.iter().chain(&request.mounts).map(|mount| MountInfo {
            path: mount.path.clone(),
            writable: mount.access != Access::ReadOnly,
        });
        Arc::new(Context {
            tools,
            mounts: mounts.collect(),
            variables: env.set.keys().chain(&env.pass).cloned().collect(),
            labels: request.labels.clone(),
            caller: request.caller.clone(),
            profile: self.config.profile.clone(),
            needs_reviewer: self.config.needs_reviewer,
        })
    }
}
