//! Finding a few tools among many: an index for the prompt, and a search by words.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::naming::nearest;
use super::spec::ToolSpec;
use super::typing::signatures;

/// What the model and the code call the search.
pub const FIND_TOOLS: &str = "find_tools";

const SHOWN: usize = 5;
const MENTIONED: usize = 15;
/// A match that scores less than this share of the best one is only mentioned.
const SHOWN_SHARE: f64 = 0.4;
const QUERY_WORDS: usize = 64;
const SUMMARY_CHARS: usize = 70;
/// What a word counts for in a tool's name, its description and its parameters.
const WEIGHTS: [f64; 3] = [3.0, 1.0, 0.5];

/// The arguments of the search.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    #[serde(default)]
    pub query: String,
}

impl Query {
    pub const MISUSED: &str = "find_tools takes one argument, `query`, which is text";
}

/// For each word, the tools that have it and what it counts for in each.
pub struct Catalogue(FxHashMap<String, Vec<(usize, f64)>>);

impl Catalogue {
    pub fn new(tools: &[ToolSpec]) -> Self {
        let mut by_word: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (place, tool) in tools.iter().enumerate() {
            let schema = tool.input_schema.as_ref().and_then(|schema| schema.to().ok());
            let schema: Value = schema.unwrap_or_default();
            let parameters = schema["properties"].as_object().into_iter().flatten();
            let parameters = parameters
                .flat_map(|(name, schema)| [name, schema["description"].as_str().unwrap_or("")]);
            let parameters = parameters.collect::<Vec<_>>().join(" ");
            let texts = [&tool.name, tool.description.as_deref().unwrap_or(""), &parameters];
            let mut counts = FxHashMap::default();
            for (text, weight) in texts.into_iter().zip(WEIGHTS) {
                let words = words(text);
                // A word says more about a short text than about a long one.
                let weight = weight * (1.0 + 1.0 / words.len() as f64);
                words.into_iter().for_each(|word| *counts.entry(word).or_insert(0.0) += weight);
            }
            for (word, count) in counts {
                by_word.entry(word).or_default().push((place, count / (count + 2.0)));
            }
        }
        Self(by_word)
    }

    /// The stubs of the best matches: as many as fit in `room` bytes, and at least one.
    pub fn find(&self, tools: &[ToolSpec], query: &str, room: usize) -> String {
        if query.trim().is_empty() {
            return index(tools, room);
        }
        let names: Vec<_> = query.split([' ', ',', '\n']).take(QUERY_WORDS).collect();
        let is_named = |tool: &ToolSpec| tool.name == query || names.contains(&&*tool.name);
        let ranked = self.rank(tools.len(), query);
        let least = ranked.first().map_or(0.0, |(_, best)| best * SHOWN_SHARE);
        let close = ranked.iter().take(SHOWN).filter(|(_, score)| *score >= least);

        let mut shown: Vec<_> = tools.iter().filter(|tool| is_named(tool)).cloned().collect();
        if shown.len() < names.iter().filter(|name| !name.is_empty()).count() {
            let others = close.map(|(place, _)| &tools[*place]).filter(|tool| !is_named(tool));
            shown.extend(others.cloned());
        }
        if shown.is_empty() {
            let slip = nearest(query, tools.iter().map(|tool| &*tool.name));
            shown.extend(tools.iter().find(|tool| Some(&*tool.name) == slip).cloned());
        }
        if shown.is_empty() {
            return format!("No tool matches those words.\n{}", index(tools, room / 4));
        }
        let mut text = signatures(&shown);
        while text.len() > room && shown.len() > 1 {
            shown.pop();
            text = signatures(&shown);
        }
        let others = ranked.iter().map(|(place, _)| &*tools[*place].name);
        let others = others.filter(|name| shown.iter().all(|tool| tool.name != *name));
        let others: Vec<_> = others.take(MENTIONED).collect();
        if !others.is_empty() {
            text += &format!("\n# Further matches: {}\n", others.join(", "));
        }
        text
    }

    /// The tools that have any of the words, best first. A rare word counts for more, as in BM25.
    fn rank(&self, tools: usize, query: &str) -> Vec<(usize, f64)> {
        let mut scores = BTreeMap::new();
        let query = words(&query[..query.floor_char_boundary(32 * QUERY_WORDS)]);
        for having in query.iter().take(QUERY_WORDS).filter_map(|word| self.0.get(word)) {
            let rarity = (1.0 + tools as f64 / having.len() as f64).ln();
            for (place, weight) in having {
                *scores.entry(*place).or_insert(0.0) += rarity * weight;
            }
        }
        let mut ranked: Vec<(usize, f64)> = scores.into_iter().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }
}

/// The fullest list that fits in `room` bytes: names with summaries, names alone, or the words
/// that most names have.
pub fn index(tools: &[ToolSpec], room: usize) -> String {
    let summarised = tools.iter().map(|tool| {
        let first = tool.description.as_deref().and_then(|text| text.trim().lines().next());
        let sentence = first.and_then(|line| line.split(". ").next());
        let summary = sentence.map(|text| format!(": {text:.SUMMARY_CHARS$}"));
        format!("\n- {}{}", tool.name, summary.unwrap_or_default())
    });
    let names: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
    let summaries = format!("The tools:{}", summarised.collect::<String>());
    let lists = [summaries, format!("The tools: {}", names.join(", "))];
    if let Some(list) = lists.into_iter().find(|list| list.len() <= room) {
        return list;
    }
    let mut counts = BTreeMap::new();
    let words = names.iter().flat_map(|name| split(name));
    for word in words.filter(|word| word.len() > 1 && !word.starts_with(|c: char| c.is_numeric())) {
        *counts.entry(word.to_lowercase()).or_insert(0) += 1;
    }
    let mut common: Vec<(String, usize)> = counts.into_iter().collect();
    common.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let common: Vec<_> = common.into_iter().map(|(word, _)| word).collect();
    let text = format!("Words in the tools' names, most used first: {}, ", common.join(", "));
    let fitting = &text[..text.floor_char_boundary(room)];
    fitting.rsplit_once(", ").filter(|(kept, _)| kept.contains(':')).map_or("", |it| it.0).into()
}

/// Splits prose, `snake_case` and `camelCase` alike. In scripts without spaces, each sign is a word.
fn split(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for run in text.split(|c: char| !c.is_alphanumeric()).filter(|run| !run.is_empty()) {
        let (mut start, mut previous) = (0, ' ');
        for (at, next) in run.char_indices() {
            let is_sign = previous.max(next) >= '\u{2e80}';
            if at > 0 && (is_sign || (previous.is_lowercase() && !next.is_lowercase())) {
                words.push(&run[std::mem::replace(&mut start, at)..at]);
            }
            previous = next;
        }
        words.push(&run[start..]);
    }
    words
}

/// Without the commonest English endings, so that "creating issues" finds `create_issue`.
fn words(text: &str) -> Vec<String> {
    let stem = |word: &str| {
        let word = word.to_lowercase();
        let stems = ["ies", "ing", "ed", "es", "e", "y", "s"].map(|end| word.strip_suffix(end));
        let stem = stems.into_iter().flatten().find(|it| it.len() > 2 && !word.ends_with("ss"));
        stem.unwrap_or(&word).to_owned()
    };
    split(text).into_iter().map(stem).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn tool(name: &str, description: &str) -> ToolSpec {
        ToolSpec { name: name.into(), description: Some(description.into()), ..Default::default() }
    }

    #[test]
    fn the_best_match_comes_first() {
        let tools = [
            tool("list_issues", "Lists the issues of a repository."),
            tool("createIssue", "Opens a ticket."),
            tool("create_issue_comment", "Adds a comment to an issue."),
            tool("query", "Runs SQL against the database."),
            tool("forecast", "查询天气预报"),
        ];
        for (query, best) in [
            ("creating issues", "createIssue"),
            ("comment on an issue", "create_issue_comment"),
            ("SQL queries", "query"),
            ("天气", "forecast"),
            ("forcast", "forecast"),
            ("list_issues", "list_issues"),
        ] {
            let found = Catalogue::new(&tools).find(&tools, query, 4000);
            assert!(found.starts_with(&format!("async def {best}(")), "{query}: {found}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_index_keeps_to_its_room_and_a_name_finds_its_tool(
            names in prop::collection::btree_set("t[a-cAé1]{1,6}(_[a-c]{1,4})?", 1..40),
            room in 0..600usize,
        ) {
            let tools: Vec<_> = names.iter().map(|name| tool(name, "Does a thing. And more.")).collect();
            prop_assert!(index(&tools, room).len() <= room);
            let name = &tools[room % tools.len()].name;
            let found = Catalogue::new(&tools).find(&tools, name, room);
            let start = format!("async def {name}(");
            prop_assert!(found.starts_with(&start), "{}", found);
        }
    }
}
