//! Everything that happens before code runs, none of which needs an interpreter.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, RwLock};

use anyhow::Result;

use super::request::{Request, RunError};
use crate::analysis::{History, Program, analyse};
use crate::config::{Access, Config};
use crate::outcome::{CodeError, Finding, Status, Verdict};
use crate::policy::{Context, Decision, Judge, MountInfo, PolicySet, Ruling};
use crate::tools::configured::ConfiguredTools;
use crate::tools::{ToolSpec, Toolbox};

/// Larger code is analysed off the thread that serves other runs.
const INLINE_SOURCE_BYTES: usize = 16 << 10;
/// An agent sends the same tools with every run, and their schemas take a while to compile.
const KEPT_TOOLBOXES: usize = 16;
const MAX_LABEL_BYTES: usize = 16 << 10;

/// The policies and the configured tools. It can judge code, and starts no interpreter.
pub struct Checker {
    pub(super) config: Config,
    pub(super) configured: ConfiguredTools,
    policies: RwLock<Arc<PolicySet>>,
    /// Most recently used first.
    toolboxes: Mutex<VecDeque<Arc<Toolbox>>>,
}

/// A request, with all that the policies will be shown.
pub(super) struct Case {
    pub policies: Arc<PolicySet>,
    pub toolbox: Arc<Toolbox>,
    pub context: Arc<Context>,
    pub program: Result<Arc<Program>, CodeError>,
}

/// What the policies make of a [`Case`].
pub(super) struct Judgement {
    pub verdict: Verdict,
    /// Absent if the approvers were not reached.
    pub ruling: Option<Ruling>,
}

impl Checker {
    /// Loads the policies, and starts the configured MCP servers to learn their tools.
    pub async fn start(config: Config) -> Result<Self> {
        config.validate()?;
        let named = config.policies.clone();
        let loading = tokio::task::spawn_blocking(move || PolicySet::load(&named));
        let configured = ConfiguredTools::start(&config).await?;
        let policies = RwLock::new(Arc::new(loading.await??));
        let checker = Self { config, configured, policies, toolboxes: Mutex::default() };
        checker.toolbox(&[])?;
        Ok(checker)
    }

    /// Whether the code would be allowed to start.
    pub async fn check(&self, request: &Request) -> Result<Verdict, RunError> {
        Ok(self.prepare(request, None).await?.judge().await.verdict)
    }

    /// The policies, and what a check would show them, for a caller that asks each one itself.
    pub async fn judge(&self, request: &Request) -> Result<Result<Judge, CodeError>, RunError> {
        let Case { policies, context, program, .. } = self.prepare(request, None).await?;
        Ok(program.map(|program| Judge { policies, program, context }))
    }

    /// Ends the configured tools' processes.
    pub async fn shutdown(&self) {
        self.configured.shutdown().await;
    }

    pub(super) fn policies(&self) -> Arc<PolicySet> {
        self.policies.read().expect("not poisoned").clone()
    }

    pub(super) fn set_policies(&self, set: Arc<PolicySet>) {
        *self.policies.write().expect("not poisoned") = set;
    }

    pub(super) fn toolbox(&self, given: &[ToolSpec]) -> Result<Arc<Toolbox>, RunError> {
        let configured = self.configured.specs();
        let mut kept = self.toolboxes.lock().expect("not poisoned");
        let known = kept.iter().position(|toolbox| toolbox.specs[configured.len()..] == *given);
        let toolbox = match known.and_then(|at| kept.remove(at)) {
            Some(toolbox) => toolbox,
            None => Arc::new(Toolbox::new(configured, given).map_err(RunError::Invalid)?),
        };
        kept.truncate(KEPT_TOOLBOXES - 1);
        kept.push_front(toolbox.clone());
        Ok(toolbox)
    }

    pub(super) async fn prepare(
        &self,
        request: &Request,
        history: Option<&Arc<History>>,
    ) -> Result<Case, RunError> {
        let label_bytes: usize =
            request.labels.iter().map(|(key, value)| key.len() + value.len() + 1).sum();
        if label_bytes > MAX_LABEL_BYTES {
            return Err(RunError::Invalid(format!("the labels are over {MAX_LABEL_BYTES} bytes")));
        }
        let toolbox = self.toolbox(&request.tools)?;
        let run = |code: &str, toolbox: &Toolbox, history: Option<&History>| {
            let functions: Vec<_> = toolbox.functions.iter().map(String::as_str).collect();
            analyse(code, &functions, history).map(Arc::new)
        };
        let program = if request.code.len() <= INLINE_SOURCE_BYTES {
            run(&request.code, &toolbox, history.map(Arc::as_ref))
        } else {
            let (code, toolbox, history) =
                (request.code.clone(), toolbox.clone(), history.cloned());
            let analysed =
                tokio::task::spawn_blocking(move || run(&code, &toolbox, history.as_deref()));
            analysed
                .await
                .map_err(|fault| RunError::Unavailable(format!("the analysis failed: {fault}")))?
        };
        let context = Arc::new(self.context(request, &toolbox));
        Ok(Case { policies: self.policies(), toolbox, context, program })
    }

    fn context(&self, request: &Request, toolbox: &Toolbox) -> Context {
        let Config { mounts, env, .. } = &self.config;
        let mounts = mounts.iter().map(|mount| MountInfo {
            path: mount.path.clone(),
            writable: mount.access == Access::ReadWrite,
        });
        Context {
            tools: toolbox.specs.clone(),
            mounts: mounts.collect(),
            variables: env.set.keys().chain(&env.pass).cloned().collect(),
            labels: request.labels.clone(),
            caller: request.caller.clone(),
        }
    }
}

impl Case {
    pub async fn judge(&self) -> Judgement {
        let judged = |status, findings: Vec<Finding>, error, ruling| Judgement {
            verdict: Verdict { status, findings, error },
            ruling,
        };
        let program = match &self.program {
            Ok(program) => program,
            Err(error) => return judged(Status::Error, Vec::new(), Some(error.clone()), None),
        };
        let judge = self.judge_of(program);
        let all = tokio::task::spawn_blocking(move || judge.run()).await.expect("no panic");
        let status = if all.decision() == Decision::Deny { Status::Denied } else { Status::Ok };
        judged(status, all.findings, None, all.ruling)
    }

    pub fn judge_of(&self, program: &Arc<Program>) -> Judge {
        let (policies, context) = (self.policies.clone(), self.context.clone());
        Judge { policies, program: program.clone(), context }
    }
}
