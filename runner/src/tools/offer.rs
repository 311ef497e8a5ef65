//! What workers are told of the tools. A run's order holds only what its code names, and the
//! worker asks for anything else, so a run costs the same however many tools there are.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::json;

use super::catalogue::FIND_TOOLS;
use super::naming::{function_name, may_reach_any_global, words_of};
use super::spec::ToolSpec;
use super::typing::Card;
use crate::json::Json;

/// Words by which code may read a function's documentation.
const HELPING: [&str; 3] = ["help", "__doc__", "getdoc"];
/// So few functions cost next to nothing to define.
const FEW: usize = 16;

#[derive(Default)]
pub struct Offer {
    /// Tells a session's worker when its tools have changed. It is 0 for none.
    edition: u64,
    specs: Arc<[ToolSpec]>,
    entries: FxHashMap<String, Entry>,
    all_functions: OnceLock<Json>,
}

struct Entry {
    /// Its place in `specs`; none for the runner's own `find_tools`.
    place: Option<usize>,
    is_function: bool,
    /// The card, and the card with its details.
    cards: [OnceLock<Json>; 2],
}

#[derive(Default, Serialize)]
struct ForCode<'a> {
    edition: u64,
    cards: FxHashMap<&'a str, &'a Json>,
    functions: Vec<&'a str>,
    /// `all` the functions, and `help` on them.
    needs: Vec<&'static str>,
}

impl Offer {
    pub fn new(specs: Arc<[ToolSpec]>) -> Self {
        static EDITIONS: AtomicU64 = AtomicU64::new(1);
        if specs.is_empty() {
            return Self::default();
        }
        let entry = |place, is_function| Entry { place, is_function, cards: Default::default() };
        let places = specs.iter().enumerate().map(|(place, ToolSpec { name, .. })| {
            (name.clone(), entry(Some(place), function_name(name).is_some()))
        });
        let entries = [(FIND_TOOLS.into(), entry(None, true))].into_iter().chain(places).collect();
        let edition = EDITIONS.fetch_add(1, Ordering::Relaxed);
        Self { edition, specs, entries, all_functions: OnceLock::new() }
    }

    pub fn is_function(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(|entry| entry.is_function)
    }

    /// The part of an order that is about tools. Code that `is_alone` is in no session.
    pub fn for_code(&self, source: &str, is_alone: bool) -> Json {
        let mut offer = ForCode { edition: self.edition, ..ForCode::default() };
        if self.specs.is_empty() {
            return Json::of(&offer);
        }
        let mut needs_help = false;
        for word in words_of(source) {
            needs_help |= HELPING.contains(&word);
            if let Some(entry) = self.entries.get(word)
                && offer.cards.insert(word, self.card(entry, false)).is_none()
                && entry.is_function
            {
                offer.functions.push(word);
            }
        }
        if self.specs.len() <= FEW && source.contains("await") {
            // Python suggests the nearest name for a mistyped one only among those that it has.
            let names = self.entries.keys().map(String::as_str);
            offer.functions = names.filter(|name| self.is_function(name)).collect();
        }
        offer.needs.extend((!is_alone || may_reach_any_global(source)).then_some("all"));
        offer.needs.extend(needs_help.then_some("help"));
        Json::of(&offer)
    }

    /// Answers a worker: a tool's whole card or null, or without a name, all functions' names.
    /// Blocks the first time.
    pub fn answer(&self, name: Option<&str>) -> Json {
        let Some(name) = name else {
            let names = self.entries.keys().filter(|name| self.is_function(name));
            return self.all_functions.get_or_init(|| Json::of(&Vec::from_iter(names))).clone();
        };
        self.entries.get(name).map_or_else(|| Json::of(&()), |it| self.card(it, true).clone())
    }

    fn card<'a>(&self, entry: &'a Entry, with_details: bool) -> &'a Json {
        entry.cards[usize::from(with_details)].get_or_init(|| match entry.place {
            Some(place) => Json::of(&Card::new(&self.specs[place], with_details)),
            None => Json::of(&Card::new(&find_tools(), with_details)),
        })
    }
}

fn find_tools() -> ToolSpec {
    let arguments = json!({"properties": {"query": {"type": "string"}}, "required": ["query"]});
    ToolSpec {
        name: FIND_TOOLS.into(),
        description: Some("The stubs of the tools that match best.".into()),
        input_schema: Some(Json::of(&arguments)),
        output_schema: Some(Json::of(&json!({"type": "string"}))),
        ..ToolSpec::default()
    }
}
