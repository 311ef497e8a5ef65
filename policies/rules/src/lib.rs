//! Applies rules that are written in the configuration, with conditions in CEL.

mod check;
mod library;
mod packed;
mod rule;
mod scope;
mod values;

use std::collections::BTreeMap;

use codeward_sdk::*;

use rule::{Limit, On, Then};
use scope::Scope;

/// Well within what the runner takes.
const MAX_INSTRUCTION_BYTES: usize = 8 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rules {
    /// Read one by one, so that an error can name its rule.
    #[serde(default, rename = "rule")]
    written: Vec<serde_json::Value>,
    #[serde(skip)]
    rules: Vec<rule::Rule>,
    #[serde(skip)]
    mentioned_tools: Vec<String>,
}

impl Policy for Rules {
    const RULES: &[Rule] = &[];

    fn prepare(&mut self) -> Result<(), String> {
        let library = library::new();
        for (written, number) in std::mem::take(&mut self.written).into_iter().zip(1..) {
            let name = written["id"].as_str().map_or(format!("{number}"), |id| format!("`{id}`"));
            let rule = rule::compile(written, &library, &mut self.mentioned_tools);
            self.rules.push(rule.map_err(|why| format!("rule {name}: {why}"))?);
        }
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        postcard::to_allocvec(&self.rules).ok()
    }

    fn restore(saved: &'static [u8]) -> Option<Self> {
        let rules = postcard::from_bytes(saved).ok()?;
        Some(Self { written: Vec::new(), rules, mentioned_tools: Vec::new() })
    }

    fn rules(&self) -> Vec<Rule> {
        self.rules.iter().map(rule::Rule::declared).collect()
    }

    fn needs_origins(&self) -> bool {
        self.rules.iter().any(rule::Rule::reads_origins)
    }

    fn mentioned_tools(&self) -> Vec<String> {
        self.mentioned_tools.clone()
    }

    fn instructions(&self) -> String {
        let mut room = MAX_INSTRUCTION_BYTES;
        let fits = |help: &&str| room.checked_sub(help.len() + 1).map(|left| room = left).is_some();
        let helps = self.rules.iter().filter_map(|rule| rule.help).take_while(fits);
        helps.collect::<Vec<_>>().join(" ")
    }
}

impl Validator for Rules {
    fn validate(&self, program: &Program, report: &mut Report) {
        self.search_facts(program, Then::Deny, |rule, span, holds| {
            let message = holds.map_or_else(|why| rule.failure(&why), |()| rule.message.into());
            report.add(rule.declared().at(span, message));
            !report.is_full()
        });
    }
}

impl Approver for Rules {
    fn approve_run(&self, program: &Program) -> Decision {
        let mut of_facts = BTreeMap::new();
        self.search_facts(program, Then::Ask, |rule, _, holds| {
            let goes_on = holds.is_ok();
            of_facts.insert(rule.id, holds.map(|()| true));
            goes_on
        });
        let mut scope = Scope::new(program, None);
        strictest(self.on(On::Run).chain(self.on(On::Fact)), |rule| match rule.on {
            On::Fact => of_facts.remove(rule.id).unwrap_or(Ok(false)),
            _ => scope.holds(&rule.when),
        })
    }

    fn approve_call(&self, program: &Program, call: &Call) -> Decision {
        let mut scope = Scope::new(program, Some(call));
        let rules = |budgeted| {
            let all = self.on(On::Call).filter(|rule| rule.concerns(call.tool));
            all.filter(move |rule| rule.budget.is_some() == budgeted)
        };
        // Budgets come last, so that a call which is denied anyway does not wait for the store.
        strictest(rules(false).chain(rules(true)), |rule| {
            match (scope.holds(&rule.when)?, &rule.budget) {
                (true, Some(limit)) => overspends(rule, limit, &mut scope, call),
                (holds, _) => Ok(holds),
            }
        })
    }

    fn watches(&self, tool: &Tool) -> bool {
        self.on(On::Call).any(|rule| rule.concerns(&tool.name))
    }
}

impl Rules {
    fn on(&self, on: On) -> impl Iterator<Item = &rule::Rule> {
        self.rules.iter().filter(move |rule| rule.on == on)
    }

    fn search_facts(
        &self,
        program: &Program,
        then: Then,
        mut found: impl FnMut(&rule::Rule, Span, Result<(), String>) -> bool,
    ) {
        let rules: Vec<_> = self.on(On::Fact).filter(|rule| rule.then == then).collect();
        let conditions: Vec<_> = rules.iter().map(|rule| &rule.when).collect();
        let found = |index: usize, span, holds| found(rules[index], span, holds);
        Scope::new(program, None).search_facts(&conditions, found);
    }
}

/// The first denial, or else one question that gives every reason. A rule that fails denies.
fn strictest<'a>(
    rules: impl Iterator<Item = &'a rule::Rule>,
    mut fires: impl FnMut(&rule::Rule) -> Result<bool, String>,
) -> Decision {
    let mut asking = Vec::new();
    for rule in rules {
        match (fires(rule), rule.then) {
            (Err(why), _) => return rule.declared().deny(rule.failure(&why)),
            (Ok(true), Then::Deny) => return rule.declared().deny(rule.message),
            (Ok(true), Then::Ask) => asking.push(rule),
            (Ok(false), _) => {}
        }
    }
    let reasons: Vec<_> = asking.iter().map(|rule| rule.message).collect();
    asking.first().map_or(Decision::Allow, |rule| rule.declared().ask(reasons.join("; ")))
}

/// Charges the call, and says whether that passes the limit.
fn overspends(
    rule: &rule::Rule,
    limit: &Limit,
    scope: &mut Scope,
    call: &Call,
) -> Result<bool, String> {
    let (key, amount) = (scope.key(&limit.key)?, scope.amount(&limit.amount)?);
    let (name, window_seconds) = (rule.id, limit.window_seconds);
    let budget = Budget { name, key: &key, limit: limit.limit, window_seconds };
    let charged = match call.spend(&budget, amount) {
        // If a person lets it through, it counts too.
        Err(Overspent::PastLimit { .. }) => call.charge(&budget, amount).map(|()| true),
        spent => spent.map(|()| false),
    };
    charged.map_err(|_| "the amount is negative, or too large".into())
}

export!(Rules: Validator + Approver);
