//! Tool calls, as approvers see them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::glue::types;
use crate::{Budget, Overspent};

/// A tool call that waits for a decision.
pub struct Call<'a> {
    /// The tool's name.
    pub tool: &'static str,
    host: &'a types::Request,
}

/// A call that came before the one being decided, in this run or its session.
#[derive(Clone, Debug)]
pub struct EarlierCall {
    /// The tool's name.
    pub tool: String,
    /// `pending`, `ok`, `error`, `denied`, `not_approved` or `cancelled`.
    pub status: String,
    arguments: String,
}

impl<'a> Call<'a> {
    pub(crate) fn new(host: &'a types::Request) -> Self {
        Self { tool: host.tool().leak(), host }
    }

    /// All the arguments, as a struct of your own or a `serde_json::Value`.
    pub fn arguments<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.host.arguments())
    }

    /// One argument. The code chose it, so take `None` (absent, or another type) as suspect.
    pub fn argument<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        member(&self.host.arguments(), name)
    }

    /// How many calls of a tool were attempted before this one, whatever became of them.
    /// Unlike [`earlier`](Self::earlier), it costs the same however many there were.
    pub fn count(&self, tool: &str) -> u32 {
        self.host.count(Some(tool))
    }

    /// The earlier calls of one tool, oldest first.
    pub fn earlier(&self, tool: &str) -> impl Iterator<Item = EarlierCall> + use<> {
        self.host.earlier(Some(tool)).into_iter().map(EarlierCall::new)
    }

    /// The earlier calls of all tools, oldest first.
    pub fn history(&self) -> impl Iterator<Item = EarlierCall> + use<> {
        self.host.earlier(None).into_iter().map(EarlierCall::new)
    }

    /// The tool of each earlier call that was not refused, oldest first.
    pub fn called(&self) -> Vec<String> {
        self.host.called(false)
    }

    /// As [`called`](Self::called), with each tool once. It stays cheap after many calls.
    pub fn called_tools(&self) -> Vec<String> {
        self.host.called(true)
    }

    /// For each argument, where its value came from: any of `code`, `input` and `tool:NAME`, or
    /// else just `computed`. It needs [`Policy::needs_origins`](crate::Policy::needs_origins).
    pub fn origins(&self) -> Vec<(String, Vec<String>)> {
        self.host.origins()
    }

    /// Whether the argument is there, and has this among its [origins](Self::origins).
    pub fn comes_from(&self, argument: &str, origin: &str) -> bool {
        let has = |origins: &[String]| origins.iter().any(|found| found == origin);
        self.origins().iter().any(|(name, origins)| name == argument && has(origins))
    }

    /// Charges the amount if the budget has room for it. The check and the charge are one step,
    /// and a call that is refused gives its charge back.
    pub fn spend(&self, budget: &Budget, amount: f64) -> Result<(), Overspent> {
        budget.spend(self.host, amount)
    }

    /// Charges the amount even past the limit, as for a call that a person is to approve.
    pub fn charge(&self, budget: &Budget, amount: f64) -> Result<(), Overspent> {
        budget.charge(self.host, amount)
    }
}

impl EarlierCall {
    fn new(types::EarlierCall { tool, arguments, status }: types::EarlierCall) -> Self {
        Self { tool, status, arguments }
    }

    /// Whether the call was kept from its tool. Any other may have had its effect.
    pub fn was_refused(&self) -> bool {
        matches!(&*self.status, "denied" | "not_approved")
    }

    /// As [`Call::arguments`].
    pub fn arguments<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.arguments)
    }

    /// As [`Call::argument`].
    pub fn argument<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        member(&self.arguments, name)
    }
}

/// Leaves the other members unparsed, so that an odd one cannot hide this one.
fn member<T: DeserializeOwned>(object: &str, name: &str) -> Option<T> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    serde_json::from_str(members.get(name)?.get()).ok()
}
