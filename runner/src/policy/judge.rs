//! The order in which policies are asked, and how their answers combine. The engine, the case
//! harness, replay and `explain` all decide here, so they cannot disagree.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::loaded::Policy;
use super::wasm::{Question, Subject};
use super::{Call, Circumstances, Context, Decision, Opinion, PolicySet, Ruling, Screen};
use crate::analysis::Program;
use crate::outcome::Finding;

/// A brief judgement asks no further policy after this long.
const BRIEF: Duration = Duration::from_millis(1);

/// Gets one policy's opinion, or gives up.
type Asker<'a> = &'a dyn Fn(&Policy, &Arc<Subject>) -> Option<Opinion>;
const IN_FULL: Asker = &|policy, subject| Some(policy.decide(subject));
const ALWAYS: &str = "a policy that is asked in full has an opinion";

/// Puts questions about one run to a set of policies. It starts no tool, and each question blocks
/// until it is answered.
#[derive(Clone)]
pub struct Judge {
    /// The policies to ask.
    pub policies: Arc<PolicySet>,
    /// The code.
    pub program: Arc<Program>,
    /// What the run is given, and who asked for it.
    pub context: Arc<Context>,
}

/// What the policies make of a run.
#[derive(Clone, Debug)]
pub struct Judgement {
    /// The validators' findings in source order, and then the approvers'.
    pub findings: Vec<Finding>,
    /// Absent if a validator denied the code, since approvers see only what validators accept.
    pub ruling: Option<Ruling>,
    /// Each validator's own answer.
    pub validators: Vec<Opinion>,
    /// Each approver's own answer.
    pub approvers: Vec<Opinion>,
    /// What the filters want to see, if there are any and the code got as far as the approvers.
    pub screen: Option<Screen>,
}

impl Judge {
    /// Whether the run may start.
    pub fn run(&self) -> Judgement {
        self.run_by(IN_FULL).expect(ALWAYS)
    }

    /// What [`Self::run`] would say, if the policies say it within a millisecond or two.
    pub(crate) fn run_briefly(&self) -> Option<Judgement> {
        self.policies.may_be_brief().then_some(())?;
        let start = Instant::now();
        self.run_by(&|policy, subject| {
            (start.elapsed() < BRIEF).then(|| policy.decide_briefly(subject)).flatten()
        })
    }

    fn run_by(&self, asker: Asker) -> Option<Judgement> {
        let validators = self.ask(asker, Question::Code, |policy| policy.info.validates)?;
        let found = validators.iter().flat_map(|opinion| &opinion.findings);
        let mut findings: Vec<_> = found.cloned().collect();
        findings.sort_by_key(|finding| finding.span.start);
        if findings.iter().any(|finding| finding.enforced) {
            return Some(Judgement {
                findings,
                ruling: None,
                validators,
                approvers: Vec::new(),
                screen: None,
            });
        }
        let approvers = self.ask(asker, Question::Run, |policy| policy.info.approves)?;
        let screen = self.screen();
        // A filter that cannot say what it wants to see denies the run.
        let faults = screen.iter().flat_map(Screen::faults);
        let ruling = Ruling::combine(approvers.iter().chain(faults).cloned().collect());
        let ruling = self.addressed(ruling);
        findings.extend(ruling.findings.iter().cloned());
        Some(Judgement { findings, ruling: Some(ruling), validators, approvers, screen })
    }

    /// The ruling for the further calls of a run that started under other policies, with the ruling
    /// `started`. If these would deny the run, or ask what nobody was asked, they do so for each call.
    pub fn run_under_way(&self, started: &Ruling) -> Ruling {
        let Judgement { ruling, validators, .. } = self.run();
        ruling.unwrap_or_else(|| Ruling::combine(validators)).succeeding(started)
    }

    /// Asks each filter what it wants to see. `None` if there is no filter.
    pub fn screen(&self) -> Option<Screen> {
        Screen::new(&self.policies, &self.program, &self.context)
    }

    /// Whether one call may be made. `run` is the ruling under which the run started.
    pub fn call(&self, run: &Ruling, call: &Call, known: Circumstances) -> Ruling {
        let mut ruling = Ruling::default();
        if run.decision != Decision::Deny && run.watches(&call.name) {
            let question = Question::Call(call.clone(), known);
            let watches = |policy: &Policy| run.is_watched(&call.name, &policy.info.name);
            ruling = Ruling::combine(self.ask(IN_FULL, question, watches).expect(ALWAYS));
        }
        if let Some(outstanding) = &run.outstanding {
            ruling.inherit(outstanding);
        }
        // A tool's `requires_approval` is its owner's word, so no choice of policies can lift it.
        let required = || self.context.tool(&call.name).is_some_and(|tool| tool.requires_approval);
        if ruling.decision == Decision::Allow && required() && !run.covers(&call.name) {
            ruling.decision = Decision::Ask;
            ruling.reason = format!("the tool `{}` requires approval", call.name);
        }
        self.addressed(ruling)
    }

    /// A profile may leave every question to a reviewer, whichever policy or tool asks it.
    fn addressed(&self, mut ruling: Ruling) -> Ruling {
        ruling.needs_reviewer |= self.context.needs_reviewer;
        ruling.needs_reviewer &= ruling.decision == Decision::Ask;
        ruling
    }

    fn ask(
        &self,
        asker: Asker,
        question: Question,
        is_asked: impl Fn(&Policy) -> bool,
    ) -> Option<Vec<Opinion>> {
        let subject = Subject::new(&self.program, &self.context, question);
        let asked = self.policies.loaded().filter(|policy| is_asked(policy));
        asked.map(|policy| asker(policy, &subject)).collect()
    }
}

impl Judgement {
    /// The strictest enforced decision.
    pub fn decision(&self) -> Decision {
        self.ruling.as_ref().map_or(Decision::Deny, |ruling| ruling.decision)
    }

    /// The findings that made the decision what it is.
    pub fn causes(&self) -> Vec<&Finding> {
        match &self.ruling {
            Some(ruling) => ruling.causes().collect(),
            None => self.findings.iter().filter(|finding| finding.enforced).collect(),
        }
    }
}
