//! A rule as it is written, and as it is kept once it has been checked.

use cel::Env;
use codeward_sdk::{Budget, serde_json};
use serde::{Deserialize, Serialize};

use crate::check;
use crate::scope::{Expression, Variable};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    id: String,
    on: On,
    when: String,
    then: Then,
    message: String,
    help: Option<String>,
    budget: Option<WrittenLimit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenLimit {
    key: Option<String>,
    amount: Option<String>,
    limit: f64,
    window: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum On {
    Run,
    Fact,
    Call,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Then {
    Ask,
    Deny,
}

/// It borrows from the saved bytes, so restoring it copies next to nothing.
#[derive(Serialize, Deserialize)]
pub struct Rule {
    pub id: &'static str,
    pub on: On,
    pub when: Expression,
    pub then: Then,
    pub message: &'static str,
    pub help: Option<&'static str>,
    pub budget: Option<Limit>,
    /// `when` is false for any other tool.
    only_tools: Option<Vec<&'static str>>,
}

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub struct Limit {
    pub key: Expression,
    pub amount: Expression,
    pub limit: f64,
    pub window_seconds: u32,
}

impl Rule {
    pub fn declared(&self) -> codeward_sdk::Rule {
        let help = self.help.unwrap_or(match self.then {
            Then::Ask => "A person must approve this.",
            Then::Deny => "A rule of this deployment forbids this; do without it.",
        });
        codeward_sdk::Rule { id: self.id, summary: self.message, help }
    }

    pub fn concerns(&self, tool: &str) -> bool {
        self.only_tools.as_ref().is_none_or(|tools| tools.contains(&tool))
    }

    pub fn reads_origins(&self) -> bool {
        let of_budget = self.budget.iter().flat_map(|limit| [&limit.key, &limit.amount]);
        of_budget.chain([&self.when]).any(|expression| expression.reads(Variable::Origin))
    }

    pub fn failure(&self, why: &str) -> String {
        format!("the rule `{}` could not be evaluated: {why}", self.id)
    }
}

/// Checks a rule, and adds the tools that it names to `tools`.
pub fn compile(
    written: serde_json::Value,
    library: &Env,
    tools: &mut Vec<String>,
) -> Result<Rule, String> {
    let Written { id, on, when, then, message, help, budget } =
        serde_json::from_value(written).map_err(|error| error.to_string())?;
    let variables = match on {
        On::Run => Variable::OF_RUN,
        On::Fact => Variable::OF_FACT,
        On::Call => Variable::OF_CALL,
    };
    let mut compile = |key: &str, source: &str| {
        let checked = check::compile(source, variables, library, tools);
        checked.map_err(|why| format!("`{key}`, {why}"))
    };
    let (when, tree) = compile("when", &when)?;
    if !check::may_be_condition(&tree) {
        return Err("`when` must be a condition, such as `tool == \"refund\"`".into());
    }
    let budget = budget.map(|WrittenLimit { key, amount, limit, window }| {
        if on != On::Call {
            return Err(String::from("only a rule with `on = \"call\"` can have a `budget`"));
        }
        if !(0.0..=Budget::MAX).contains(&limit) {
            return Err(format!("`budget.limit` must be from 0 to {}", Budget::MAX));
        }
        Ok(Limit {
            key: compile("budget.key", key.as_deref().unwrap_or("''"))?.0,
            amount: compile("budget.amount", amount.as_deref().unwrap_or("1"))?.0,
            limit,
            window_seconds: seconds(&window).ok_or_else(|| {
                format!("`budget.window` is {window:?}; write it like 90s, 15m, 24h or 30d")
            })?,
        })
    });
    let leak = |text: &str| -> &'static str { String::from(text).leak() };
    Ok(Rule {
        id: id.leak(),
        on,
        when,
        then,
        message: message.leak(),
        help: help.as_deref().map(leak),
        budget: budget.transpose()?,
        only_tools: check::only_tools(&tree).map(|tools| tools.into_iter().map(leak).collect()),
    })
}

fn seconds(window: &str) -> Option<u32> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
    let (count, unit) =
        units.iter().find_map(|&(end, unit)| Some((window.strip_suffix(end)?, unit)))?;
    count.parse::<u32>().ok()?.checked_mul(unit).filter(|&seconds| seconds > 0)
}
