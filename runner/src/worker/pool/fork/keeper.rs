//! Replaces a template that dies or retires, in the same tier.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::process::Child;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::briefing::{self, Started};
use super::template::Template;
use crate::worker::confine::Confinement;
use crate::worker::pool::warmth::Imports;
use crate::worker::setup::settings::Settings;

pub const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// A template that has lived this long is replaced at once, since runs wait meanwhile.
const SOUND: Duration = Duration::from_secs(1);
/// How long a dismissed template gets to end by itself.
const LAST_PATIENCE: Duration = Duration::from_secs(2);

/// The current template; `None` while it is being replaced.
pub type Current = Option<Arc<Template>>;

/// All that is needed to start another template.
pub struct Keeper {
    pub settings: Arc<Settings>,
    pub confinement: Confinement,
    pub imports: Imports,
    pub publish: watch::Sender<Current>,
    pub stopping: CancellationToken,
}

impl Keeper {
    /// Returns once it has been told to stop and every template has ended.
    pub async fn run(self, mut template: Arc<Template>, mut child: Child) {
        let (mut back_off, endings) = (BackOff::default(), TaskTracker::new());
        loop {
            let since = Instant::now();
            tokio::select! {
                biased;
                () = self.stopping.cancelled() => {}
                status = child.wait() => {
                    tracing::warn!(status = ?status.ok(), "the template died");
                    template.retired.cancel();
                    template.dismiss();
                }
                () = template.retired.cancelled() => {}
            }
            self.publish.send_replace(None);
            let unneeded = template.needed.token().clone();
            endings.spawn(see_out(
                Arc::downgrade(&template),
                child,
                unneeded,
                self.stopping.clone(),
            ));
            drop(template);
            if !self.imports.packages.is_empty() {
                break;
            }
            back_off.note_life(since.elapsed());
            let restart = self.stopping.run_until_cancelled(self.restart(&mut back_off));
            let Some(started) = restart.await else { break };
            crate::telemetry::metrics().template_restarted();
            (template, child) = (started.template, started.child);
            self.publish.send_replace(Some(template.clone()));
        }
        endings.close();
        endings.wait().await;
    }

    async fn restart(&self, back_off: &mut BackOff) -> Started {
        loop {
            tokio::time::sleep(back_off.next()).await;
            match briefing::start(&self.settings, self.confinement.clone(), &self.imports).await {
                Ok(started) => return started,
                Err(error) => tracing::error!("the template cannot be replaced: {error:#}"),
            }
        }
    }
}

/// The wait before the next start.
#[derive(Default)]
struct BackOff(Duration);

impl BackOff {
    fn note_life(&mut self, lived: Duration) {
        if lived > SOUND {
            self.0 = Duration::ZERO;
        }
    }

    fn next(&mut self) -> Duration {
        let longer = (self.0 * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
        std::mem::replace(&mut self.0, longer)
    }
}

/// Workers die with their template, so a retired one stays until its last worker is gone.
async fn see_out(
    template: Weak<Template>,
    mut child: Child,
    unneeded: CancellationToken,
    stopping: CancellationToken,
) {
    stopping.run_until_cancelled(unneeded.cancelled()).await;
    if let Some(template) = template.upgrade() {
        template.dismiss();
    }
    // It takes its workers' own children with it, which a kill would not.
    if tokio::time::timeout(LAST_PATIENCE, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_templates_that_die_at_once_are_waited_for() {
        let mut back_off = BackOff::default();
        let waits = [10, 10, 10, 10, 5000, 5000].map(|lived| {
            back_off.note_life(Duration::from_millis(lived));
            back_off.next().as_millis()
        });
        assert_eq!(waits, [0, 50, 100, 200, 0, 0]);
    }
}
