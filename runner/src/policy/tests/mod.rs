//! The host, driven with a frozen component that does what its settings say.
//! Its source is in tests/policy/probe.

mod approvals;
mod faults;
mod interface;
mod loading;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::analysis::{Program, analyse};
use crate::config::{Mode, PolicyConfig};
use crate::outcome::Finding;

/// The probe, with settings written as in TOML, but separated by commas.
fn probe(settings: &str) -> PolicyConfig {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/policy/probe-1.0.0.wasm");
    let settings = toml::from_str(&settings.replace(", ", "\n")).unwrap();
    PolicyConfig { component: Some(path), settings, ..PolicyConfig::default() }
}

/// These policies, and none of the built-ins.
fn load(
    policies: impl IntoIterator<Item = (&'static str, PolicyConfig)>,
) -> anyhow::Result<PolicySet> {
    let off =
        BUILTIN_NAMES.map(|name| (name, PolicyConfig { mode: Mode::Off, ..Default::default() }));
    let all = off.into_iter().chain(policies).map(|(name, config)| (name.to_owned(), config));
    PolicySet::load(&all.collect::<BTreeMap<_, _>>())
}

fn only(settings: &str) -> PolicySet {
    load([("team", probe(settings))]).unwrap()
}

fn program(code: &str) -> Arc<Program> {
    Arc::new(analyse(code, &["pay"], None).unwrap())
}

async fn validate(policies: &PolicySet, code: &str) -> Vec<Finding> {
    policies.validate(&program(code), &Arc::default()).await
}

fn messages(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.message.as_str()).collect()
}
