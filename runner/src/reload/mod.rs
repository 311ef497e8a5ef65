//! Hot swap: follows the configuration and its components, and installs each good policy set.

mod difference;
mod files;
mod policies;
#[cfg(test)]
mod tests;
#[cfg(target_os = "linux")]
mod writers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use self::files::catching;
use self::policies::Watcher;
use crate::config::Config;
use crate::policy::PolicySet;
use crate::telemetry::metrics;

const POLL: Duration = Duration::from_millis(100);

/// Calls `install` with each new set, until dropped. `hangup` asks for a reload in any case.
///
/// A set that `admit` refuses, or whose loading fails or panics, is reported and not installed. All
/// reading and compiling happens on the blocking pool.
pub async fn watch(
    config: Config,
    current: Arc<PolicySet>,
    admit: impl Fn(&Config) -> anyhow::Result<()> + Send + 'static,
    install: impl Fn(Arc<PolicySet>) + Send + Sync + 'static,
    hangup: Arc<Notify>,
) {
    let mut watcher = Watcher::new(config, &current, Box::new(admit));
    drop(current);
    loop {
        let forced = tokio::select! {
            () = hangup.notified() => true,
            () = tokio::time::sleep(POLL), if watcher.needs_polling() => false,
        };
        let poll = move || {
            let attempt = catching(|| watcher.poll(Instant::now(), forced).transpose());
            (attempt.transpose(), watcher)
        };
        // This fails only when the runtime is shutting down.
        let Ok((attempt, polled)) = tokio::task::spawn_blocking(poll).await else { return };
        watcher = polled;
        match attempt {
            Some(Ok(set)) => {
                let names =
                    set.policies().map(|policy| format!("{}@{:.12}", policy.name, policy.sha256));
                let policies = names.collect::<Vec<_>>().join(" ");
                install(Arc::new(set));
                metrics().reloaded(true);
                tracing::info!(policies, "reloaded the policies");
            }
            Some(Err(error)) => {
                metrics().reloaded(false);
                let error = format!("{error:#}");
                tracing::error!(error, "reload failed; the last good policies stay in force");
            }
            None => {}
        }
    }
}
