//! The packages that are installed and that the policies let code import.

use super::case::Case;
use super::profile::Profile;
use super::request::Request;

/// Few enough for a policy to have a finding about each.
const ASKED_AT_ONCE: usize = 50;

/// By the names that they are imported under, in order. Blocks.
pub fn usable(profile: &Profile, request: &Request) -> Vec<String> {
    let installed = profile.workers.pool.interpreter().packages();
    let allowed = |names: &[String]| {
        // A finding about the run as a whole is on the first line.
        let code = ["pass".into()].into_iter().chain(names.iter().map(|it| format!("import {it}")));
        let request = Request {
            code: code.collect::<Vec<_>>().join("\n"),
            labels: request.labels.clone(),
            caller: request.caller.clone(),
            ..Request::default()
        };
        let judge = Case::prepare(&profile.rulebook, &request, None).ok()?.judge.ok()?;
        let findings = judge.run().findings;
        let passes = |line: u32| !findings.iter().any(|it| it.enforced && it.line == line);
        Some(Vec::from_iter(
            names.iter().zip(2..).filter(|(_, line)| passes(*line)).map(|(name, _)| name.clone()),
        ))
    };
    installed.chunks(ASKED_AT_ONCE).filter_map(allowed).flatten().collect()
}
