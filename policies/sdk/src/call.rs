//! Tool calls, as approvers see them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::glue::types;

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
