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
) -> anyhow::Result<Arc<PolicySet>> {
    let off =
        BUILTIN_NAMES.map(|name| (name, PolicyConfig { mode: Mode::Off, ..Default::default() }));
    let all = off.into_iter().chain(policies).map(|(name, config)| (name.to_owned(), config));
    PolicySet::load(&all.collect::<BTreeMap<_, _>>()).map(Arc::new)
}

fn only(settings: &str) -> Arc<PolicySet> {
    load([("team", probe(settings))]).unwrap()
}

fn program(code: &str) -> Arc<Program> {
    Arc::new(analyse(code, &["pay"], None).unwrap())
}

fn judge(policies: &Arc<PolicySet>, code: &str, context: &Arc<Context>) -> Judge {
    Judge { policies: policies.clone(), program: program(code), context: context.clone() }
}

/// The validators' findings.
fn validate(policies: &Arc<PolicySet>, code: &str) -> Vec<Finding> {
    let opinions = judge(policies, code, &Arc::default()).run().validators;
    opinions.into_iter().flat_map(|opinion| opinion.findings).collect()
}

fn messages(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.message.as_str()).collect()
}
