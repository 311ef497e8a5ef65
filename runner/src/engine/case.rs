//! From a request to what the policies make of it. All of this blocks, unless it is done briefly.

use std::sync::Arc;

use super::foresight::{self, mistakes};
use super::request::{Request, RunError};
use super::rulebook::Rulebook;
use crate::analysis::{History, Program, analyse, analyse_briefly};
use crate::offload::SMALL_BYTES;
use crate::outcome::{CodeError, Status, Verdict};
use crate::policy::{Context, Decision, Judge, Judgement, Ruling, Screen};
use crate::tools::{ToolSpec, Toolbox};

const MAX_LABEL_BYTES: usize = 16 << 10;

/// A request, with all that the policies will be shown.
pub struct Case {
    pub toolbox: Arc<Toolbox>,
    pub context: Arc<Context>,
    /// The error says why the code could not be analysed.
    pub judge: Result<Judge, CodeError>,
    /// Whether no earlier code has run in its interpreter.
    is_first: bool,
}

/// A run that the approvers have ruled on.
pub struct Ruled {
    pub toolbox: Arc<Toolbox>,
    pub judge: Judge,
    pub ruling: Ruling,
    /// Absent if no policy is a filter.
    pub screen: Option<Screen>,
}

impl Ruled {
    /// Whether any of its calls could need a person, under these policies.
    pub fn may_ask_about_calls(&self) -> bool {
        let is_marked = |tool: &ToolSpec| tool.requires_approval || self.ruling.watches(&tool.name);
        self.toolbox.specs.iter().any(is_marked)
    }

    /// The same run, now under way, as other policies rule on it.
    pub fn under(&self, rulebook: &Rulebook) -> Self {
        let mut judge = Judge { policies: rulebook.policies.clone(), ..self.judge.clone() };
        Arc::make_mut(&mut judge.context).needs_reviewer = rulebook.config.needs_reviewer;
        let (ruling, screen) = (judge.run_under_way(&self.ruling), judge.screen());
        Self { toolbox: self.toolbox.clone(), ruling, screen, judge }
    }
}

impl Case {
    pub fn prepare(
        rulebook: &Rulebook,
        request: &Request,
        history: Option<&History>,
    ) -> Result<Self, RunError> {
        let toolbox = Self::toolbox(rulebook, request)?;
        let program = analyse(&request.code, &functions(&toolbox), history);
        Ok(Self::new(rulebook, request, toolbox, program, history.is_none()))
    }

    /// As [`Self::prepare`], if that succeeds and takes a fraction of a millisecond.
    pub fn prepare_briefly(
        rulebook: &Rulebook,
        request: &Request,
        history: Option<&History>,
    ) -> Option<Self> {
        rulebook.kept_toolbox(request).filter(|it| Request::bytes_of(&it.specs) <= SMALL_BYTES)?;
        let toolbox = Self::toolbox(rulebook, request).ok()?;
        let program = analyse_briefly(&request.code, &functions(&toolbox), history)?;
        Some(Self::new(rulebook, request, toolbox, Ok(program), history.is_none()))
    }

    fn toolbox(rulebook: &Rulebook, request: &Request) -> Result<Arc<Toolbox>, RunError> {
        if request.label_bytes() > MAX_LABEL_BYTES {
            return Err(RunError::Invalid(format!("the labels are over {MAX_LABEL_BYTES} bytes")));
        }
        rulebook.toolbox(request)
    }

    fn new(
        rulebook: &Rulebook,
        request: &Request,
        toolbox: Arc<Toolbox>,
        program: Result<Program, CodeError>,
        is_first: bool,
    ) -> Self {
        let context = rulebook.context(request, toolbox.specs.clone());
        let judge = program.map(|program| Judge {
            policies: rulebook.policies.clone(),
            program: program.into(),
            context: context.clone(),
        });
        Self { toolbox, context, judge, is_first }
    }

    /// The policies' judgement, if it and the rest of [`Self::decide_with`] take little time.
    pub fn judge_briefly(&self) -> Option<Judgement> {
        let judge = self.judge.as_ref().ok()?;
        foresight::is_quick(&judge.program, &self.toolbox).then(|| judge.run_briefly()).flatten()
    }

    /// The verdict, and the ruling if the code got as far as the approvers.
    pub fn decide(self) -> (Verdict, Option<Ruled>) {
        self.decide_with(None)
    }

    /// As [`Self::decide`], where the policies may have judged already.
    pub fn decide_with(self, judgement: Option<Judgement>) -> (Verdict, Option<Ruled>) {
        let judge = match self.judge {
            Ok(judge) => judge,
            Err(error) => {
                let (findings, error) = (Vec::new(), Some(error));
                return (Verdict { status: Status::Error, findings, error }, None);
            }
        };
        let mut judgement = judgement.unwrap_or_else(|| judge.run());
        let screen = judgement.screen.take();
        let is_denied = judgement.decision() == Decision::Deny;
        // After the policies, so that a mistake hides no denial, and before anybody is asked.
        if !is_denied && let Some(error) = mistakes(&judge.program, &self.toolbox, self.is_first) {
            let (findings, error) = (judgement.findings, Some(error));
            return (Verdict { status: Status::Error, findings, error }, None);
        }
        let status = if is_denied { Status::Denied } else { Status::Ok };
        let ruled =
            judgement.ruling.map(|ruling| Ruled { toolbox: self.toolbox, judge, ruling, screen });
        (Verdict { status, findings: judgement.findings, error: None }, ruled)
    }
}

fn functions(toolbox: &Toolbox) -> Vec<&str> {
    toolbox.functions.iter().map(String::as_str).collect()
}
