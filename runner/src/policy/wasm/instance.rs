//! One instance of a policy, good for one question.

use std::sync::Arc;

use wasmtime::Store;
use wasmtime::component::Resource;

use super::bindings::exports::codeward::policy::{approver, filter, setup, validator};
use super::linked::Linked;
use super::state::{Declared, Setup, State};
use super::{Lane, Question, Subject, types};
use crate::policy::fault::{ANSWER_BYTES, Fault, MEMORY_BYTES};
use crate::policy::{Decision, Spending};

/// Beyond `ANSWER_BYTES`, a filter can hand back this many times the text that it was shown.
const GROWTH: usize = 2;

/// How much work and memory one call into a policy may take.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    fuel: u64,
    memory_bytes: usize,
}

impl Allowance {
    /// Under a millisecond.
    pub const BRIEF: Self = Self { fuel: 1_500_000, memory_bytes: 2 << 20 };

    /// The limit past which a policy is at fault. It grows with the input, so that a policy whose
    /// cost is linear, even one in Python, never meets it.
    pub fn full(input_bytes: usize) -> Self {
        let fuel = 1_000_000_000 + 20_000 * input_bytes.min(1 << 20) as u64;
        Self { fuel, memory_bytes: MEMORY_BYTES }
    }
}

/// What a policy said, as yet unchecked.
#[derive(Default)]
pub struct Answer {
    pub decision: Decision,
    pub findings: Vec<types::Finding>,
    pub watches: Vec<String>,
    pub covers: Vec<String>,
    pub spending: Spending,
    pub sees_outcome: bool,
    pub replacement: Option<String>,
}

pub struct Instance {
    store: Store<State>,
    lane: Lane,
    exports: Exports,
}

struct Exports {
    setup: setup::Guest,
    validator: Option<validator::Guest>,
    approver: Option<approver::Guest>,
    filter: Option<filter::Guest>,
}

impl Instance {
    /// Instantiates and configures. A failure comes with what the policy printed.
    pub(super) fn start(
        linked: &Linked,
        setup: &Arc<Setup>,
        allowance: Allowance,
    ) -> Result<Self, (Fault, String)> {
        let mut store = Store::new(linked.pre.engine(), State::new(setup.clone()));
        store.limiter(|state| state);
        store.set_hostcall_fuel(ANSWER_BYTES);
        let mut start = || {
            grant(&mut store, linked.lane, allowance)?;
            let exports = instantiate(linked, &mut store).map_err(|error| match error.into() {
                Fault::BadAnswer(cause) => Fault::Unavailable(cause),
                fault => fault,
            })?;
            exports.setup.call_configure(&mut store, &setup.settings)?.map_err(Fault::Settings)?;
            Ok(exports)
        };
        match start() {
            Ok(exports) => Ok(Self { store, lane: linked.lane, exports }),
            Err(fault) => Err((fault, printed(&store))),
        }
    }

    pub fn describe(
        &mut self,
        allowance: Allowance,
    ) -> Result<(types::Description, Declared), Fault> {
        grant(&mut self.store, self.lane, allowance)?;
        let description = self.exports.setup.call_describe(&mut self.store)?;
        Ok((description, std::mem::take(&mut self.store.data_mut().declared)))
    }

    pub fn ask(&mut self, subject: &Arc<Subject>, allowance: Allowance) -> Result<Answer, Fault> {
        grant(&mut self.store, self.lane, allowance)?;
        self.store.data_mut().subject = Some(subject.clone());
        let answer = self.call(&subject.question);
        let state = self.store.data_mut();
        state.subject = None;
        Ok(Answer { spending: std::mem::take(&mut state.spending), ..answer? })
    }

    /// Whether it can be dropped within the time of a [brief](Allowance::BRIEF) call.
    pub fn is_small(&self) -> bool {
        self.lane == Lane::Pooled && self.store.data().memory_bytes <= Allowance::BRIEF.memory_bytes
    }

    pub fn printed(&self) -> String {
        printed(&self.store)
    }

    fn call(&mut self, question: &Question) -> Result<Answer, Fault> {
        let store = &mut self.store;
        // An instance sees one program and at most one other thing, so their handles carry nothing.
        let program = Resource::new_borrow(0);
        Ok(match (question, &self.exports) {
            (Question::Code, Exports { validator: Some(validator), .. }) => {
                let findings = validator.call_validate(store, program)?;
                let decision = if findings.is_empty() { Decision::Allow } else { Decision::Deny };
                Answer { decision, findings, ..Answer::default() }
            }
            (Question::Run, Exports { approver: Some(approver), .. }) => {
                let run = approver.call_approve_run(store, program)?;
                Answer { watches: run.watches, covers: run.covers, ..run.decision.into() }
            }
            (Question::Call(..), Exports { approver: Some(approver), .. }) => {
                approver.call_approve_call(store, program, Resource::new_borrow(0))?.into()
            }
            (Question::Scope, Exports { filter: Some(filter), .. }) => {
                let scope = filter.call_scope(store, program)?;
                Answer { watches: scope.tools, sees_outcome: scope.outcome, ..Answer::default() }
            }
            (Question::Content(content), Exports { filter: Some(filter), .. }) => {
                store.set_hostcall_fuel(ANSWER_BYTES + GROWTH * content.body.as_str().len());
                filter.call_treat(store, program, Resource::new_borrow(0))?.into()
            }
            _ => return Err(Fault::BadAnswer("it does not export that interface".into())),
        })
    }
}

fn instantiate(linked: &Linked, store: &mut Store<State>) -> wasmtime::Result<Exports> {
    let instance = linked.pre.instantiate(&mut *store)?;
    let (validator, approver) = (linked.validator.as_ref(), linked.approver.as_ref());
    Ok(Exports {
        setup: linked.setup.load(&mut *store, &instance)?,
        validator: validator.map(|found| found.load(&mut *store, &instance)).transpose()?,
        approver: approver.map(|found| found.load(&mut *store, &instance)).transpose()?,
        filter: linked.filter.as_ref().map(|it| it.load(&mut *store, &instance)).transpose()?,
    })
}

fn grant(store: &mut Store<State>, lane: Lane, allowance: Allowance) -> Result<(), Fault> {
    let state = store.data_mut();
    state.credit = allowance.fuel;
    state.memory_limit = allowance.memory_bytes.min(lane.memory_bytes());
    Ok(store.set_fuel(allowance.fuel)?)
}

fn printed(store: &Store<State>) -> String {
    String::from_utf8_lossy(&store.data().printed).into_owned()
}

impl From<types::Decision> for Answer {
    fn from(decision: types::Decision) -> Self {
        let (decision, findings) = match decision {
            types::Decision::Allow => (Decision::Allow, Vec::new()),
            types::Decision::Ask(finding) => (Decision::Ask, vec![finding]),
            types::Decision::Deny(finding) => (Decision::Deny, vec![finding]),
        };
        Self { decision, findings, ..Self::default() }
    }
}

impl From<types::Treatment> for Answer {
    fn from(treatment: types::Treatment) -> Self {
        match treatment {
            types::Treatment::Keep => Self::default(),
            types::Treatment::Replace(types::Replacement { text, finding }) => {
                Self { findings: vec![finding], replacement: Some(text), ..Self::default() }
            }
            types::Treatment::Refuse(finding) => types::Decision::Deny(finding).into(),
        }
    }
}
