//! The keys under `[traces]`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::tools::Header;
use super::validate::{Invalid, Key};

/// Where OpenTelemetry traces go, and what they hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Traces {
    /// A collector's base URL for OTLP over HTTP; nothing is traced if absent.
    pub endpoint: Option<String>,
    /// Sent to the collector.
    pub headers: BTreeMap<String, Header>,
    /// Whether spans hold the code, and the arguments of tool calls.
    pub content: bool,
}

impl Traces {
    pub(super) fn validate(&self, key: &Key) -> Result<(), Invalid> {
        self.endpoint.iter().try_for_each(|text| key.name("endpoint").url(text).map(drop))
    }
}
