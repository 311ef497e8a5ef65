//! The policies in force, asked together.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tokio::sync::Semaphore;

use super::fault::Fault;
use super::loaded::Policy;
use super::wasm::{Question, Subject};
use super::{
    BUILTIN_NAMES, Call, CallHistory, Component, Context, Decision, Opinion, PolicyInfo, Ruling,
};
use crate::analysis::Program;
use crate::config::{Mode, PolicyConfig};
use crate::outcome::Finding;

/// Past either of these, a question is not worked on by the thread that serves other runs.
const INLINE_SOURCE_BYTES: usize = 16 << 10;
const INLINE_TIME: Duration = Duration::from_micros(500);

/// Bounds the processor time and memory that slow policies can take at once.
static SLOW_DECISIONS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).max(4))
});

/// Policies that were loaded together. A run uses one set from start to end.
///
/// The async methods need a Tokio runtime. They decide on the caller's thread while that takes
/// less than about a millisecond, and otherwise on the blocking pool.
pub struct PolicySet {
    policies: Vec<Arc<Policy>>,
}

impl PolicySet {
    /// Loads the built-in policies, as changed by `configured`, and then the others in it.
    /// Blocks while it compiles whatever is not in the cache.
    pub fn load(configured: &BTreeMap<String, PolicyConfig>) -> Result<Self> {
        let default = PolicyConfig::default();
        let builtins = BUILTIN_NAMES.map(|name| (name, configured.get(name).unwrap_or(&default)));
        let others = configured.iter().map(|(name, config)| (name.as_str(), config));
        let others = others.filter(|(name, _)| !BUILTIN_NAMES.contains(name));
        let wanted =
            builtins.into_iter().chain(others).filter(|(_, config)| config.mode != Mode::Off);
        let loaded = wanted.map(|(name, config)| {
            let component = Component::load(name, config);
            let policy = component.and_then(|found| Policy::configure(&found, &config.settings));
            policy.map(Arc::new).with_context(|| format!("policy `{name}`"))
        });
        Ok(Self { policies: loaded.collect::<Result<_>>()? })
    }

    /// One policy on its own, as its cases test it.
    pub fn of(component: &Component, settings: &toml::Table) -> Result<Self> {
        let policy = Policy::configure(component, settings);
        let policy = policy.with_context(|| format!("policy `{}`", component.info.name))?;
        Ok(Self { policies: vec![Arc::new(policy)] })
    }

    /// The policies, in the order asked.
    pub fn policies(&self) -> impl Iterator<Item = &PolicyInfo> {
        self.policies.iter().map(|policy| &policy.info)
    }

    /// Every validator's findings, in source order. The code is denied if any is `enforced`.
    pub async fn validate(&self, program: &Arc<Program>, context: &Arc<Context>) -> Vec<Finding> {
        findings_of(self.validation(program, context).ask().await)
    }

    /// As [`validate`](Self::validate), on this thread.
    pub fn validate_blocking(
        &self,
        program: &Arc<Program>,
        context: &Arc<Context>,
    ) -> Vec<Finding> {
        findings_of(self.validation(program, context).ask_blocking())
    }

    /// Whether code that the validators accepted may start.
    pub async fn approve_run(&self, program: &Arc<Program>, context: &Arc<Context>) -> Ruling {
        Ruling::combine(self.run_approval(program, context).ask().await)
    }

    /// As [`approve_run`](Self::approve_run), on this thread.
    pub fn approve_run_blocking(&self, program: &Arc<Program>, context: &Arc<Context>) -> Ruling {
        Ruling::combine(self.run_approval(program, context).ask_blocking())
    }

    /// Whether one call may be made. `run` is the ruling under which the run started, and
    /// `history` holds the calls before this one.
    pub async fn approve_call(
        &self,
        program: &Arc<Program>,
        context: &Arc<Context>,
        run: &Ruling,
        call: &Call,
        history: &CallHistory,
    ) -> Ruling {
        let opinions = match self.call_approval(program, context, run, call, history) {
            Some(inquiry) => inquiry.ask().await,
            None => Vec::new(),
        };
        rule_on_call(opinions, context, run, call)
    }

    /// As [`approve_call`](Self::approve_call), on this thread.
    pub fn approve_call_blocking(
        &self,
        program: &Arc<Program>,
        context: &Arc<Context>,
        run: &Ruling,
        call: &Call,
        history: &CallHistory,
    ) -> Ruling {
        let inquiry = self.call_approval(program, context, run, call, history);
        rule_on_call(inquiry.map_or_else(Vec::new, Inquiry::ask_blocking), context, run, call)
    }

    /// Each validator's own opinion of the code, and then each approver's of the run. Blocks.
    pub fn opinions(&self, program: &Arc<Program>, context: &Arc<Context>) -> [Vec<Opinion>; 2] {
        [self.validation(program, context), self.run_approval(program, context)]
            .map(Inquiry::ask_blocking)
    }

    /// Drops used instances and prepares fresh ones. Call it when nobody waits for an answer.
    pub fn replenish(&self) {
        self.policies.iter().for_each(|policy| policy.replenish());
    }

    fn validation(&self, program: &Arc<Program>, context: &Arc<Context>) -> Inquiry<'_> {
        let policies = self.policies.iter().filter(|policy| policy.info.validates).collect();
        Inquiry { policies, subject: Subject::new(program, context, Question::Code) }
    }

    fn run_approval(&self, program: &Arc<Program>, context: &Arc<Context>) -> Inquiry<'_> {
        let policies = self.policies.iter().filter(|policy| policy.info.approves).collect();
        Inquiry { policies, subject: Subject::new(program, context, Question::Run) }
    }

    fn call_approval(
        &self,
        program: &Arc<Program>,
        context: &Arc<Context>,
        run: &Ruling,
        call: &Call,
        history: &CallHistory,
    ) -> Option<Inquiry<'_>> {
        let watches = |policy: &&Arc<Policy>| run.is_watched(&call.name, &policy.info.name);
        let policies: Vec<_> = self.policies.iter().filter(watches).collect();
        (!policies.is_empty()).then(|| {
            let question = Question::Call(call.clone(), history.clone());
            Inquiry { policies, subject: Subject::new(program, context, question) }
        })
    }
}

impl std::fmt::Debug for PolicySet {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_list().entries(self.policies()).finish()
    }
}

/// One question for several policies.
struct Inquiry<'a> {
    policies: Vec<&'a Arc<Policy>>,
    subject: Arc<Subject>,
}

impl Inquiry<'_> {
    async fn ask(self) -> Vec<Opinion> {
        let mut opinions = Vec::with_capacity(self.policies.len());
        if self.is_small() {
            let start = Instant::now();
            for policy in &self.policies {
                let in_time = opinions.is_empty() || start.elapsed() < INLINE_TIME;
                match in_time.then(|| policy.decide_briefly(&self.subject)).flatten() {
                    Some(opinion) => opinions.push(opinion),
                    None => break,
                }
            }
        }
        let rest = &self.policies[opinions.len()..];
        if !rest.is_empty() {
            opinions.extend(Box::pin(ask_on_pool(rest, &self.subject)).await);
        }
        opinions
    }

    /// Approvers seldom read the code, and their allowance stops them if they do.
    fn is_small(&self) -> bool {
        !matches!(self.subject.question, Question::Code)
            || self.subject.size() <= INLINE_SOURCE_BYTES
    }

    fn ask_blocking(self) -> Vec<Opinion> {
        self.policies.iter().map(|policy| policy.decide(&self.subject)).collect()
    }
}

async fn ask_on_pool(policies: &[&Arc<Policy>], subject: &Arc<Subject>) -> Vec<Opinion> {
    let turn = SLOW_DECISIONS.acquire().await;
    let owned: Vec<_> = policies.iter().copied().cloned().collect();
    let shared = subject.clone();
    let asked = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        Inquiry { policies: owned.iter().collect(), subject: shared }.ask_blocking()
    });
    asked.await.unwrap_or_else(|error| {
        let fault = || Err(Fault::Unavailable(error.to_string()));
        let failed = |info| Opinion::new(info, subject, fault(), String::new(), Duration::ZERO);
        policies.iter().map(|policy| failed(&policy.info)).collect()
    })
}

fn findings_of(opinions: Vec<Opinion>) -> Vec<Finding> {
    let mut findings: Vec<_> = opinions.into_iter().flat_map(|opinion| opinion.findings).collect();
    findings.sort_by_key(|finding| finding.span.start);
    findings
}

/// A tool's `requires_approval` is its owner's word, so no choice of policies can lift it.
fn rule_on_call(opinions: Vec<Opinion>, context: &Context, run: &Ruling, call: &Call) -> Ruling {
    let mut ruling = Ruling::combine(opinions);
    let required = || context.tools.iter().any(|t| t.requires_approval && t.name == call.name);
    if ruling.decision == Decision::Allow && required() && !run.covers(&call.name) {
        ruling.decision = Decision::Ask;
        ruling.reason = format!("the tool `{}` requires approval", call.name);
    }
    ruling
}
