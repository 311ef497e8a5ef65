//! Takes a text through a run's filters. The engine, the case harness and `explain` all do so here.

use std::sync::Arc;

use super::fault::Fault;
use super::loaded::Policy;
use super::wasm::{Question, Subject};
use super::{Body, Content, Context, Decision, Opinion, PolicySet};
use crate::analysis::Program;
use crate::json::Json;
use crate::outcome::Finding;

/// The longest text that filters are shown. A decision's memory holds it a few times over.
pub const MAX_CONTENT_BYTES: usize = 64 << 20;

/// The filters of one run, and what each wants to see of it. Cheap to clone.
#[derive(Clone)]
pub struct Screen {
    policies: Arc<PolicySet>,
    program: Arc<Program>,
    context: Arc<Context>,
    /// One for each filter, in the order asked, with its tools sorted.
    scopes: Arc<[Opinion]>,
}

/// What became of one text.
#[derive(Clone, Debug)]
pub struct Treated {
    /// What goes on; `None` if it was refused.
    pub body: Option<Body>,
    /// Whether an enforced filter replaced it.
    pub is_replaced: bool,
    /// The answer of each filter that saw it. What they printed may quote the text.
    pub opinions: Vec<Opinion>,
}

impl Screen {
    pub(super) fn new(
        policies: &Arc<PolicySet>,
        program: &Arc<Program>,
        context: &Arc<Context>,
    ) -> Option<Self> {
        filters(policies).next()?;
        let subject = Subject::new(program, context, Question::Scope);
        let scopes = filters(policies).map(|filter| {
            let mut scope = filter.decide(&subject);
            scope.watches.sort_unstable();
            scope
        });
        let (policies, program, context) = (policies.clone(), program.clone(), context.clone());
        Some(Self { scopes: scopes.collect(), policies, program, context })
    }

    /// Each filter's answer about its scope.
    pub fn scopes(&self) -> &[Opinion] {
        &self.scopes
    }

    /// The filters that could not say what they want to see. An enforced one denies a run
    /// that has yet to start, and refuses every text of one that is under way.
    pub(super) fn faults(&self) -> impl Iterator<Item = &Opinion> {
        self.scopes.iter().filter(|scope| scope.decision == Decision::Deny)
    }

    /// Whether any filter sees this tool's answers and errors.
    pub fn sees_tool(&self, tool: &str) -> bool {
        self.scopes.iter().any(|scope| sees(scope, Some(tool)))
    }

    /// Whether any filter sees the outcome.
    pub fn sees_outcome(&self) -> bool {
        self.scopes.iter().any(|scope| sees(scope, None))
    }

    /// Whether a filter that is enforced sees the outcome.
    pub fn guards_outcome(&self) -> bool {
        self.scopes.iter().any(|scope| scope.enforced && sees(scope, None))
    }

    /// Shows the text to each filter that wants it, as the one before left it. Blocks.
    pub fn treat(&self, mut content: Content) -> Treated {
        let Self { policies, program, context, .. } = self;
        let (mut opinions, mut is_replaced) = (Vec::new(), false);
        for (filter, scope) in filters(policies).zip(&*self.scopes) {
            if !sees(scope, content.tool()) {
                continue;
            }
            let subject = Subject::new(program, context, Question::Content(content.clone()));
            let (mut opinion, replacement) = match scope.decision {
                Decision::Deny => (scope.clone(), None),
                _ => ask(filter, &subject, &content.body),
            };
            let verb = match (opinion.enforced, opinion.decision) {
                (true, Decision::Deny) => "withheld",
                (true, _) => "changed",
                (false, Decision::Deny) => "would withhold",
                (false, _) => "would change",
            };
            for finding in &mut opinion.findings {
                finding.message = format!("{verb} {}: {}", content.place(), finding.message);
            }
            let Opinion { enforced, decision, .. } = opinion;
            opinions.push(opinion);
            if enforced && decision == Decision::Deny {
                return Treated { body: None, is_replaced, opinions };
            }
            if let Some(body) = replacement.filter(|_| enforced) {
                (content.body, is_replaced) = (body, true);
            }
        }
        Treated { body: Some(content.body), is_replaced, opinions }
    }
}

impl std::fmt::Debug for Screen {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_list().entries(self.scopes()).finish()
    }
}

impl Treated {
    /// Every replacement, refusal and fault, with what monitored filters would have done.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.opinions.iter().flat_map(|opinion| &opinion.findings)
    }

    /// The finding that refused the text, if one did.
    pub fn refusal(&self) -> Option<&Finding> {
        self.findings().last().filter(|_| self.body.is_none())
    }
}

/// `tool` is `None` for the outcome.
fn sees(scope: &Opinion, tool: Option<&str>) -> bool {
    let is_listed = |tool| scope.watches.binary_search_by(|name| name.as_str().cmp(tool)).is_ok();
    match scope.decision {
        Decision::Deny => scope.enforced,
        _ => tool.map_or(scope.sees_outcome, is_listed),
    }
}

/// One filter's opinion, and its replacement in the form of the text that it saw.
fn ask(filter: &Policy, subject: &Arc<Subject>, seen: &Body) -> (Opinion, Option<Body>) {
    let failed = |fault, Opinion { printed, elapsed, .. }| {
        (Opinion::new(&filter.info, subject, Err(fault), printed, elapsed), None)
    };
    if seen.as_str().len() > MAX_CONTENT_BYTES {
        return failed(Fault::LongText(MAX_CONTENT_BYTES), Opinion::default());
    }
    let mut opinion = filter.decide(subject);
    match (opinion.replacement.take(), seen) {
        (None, _) => (opinion, None),
        (Some(text), Body::Text(_)) => (opinion, Some(Body::Text(text.into()))),
        (Some(text), Body::Json(_)) => match Json::parse(text.as_bytes()) {
            Ok(json) => (opinion, Some(Body::Json(json))),
            Err(_) => failed(Fault::NotJson, opinion),
        },
    }
}

fn filters(policies: &PolicySet) -> impl Iterator<Item = &Policy> {
    policies.loaded().filter(|policy| policy.info.filters)
}
