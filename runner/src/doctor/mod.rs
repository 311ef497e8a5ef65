//! Finds out what is really in force, by trying it in a real worker.

mod import;
mod refusal;
#[cfg(target_os = "linux")]
mod trace;

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

pub use import::Import;
pub use refusal::Refusal;

use crate::config::{Config, Isolation};
use crate::policy::{PolicyInfo, PolicySet};
use crate::worker::{Confinement, Demand, Interpreter, Lease, Pool, Probed};

const UNCONFINED: (&str, &str) =
    ("isolation = \"process\" leaves this layer out", "on Linux, set isolation = \"kernel\"");
const NAMESPACES_REMEDY: &str = "allow unprivileged user namespaces: in Docker, by a seccomp profile \
    that permits unshare and mount; on Ubuntu 24.04, by an AppArmor profile for the interpreter with \
    `userns`. Until then, code reaches a mount such as /input as ../input";

const LANDLOCK_REMEDY: &str =
    "none is needed: the private root and seccomp confine code without it";

/// All that `codeward doctor` found.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Whether runs would work, with every layer that the configuration insists on.
    pub ok: bool,
    /// Absent if none could be started.
    pub interpreter: Option<Interpreter>,
    /// Absent if no worker could be started.
    pub isolation: Option<Confinement>,
    /// Each layer of confinement.
    pub layers: Vec<Layer>,
    /// Each module that was asked about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub imports: Vec<Import>,
    /// The policies in force.
    pub policies: Vec<PolicyInfo>,
    /// What keeps the runner from starting, each with its cause.
    pub problems: Vec<String>,
}

/// One layer of confinement.
#[derive(Debug, Serialize)]
pub struct Layer {
    /// Which.
    pub name: &'static str,
    /// Whether the probe showed it to hold.
    pub active: bool,
    /// What the probe showed, or why the layer is missing.
    pub detail: String,
    /// How to get a missing layer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<&'static str>,
}

/// Starts a worker as `config` says, and loads its policies.
pub async fn examine(config: &Config) -> Report {
    examine_with_imports(config, &[]).await
}

/// As [`examine`], and also imports each of `modules` in a worker, to see what it is refused.
pub async fn examine_with_imports(config: &Config, modules: &[String]) -> Report {
    let mut report = Report::default();
    match PolicySet::load(&config.policies) {
        Ok(set) => report.policies = set.policies().cloned().collect(),
        Err(error) => report.problems.push(format!("{error:#}")),
    }
    if let Err(error) = crate::audit::AuditLog::open(config) {
        report.problems.push(format!("{error:#}"));
    }
    if let Err(error) = examine_workers(config, modules, &mut report).await {
        report.problems.push(format!("{error:#}"));
    }
    report.ok = report.problems.is_empty();
    report
}

async fn examine_workers(config: &Config, modules: &[String], report: &mut Report) -> Result<()> {
    config.validate()?;
    let pool = Pool::start(config, Demand::Once).await?;
    report.interpreter = Some(pool.interpreter().clone());
    report.isolation = Some(pool.confinement().clone());
    let probed = probe(&pool, config).await;
    for module in modules {
        let tried = async { Import::of(module, &mut *take_worker(&pool, config).await?).await };
        match tried.await {
            Ok(import) => {
                let problem =
                    import.error.as_ref().map(|error| format!("import {module}: {error}"));
                report.problems.extend(problem);
                report.imports.push(import);
            }
            Err(error) => report.problems.push(format!("import {module}: {error:#}")),
        }
    }
    pool.stop().await;
    report.layers = layers(config, pool.confinement(), &probed?);
    let broken = report.layers.iter().filter(|layer| !layer.active && layer.remedy.is_none());
    report.problems.extend(broken.map(|layer| format!("the layer `{}` does not hold", layer.name)));
    Ok(())
}

async fn probe(pool: &Arc<Pool>, config: &Config) -> Result<Probed> {
    Probed::of(&mut *take_worker(pool, config).await?, &config.limits).await
}

async fn take_worker(pool: &Arc<Pool>, config: &Config) -> Result<Lease> {
    Lease::take(pool, None, &config.limits.clone().into(), None).await
}

fn layers(config: &Config, confinement: &Confinement, probed: &Probed) -> Vec<Layer> {
    let unconfined = (confinement.tier == Isolation::Process).then_some(UNCONFINED);
    let no_namespaces = match (&confinement.namespaces_refused, confinement.tier) {
        (Some(cause), _) => Some((cause.as_str(), NAMESPACES_REMEDY)),
        (None, Isolation::Landlock) => {
            Some(("isolation = \"landlock\" leaves this layer out", "set isolation = \"kernel\""))
        }
        _ => unconfined,
    };
    let no_limit = cfg!(all(unix, not(target_os = "linux")))
        .then_some(("this system does not limit memory", "use Linux"));
    let expected = crate::worker::variable_names(&config.env);
    let abi = confinement.landlock_abi.unwrap_or_default();
    let layer = |name, active: bool, proof: &str, excuse: Option<(&str, &'static str)>| {
        let excuse = excuse.filter(|_| !active);
        let failed =
            if active { proof.into() } else { format!("the probe could not show that {proof}") };
        let detail = excuse.map_or(failed, |(cause, _)| cause.into());
        Layer { name, active, detail, remedy: excuse.map(|(_, remedy)| remedy) }
    };
    let confined = unconfined.is_none();
    vec![
        layer(
            "environment",
            probed
                .variables
                .iter()
                .all(|name| expected.iter().any(|known| known.eq_ignore_ascii_case(name))),
            "the worker has only configured variables and constants",
            None,
        ),
        layer("limits", probed.memory_limited, "memory past the limit is refused", no_limit),
        layer(
            "descriptors",
            probed.descriptors <= 1,
            "the worker holds only its own channel",
            None,
        ),
        layer(
            "privileges",
            confined && probed.unprivileged,
            "the worker has no capabilities, and can gain none",
            unconfined,
        ),
        layer(
            "landlock",
            confined && probed.root_unreadable,
            &format!("listing / is refused (ABI {abi})"),
            confinement
                .landlock_refused
                .as_deref()
                .map(|cause| (cause, LANDLOCK_REMEDY))
                .or(unconfined),
        ),
        layer(
            "seccomp",
            confined && probed.calls_refused,
            "a socket, a fork and a signal are refused",
            unconfined,
        ),
        layer(
            "namespaces",
            probed.private_root,
            "the worker has a private root and process tree",
            no_namespaces,
        ),
    ]
}
