//! Hot swap: follows the configuration and its components, and installs each good policy set.
//!
//! Files are polled by what their names lead to, which treats a write in place, a rename and a
//! swapped link alike, and works on network file systems too.

mod edit;
#[cfg(test)]
mod tests;
mod watcher;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::config::Config;
use crate::policy::PolicySet;
use crate::telemetry::metrics;
use watcher::Watcher;

const POLL: Duration = Duration::from_millis(100);

/// Calls `install` with each new set, until dropped. `hangup` asks for a reload in any case.
///
/// A set that `admit` refuses or that fails to load is reported and not installed. All reading and compiling happens on
/// the blocking pool.
pub async fn watch(
    config: Config,
    current: Arc<PolicySet>,
    admit: impl Fn(&Config) -> anyhow::Result<()> + Send + 'static,
    install: impl Fn(Arc<PolicySet>) + Send + Sync + 'static,
    hangup: Arc<Notify>,
) {
    let mut watcher = Watcher::new(config, &current);
    watcher.admit = Box::new(admit);
    drop(current);
    loop {
        let forced = tokio::select! {
            () = hangup.notified() => true,
            () = tokio::time::sleep(POLL), if watcher.has_files() => false,
        };
        let poll = move || (watcher.poll(Instant::now(), forced), watcher);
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
