//! One policy: a component with its settings, and instances of it made ahead of demand.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::fault::Fault;
use super::gate::Gate;
use super::opinion::{account, shortened};
use super::wasm::{Allowance, Compiled, Declared, Instance, Lane, Setup, Subject, types};
use super::{Component, FAULT_RULE, OMITTED_RULE, Opinion, PolicyInfo, Rule};

const MAX_INSTRUCTION_BYTES: usize = 16 << 10;

/// Bounds the memory that decisions too large for the pool take at once.
static ROOMY_DECISIONS: Gate = Gate::new(4);

pub(super) struct Policy {
    pub info: PolicyInfo,
    compiled: Arc<Compiled>,
    setup: Arc<Setup>,
    /// Whether an instance is quick enough to make on a thread that serves other runs.
    pub starts_briefly: bool,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    /// Configured, and never asked anything.
    fresh: Vec<Instance>,
    /// Asked once, and waiting to be dropped off the reply's path.
    used: Vec<Instance>,
}

impl Policy {
    /// Has the policy accept its settings and describe itself.
    pub fn configure(component: &Component, table: &toml::Table) -> Result<Self> {
        let settings = settings_json(table)?;
        let settings_sha256 = crate::digest::sha256(&settings);
        let info = PolicyInfo { settings_sha256, ..component.info.clone() };
        let compiled = component.compiled.clone();
        let setup = Arc::new(Setup { policy: info.name.clone(), settings, saved: None });
        let brief = compiled.start(Lane::Pooled, &setup, Allowance::BRIEF);
        let starts_briefly = brief.is_ok();
        let mut policy = Self { info, compiled, setup, starts_briefly, stock: Mutex::default() };
        let (description, printed) =
            policy.in_full(brief.ok(), Allowance::full(0), Instance::describe);
        let description =
            description.map_err(|fault| anyhow!(shortened(account(&fault, &printed))));
        let (description, Declared { needs_origins, mentioned_tools, saved }) = description?;
        policy.adopt(description)?;
        policy.info.needs_origins = needs_origins;
        policy.info.mentioned_tools = mentioned_tools.into_iter().map(shortened).collect();
        if saved.is_some() {
            policy.setup = Arc::new(Setup { saved, ..Setup::clone(&policy.setup) });
            let brief = policy.compiled.start(Lane::Pooled, &policy.setup, Allowance::BRIEF);
            policy.starts_briefly = brief.is_ok();
        }
        Ok(policy)
    }

    fn adopt(&mut self, description: types::Description) -> Result<()> {
        let mut ids = rustc_hash::FxHashSet::from_iter([FAULT_RULE, OMITTED_RULE]);
        for types::Rule { id, .. } in &description.rules {
            let plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
            ensure!(
                (1..=64).contains(&id.len()) && id.chars().all(plain),
                "the rule id {:?} must be 1 to 64 letters, digits, `-`, `_`, `.` or `/`",
                shortened(id.clone())
            );
            ensure!(ids.insert(id), "the rule id {id:?} is declared twice, or is the runner's own");
        }
        ensure!(
            description.instructions.len() <= MAX_INSTRUCTION_BYTES,
            "its instructions are longer than {MAX_INSTRUCTION_BYTES} bytes"
        );
        let rule = |rule: types::Rule| Rule { id: rule.id, summary: shortened(rule.summary) };
        self.info.rules = description.rules.into_iter().map(rule).collect();
        self.info.package = shortened(description.name);
        self.info.version = shortened(description.version);
        self.info.instructions = description.instructions;
        Ok(())
    }

    pub fn decide(&self, subject: &Arc<Subject>) -> Opinion {
        let start = Instant::now();
        let allowance = Allowance::full(subject.size());
        let ask = |instance: &mut Instance, allowance| instance.ask(subject, allowance);
        // A text and its replacement that cannot both fit a slot would only be filtered twice.
        let (answer, printed) = match subject.size() > Lane::Pooled.memory_bytes() / 3 {
            true => self.in_own_memory(allowance, ask),
            false => self.in_full(self.take_fresh(), allowance, ask),
        };
        Opinion::new(&self.info, subject, answer, printed, start.elapsed())
    }

    /// What [`Self::decide`] would say, if the policy says it on a brief allowance.
    pub fn decide_briefly(&self, subject: &Arc<Subject>) -> Option<Opinion> {
        let start = Instant::now();
        let instance = self.take_fresh().or_else(|| self.start_briefly())?;
        let ask = |instance: &mut Instance, allowance| instance.ask(subject, allowance);
        let (answer, printed) = self.finish(Ok(instance), Allowance::BRIEF, ask);
        Some(Opinion::new(&self.info, subject, Ok(answer.ok()?), printed, start.elapsed()))
    }

    /// Does `work` in a slot of the pool if it fits there, and otherwise in memory of its own.
    fn in_full<T>(
        &self,
        fresh: Option<Instance>,
        allowance: Allowance,
        work: impl Fn(&mut Instance, Allowance) -> Result<T, Fault>,
    ) -> (Result<T, Fault>, String) {
        let started = fresh.map_or_else(|| self.start(Lane::Pooled), Ok);
        match self.finish(started, allowance, &work) {
            (Err(Fault::Memory | Fault::Unavailable(_)), _) => self.in_own_memory(allowance, work),
            settled => settled,
        }
    }

    fn in_own_memory<T>(
        &self,
        allowance: Allowance,
        work: impl Fn(&mut Instance, Allowance) -> Result<T, Fault>,
    ) -> (Result<T, Fault>, String) {
        let _admitted = ROOMY_DECISIONS.enter();
        self.finish(self.start(Lane::Roomy), allowance, work)
    }

    fn start(&self, lane: Lane) -> Result<Instance, (Fault, String)> {
        self.compiled.start(lane, &self.setup, Allowance::full(0))
    }

    fn finish<T>(
        &self,
        started: Result<Instance, (Fault, String)>,
        allowance: Allowance,
        work: impl Fn(&mut Instance, Allowance) -> Result<T, Fault>,
    ) -> (Result<T, Fault>, String) {
        let mut instance = match started {
            Ok(instance) => instance,
            Err((fault, printed)) => return (Err(fault), printed),
        };
        let done = (work(&mut instance, allowance), instance.printed());
        if instance.is_small() {
            self.discard(instance);
        }
        done
    }

    pub fn replenish(&self) {
        let (used, ready) = {
            let mut stock = self.stock();
            (std::mem::take(&mut stock.used), stock.fresh.len())
        };
        // Dropped first, so that the new instances get the same slots, which are still warm.
        drop(used);
        for _ in ready..self.asked_in_a_run() {
            let fresh = self.start_briefly();
            self.stock().fresh.extend(fresh);
        }
    }

    fn asked_in_a_run(&self) -> usize {
        let PolicyInfo { validates, approves, filters, .. } = self.info;
        [validates, approves, filters].into_iter().map(usize::from).sum()
    }

    fn take_fresh(&self) -> Option<Instance> {
        self.stock().fresh.pop()
    }

    fn start_briefly(&self) -> Option<Instance> {
        let start = || self.compiled.start(Lane::Pooled, &self.setup, Allowance::BRIEF).ok();
        self.starts_briefly.then(start).flatten()
    }

    fn discard(&self, instance: Instance) {
        let mut stock = self.stock();
        if stock.used.len() < self.asked_in_a_run() {
            stock.used.push(instance);
        }
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each key has a line of its own, so that a JSON reader's line number names the setting.
fn settings_json(settings: &toml::Table) -> Result<String> {
    let members = settings.iter().map(|(key, value)| {
        let value = json_of(value).with_context(|| format!("the setting `{key}`"))?;
        Ok(format!("\n{}:{value}", serde_json::Value::from(key.as_str())))
    });
    Ok(format!("{{{}\n}}", members.collect::<Result<Vec<_>>>()?.join(",")))
}

/// A TOML value as JSON. Dates and times become strings.
pub fn json_of(value: &toml::Value) -> Result<serde_json::Value> {
    use toml::Value;
    Ok(match value {
        Value::Float(number) if !number.is_finite() => bail!("JSON cannot hold {number}"),
        Value::Datetime(moment) => moment.to_string().into(),
        Value::Array(items) => items.iter().map(json_of).collect::<Result<_>>()?,
        Value::Table(table) => {
            let members = table.iter().map(|(key, value)| Ok((key.as_str(), json_of(value)?)));
            members.collect::<Result<_>>()?
        }
        scalar => serde_json::to_value(scalar)?,
    })
}
