//! Hot swap: follows the configuration and its components, and hands on each finished change.

mod changes;
mod difference;
mod files;
mod sets;
#[cfg(test)]
mod tests;
mod watcher;
#[cfg(target_os = "linux")]
mod writers;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use tokio::sync::Notify;

use self::files::catching;
pub use self::sets::PolicySets;
pub use self::watcher::Change;
use self::watcher::Watcher;
use crate::audit::AuditLog;
use crate::config::Config;
use crate::telemetry::metrics;

const POLL: Duration = Duration::from_millis(100);

/// Calls `install` with each change, until dropped. `hangup` asks for a reload in any case.
///
/// A failure or a panic is reported, and the watch goes on. All reading and compiling happens on
/// the blocking pool.
pub async fn watch<F: Future<Output = Result<PolicySets>>>(
    mut config: Config,
    mut current: PolicySets,
    install: impl Fn(Change) -> F,
    hangup: Arc<Notify>,
    audit: AuditLog,
) {
    let mut watcher = Watcher::new(config.clone(), &current);
    loop {
        let forced = tokio::select! {
            () = hangup.notified() => true,
            () = tokio::time::sleep(POLL), if watcher.needs_polling() => false,
        };
        let poll = move || (catching(|| watcher.poll(Instant::now(), forced).transpose()), watcher);
        let attempt;
        (attempt, watcher) = crate::offload::run(poll).await;
        let mut changed = Vec::new();
        let installed = match attempt {
            Ok(None) => continue,
            Ok(Some(change)) => {
                let next = change.config.clone();
                changed = changes::of_keys(&config, &next);
                let installing = AssertUnwindSafe(install(change)).catch_unwind();
                let panicked = |_| Err(anyhow!("installing it panicked"));
                installing.await.unwrap_or_else(panicked).inspect(|_| config = next)
            }
            Err(error) => Err(error),
        };
        let ok = installed.is_ok();
        if let Ok(sets) = &installed {
            changed.extend(changes::of_components(&current, sets));
            current = sets.clone();
        }
        let (audit, in_force) = (audit.clone(), current.of(&config).clone());
        crate::offload::run(move || audit.reloaded(ok, &changed, &in_force)).await;
        metrics().reloaded(ok);
        match installed {
            Ok(sets) => tracing::info!(policies = names(&sets), "reloaded the policies"),
            Err(error) => {
                watcher.note_failure();
                let error = format!("{error:#}");
                tracing::error!(error, "reload failed; the last good policies stay in force");
            }
        }
    }
}

/// Each policy once, with the start of its digest.
fn names(sets: &PolicySets) -> String {
    let mut names = Vec::new();
    for policy in sets.0.values().flat_map(|set| set.policies()) {
        let name = format!("{}@{:.12}", policy.name, policy.sha256);
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names.join(" ")
}
