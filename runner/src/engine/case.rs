//! From a request to what the policies make of it. All of this blocks.

use std::sync::Arc;

use super::foresight::mistakes;
use super::request::{Request, RunError};
use super::rulebook::Rulebook;
use crate::analysis::{History, analyse};
use crate::outcome::{CodeError, Status, Verdict};
use crate::policy::{Context, Decision, Judge, Ruling, Screen};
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
        if request.label_bytes() > MAX_LABEL_BYTES {
            return Err(RunError::Invalid(format!("the labels are over {MAX_LABEL_BYTES} bytes")));
        }
        let toolbox = rulebook.toolbox(request)?;
        let context = rulebook.context(request, toolbox.specs.clone());
        let functions: Vec<_> = toolbox.functions.iter().map(String::as_str).collect();
        let judge = analyse(&request.code, &functions, history).map(|program| Judge {
            policies: rulebook.policies.clone(),
            program: program.into(),
            context: context.clone(),
        });
        Ok(Self { toolbox, context, judge, is_first: history.is_none() })
    }

    /// The verdict, and the ruling if the code got as far as the approvers.
    pub fn decide(self) -> (Verdict, Option<Ruled>) {
        let judge = match self.judge {
            Ok(judge) => judge,
            Err(error) => {
                let (findings, error) = (Vec::new(), Some(error));
                return (Verdict { status: Status::Error, findings, error }, None);
            }
        };
        let mut judgement = judge.run();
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
