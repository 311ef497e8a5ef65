//! Handing freed memory back to the system, which glibc does not do by itself.

use std::time::Duration;

/// How long the runner must have been idle.
const QUIET: Duration = Duration::from_secs(1);
/// Sessions and linked files expire while it is idle, so it releases again after so many of those.
const AGAIN: u64 = 5;

/// For the binary. Left alone, glibc learns to serve ever larger blocks from each thread's heap,
/// where they stay once they are freed, so the runner would outgrow its budget.
pub fn return_large_blocks_at_once() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes only numbers and is thread-safe.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 4);
    }
}

/// Takes up to some milliseconds.
pub(crate) fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions and is thread-safe.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Releases after each spell of work. `progress` counts the work begun so far, and is `None`
/// while any is under way. Never returns.
pub(crate) async fn release_when_idle(progress: impl Fn() -> Option<u64>) {
    let (first, mut last, mut idle) = (progress(), None, 0);
    loop {
        tokio::time::sleep(QUIET).await;
        let now = progress();
        idle = if now.is_some() && now == last && now != first { idle + 1 } else { 0 };
        if idle % AGAIN == 1 {
            tokio::task::spawn_blocking(release_freed).await.ok();
        }
        last = now;
    }
}
