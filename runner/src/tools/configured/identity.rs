//! What a tool is told of the run that calls it. It travels beside the arguments, where code
//! cannot write.

use std::collections::BTreeMap;
use std::fmt::Write;

use reqwest::header::{HeaderMap, HeaderName};
use rmcp::model::RequestMetaObject;
use serde_json::{Value, json};

pub const HEADER: HeaderName = HeaderName::from_static("codeward-run");

/// A run's id, caller, profile and labels, and the call's place in a trace.
#[derive(Default)]
pub struct Identity {
    run: Value,
    traceparent: Option<String>,
}

impl Identity {
    /// `traceparent` is absent unless the run is traced.
    pub fn new(
        id: &str,
        caller: Option<&str>,
        profile: Option<&str>,
        labels: &BTreeMap<String, String>,
        traceparent: Option<String>,
    ) -> Self {
        let run = json!({"id": id, "caller": caller, "profile": profile, "labels": labels});
        Self { run, traceparent }
    }

    pub(super) fn variables(&self) -> Vec<(&'static str, String)> {
        let traceparent = self.traceparent.clone().map(|value| ("TRACEPARENT", value));
        [("CODEWARD_RUN", self.ascii())].into_iter().chain(traceparent).collect()
    }

    pub(super) fn headers(&self) -> HeaderMap {
        let name = HeaderName::from_static("traceparent");
        let traceparent = self.traceparent.clone().map(|value| (name, value));
        let all = [(HEADER, self.ascii())].into_iter().chain(traceparent);
        all.map(|(name, value)| (name, value.try_into().expect("printable ASCII"))).collect()
    }

    pub(super) fn meta(&self) -> RequestMetaObject {
        let mut meta = RequestMetaObject::default();
        meta.insert("codeward/run".into(), self.run.clone());
        self.traceparent.iter().for_each(|value| meta.set_traceparent(value));
        meta
    }

    /// JSON that any header or variable can carry, whatever the labels hold.
    fn ascii(&self) -> String {
        let mut text = String::new();
        for unit in self.run.to_string().encode_utf16() {
            match unit {
                0x20..0x7f => text.push(char::from(unit as u8)),
                _ => write!(text, "\\u{unit:04x}").expect("writing to a string cannot fail"),
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_crosses_a_header_exactly(caller in "(?s).{0,20}", label in "(?s).{0,20}") {
            let labels = BTreeMap::from([(label.clone(), label)]);
            let identity = Identity::new("1", Some(&caller), None, &labels, None);
            let sent: Value = serde_json::from_str(identity.headers()[HEADER].to_str()?)?;
            prop_assert_eq!((&sent["caller"], &sent["labels"]), (&json!(caller), &json!(labels)));
        }
    }
}
