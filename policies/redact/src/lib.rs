//! Hides card numbers, credentials and a team's patterns in tools' answers and in outcomes.

mod cards;
mod credentials;
mod edit;
mod escapes;
mod pattern;
mod patterns;
mod search;

use codeward_sdk::*;

use edit::Kind;
use pattern::Pattern;
use patterns::Patterns;
use search::{MAX_DEPTH, Search, TooDeep};

/// The runner keeps 4 MiB for a policy, and copies it for each text.
const MAX_TABLE_BYTES: usize = 3 << 20;

const HELP: &str = "Go on without what `[redacted]` stands for.";
const CARD: Rule = Rule { id: "card", summary: "Card numbers are hidden", help: HELP };
const CREDENTIAL: Rule = Rule { id: "credential", summary: "Credentials are hidden", help: HELP };
const PATTERN: Rule =
    Rule { id: "pattern", summary: "Matches of the team's patterns are hidden", help: HELP };
const TOO_DEEP: Rule = Rule {
    id: "too-deep",
    summary: "A text that is escaped too many times over to be searched is refused",
    help: "Use text with fewer backslashes in a row.",
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Redact {
    #[serde(default)]
    kinds: Vec<Kind>,
    #[serde(default)]
    patterns: Vec<String>,
    tools: Option<Vec<String>>,
    outcome: Option<bool>,
    #[serde(skip)]
    compiled: Patterns,
}

impl Policy for Redact {
    const RULES: &[Rule] = &[CARD, CREDENTIAL, PATTERN, TOO_DEEP];

    fn prepare(&mut self) -> Result<(), String> {
        if self.kinds.is_empty() && self.patterns.is_empty() {
            return Err("it would hide nothing: give `kinds` or `patterns`".into());
        }
        if self.kinds.contains(&Kind::Credential) {
            for (source, kept) in credentials::FORMS {
                self.compiled.add(Pattern::compile(source, Kind::Credential, *kept)?);
            }
        }
        for (source, number) in self.patterns.iter().zip(1..) {
            // By its number, since a pattern may spell out the very secret.
            let located = |why| format!("`patterns`, number {number}: {why}");
            self.compiled.add(Pattern::compile(source, Kind::Pattern, [0, 0]).map_err(located)?);
            if self.compiled.bytes() > MAX_TABLE_BYTES {
                let most = MAX_TABLE_BYTES >> 20;
                return Err(located(format!("the patterns up to here take more than {most} MiB")));
            }
        }
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        postcard::to_allocvec(&(&self.kinds, &self.tools, self.outcome, &self.compiled)).ok()
    }

    fn restore(saved: &'static [u8]) -> Option<Self> {
        let (kinds, tools, outcome, compiled) = postcard::from_bytes(saved).ok()?;
        Some(Self { kinds, patterns: Vec::new(), tools, outcome, compiled })
    }

    fn mentioned_tools(&self) -> Vec<String> {
        self.tools.clone().unwrap_or_default()
    }

    fn instructions(&self) -> String {
        "Sensitive text in tools' answers or in the output is replaced with `[redacted]`.".into()
    }
}

impl Filter for Redact {
    fn sees_tool(&self, _: &Program, tool: &Tool) -> bool {
        let names_it = |pattern: &String| matches_pattern(pattern, &tool.name);
        self.tools.as_ref().is_none_or(|tools| tools.iter().any(names_it))
    }

    fn sees_outcome(&self, _: &Program) -> bool {
        self.outcome.unwrap_or(true)
    }

    fn treat(&self, _: &Program, content: &Content) -> Treatment {
        let text = content.text();
        let mut search = Search::new(self.kinds.contains(&Kind::Card), &self.compiled);
        let edits = if content.is_json() { search.json(text, 0) } else { search.text(text, 0) };
        let edits = match edits {
            Ok(edits) => edits,
            Err(TooDeep) => {
                return TOO_DEEP.refuse(format!("it is escaped more than {MAX_DEPTH} times over"));
            }
        };
        let kinds = [
            (Kind::Card, CARD, "a card number"),
            (Kind::Credential, CREDENTIAL, "a credential"),
            (Kind::Pattern, PATTERN, "text that matches a pattern"),
        ];
        let is_found = |(kind, ..): &(Kind, _, _)| edits.iter().any(|edit| edit.kind == *kind);
        let found: Vec<_> = kinds.into_iter().filter(is_found).collect();
        let Some((_, rule, _)) = found.first() else { return Treatment::Keep };
        let names: Vec<_> = found.iter().map(|(.., name)| *name).collect();
        rule.replace(edit::apply(text, &edits), format!("it held {}", names.join(" and ")))
    }
}

export!(Redact: Filter);
