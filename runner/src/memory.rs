//! Handing freed memory back to the system, which glibc does not do by itself.

use std::time::Duration;

/// How long the runner must have been idle.
const QUIET: Duration = Duration::from_secs(1);

/// Takes up to some milliseconds.
pub fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions and is thread-safe.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Releases once after each spell of work. `progress` counts the work begun so far, and is `None`
/// while any is under way. Never returns.
pub async fn release_when_idle(progress: impl Fn() -> Option<u64>) {
    let (mut last, mut released) = (None, progress());
    loop {
        tokio::time::sleep(QUIET).await;
        let now = progress();
        if now.is_some() && now == last && now != released {
            tokio::task::spawn_blocking(release_freed).await.ok();
            released = now;
        }
        last = now;
    }
}
