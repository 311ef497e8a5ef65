//! What the operating system's signals mean to each kind of command.

use anyhow::Result;
use codeward::{CancellationToken, Config, Runner};
#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};

/// Starts a long-running runner, which SIGHUP reloads. The future resolves when it should drain;
/// a second request to stop ends the process at once.
pub async fn start_service(config: Config) -> Result<(Runner, impl Future<Output = ()>)> {
    #[cfg(unix)]
    let mut hangups = signal(SignalKind::hangup())?;
    let runner = Runner::start(config).await?;
    #[cfg(unix)]
    {
        let runner = runner.clone();
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                runner.reload();
            }
        });
    }
    let stop = CancellationToken::new();
    cancel_on_interrupt(stop.clone())?;
    Ok((runner, stop.cancelled_owned()))
}

/// The first SIGINT or SIGTERM cancels; a second SIGINT ends the process, and so its workers.
pub fn cancel_on_interrupt(cancel: CancellationToken) -> Result<()> {
    #[cfg(unix)]
    let (mut interrupts, mut terminations) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    #[cfg(windows)]
    let (mut interrupts, mut terminations) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupts.recv() => {}
            _ = terminations.recv() => {}
        }
        cancel.cancel();
        interrupts.recv().await;
        std::process::exit(1);
    });
    Ok(())
}
