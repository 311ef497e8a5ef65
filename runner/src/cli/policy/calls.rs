//! The tool calls and output that `explain` decides after the run.

use std::fmt::{self, Display};

use codeward::outcome::Finding;
use codeward::policy::{Amount, Body, Call, Content, ContentKind, Decision, Origins, Treated};
use codeward::workbench::Rehearsal;
use codeward::{Json, Status};
use serde::Serialize;

/// A call from the command line, and what its tool would answer.
#[derive(Clone)]
pub struct Given {
    pub call: Call,
    answer: Option<Json>,
}

/// Reads `NAME`, `NAME=ARGUMENTS` or `NAME=ARGUMENTS ANSWER`.
pub fn given(text: &str) -> Result<Given, String> {
    let (name, rest) = text.split_once('=').unwrap_or((text, "{}"));
    let values = serde_json::Deserializer::from_str(rest).into_iter::<Json>();
    let values =
        values.collect::<Result<Vec<_>, _>>().map_err(|error| format!("not JSON: {error}"))?;
    match &values[..] {
        [arguments, answer @ ..] if answer.len() < 2 && arguments.as_str().starts_with('{') => {
            let arguments = arguments.clone().unambiguous().map_err(|error| error.to_string())?;
            Ok(Given {
                call: Call { name: name.into(), arguments },
                answer: answer.first().cloned(),
            })
        }
        _ => Err("after NAME= comes a JSON object of arguments, and then perhaps an answer".into()),
    }
}

#[derive(Serialize)]
pub struct Explained {
    tool: String,
    arguments: Json,
    origins: Origins,
    verdict: Decision,
    reason: String,
    findings: Vec<Finding>,
    totals: Vec<Amount>,
    charges: Vec<Amount>,
    printed: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<Filtered>,
}

/// What the filters made of a text.
#[derive(Serialize)]
pub struct Filtered {
    /// `None` if it was refused.
    text: Option<String>,
    findings: Vec<Finding>,
    printed: String,
}

impl From<Treated> for Filtered {
    fn from(treated: Treated) -> Self {
        Self {
            text: treated.body.as_ref().map(|body| body.as_str().into()),
            findings: treated.findings().cloned().collect(),
            printed: treated.opinions.iter().map(|opinion| &*opinion.printed).collect(),
        }
    }
}

pub fn explain_stdout(rehearsal: &Rehearsal, text: &str) -> Filtered {
    let (kind, body) = (ContentKind::Stdout, Body::Text(text.into()));
    rehearsal.treat(Content { kind, name: None, arguments: None, body }).into()
}

/// Decides the next call. One that asks counts as approved.
pub fn explain(rehearsal: &mut Rehearsal, Given { call, answer }: Given) -> Explained {
    let origins = rehearsal.origins(&call);
    let ruling = rehearsal.decide(&call, origins.clone());
    let status = if ruling.decision == Decision::Deny { Status::Denied } else { Status::Ok };
    let answer = rehearsal.end(call.clone(), &ruling, status, answer).map(Filtered::from);
    Explained {
        tool: call.name,
        arguments: call.arguments,
        origins,
        verdict: ruling.decision,
        reason: ruling.reason,
        findings: [ruling.findings, ruling.questions].concat(),
        totals: ruling.spending.read,
        charges: ruling.spending.charges,
        printed: ruling.printed,
        answer,
    }
}

impl Display for Explained {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "   {}({})  {}", self.tool, self.arguments.as_str(), self.verdict.as_str())?;
        for (argument, origins) in &self.origins {
            writeln!(out, "     origin of {argument}: {}", origins.join(", "))?;
        }
        for Amount { account, millionths } in &self.totals {
            let charge = self.charges.iter().find(|charge| charge.account == *account);
            let [spent, charge] =
                [*millionths, charge.map_or(0, |it| it.millionths)].map(|it| it as f64 / 1e6);
            let (budget, key) = (&account.budget, &account.key);
            writeln!(out, "     budget {budget} of {key:?}: {spent} spent, {charge} charged")?;
        }
        if self.findings.is_empty() && !self.reason.is_empty() {
            writeln!(out, "     {}", self.reason)?;
        }
        show(out, &self.findings, &self.printed)?;
        self.answer.iter().try_for_each(|answer| write!(out, "     the code gets: {answer}"))
    }
}

impl Display for Filtered {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}", self.text.as_deref().unwrap_or("nothing"))?;
        show(out, &self.findings, &self.printed)
    }
}

fn show(out: &mut fmt::Formatter, findings: &[Finding], printed: &str) -> fmt::Result {
    for Finding { policy, rule, message, .. } in findings {
        writeln!(out, "     {policy}/{rule}: {message}")?;
    }
    printed.lines().try_for_each(|line| writeln!(out, "     printed: {line}"))
}
