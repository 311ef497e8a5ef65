//! Keeps work off the thread that serves every run.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::{Arc, LazyLock, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinError;

/// Linear work on this many bytes takes about as long as a hop to another thread and back.
pub const SMALL_BYTES: usize = 32 << 10;

/// Does `work` on the blocking pool. It goes on even if the future is dropped.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await).await
}

/// For work that is linear in `bytes`: as [`run`], unless it is small.
pub async fn if_large<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes <= SMALL_BYTES { work() } else { run(work).await }
}

/// For starting a child that is to die with the runner. Linux ties such a child to the thread that
/// started it, and the pool's threads end when idle. `work` is not begun if the future is dropped first.
pub async fn on_lasting_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    static JOBS: LazyLock<mpsc::Sender<Box<dyn FnOnce() + Send>>> = LazyLock::new(|| {
        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::spawn(move || queue.into_iter().for_each(|job| job()));
        jobs
    });
    let (runtime, (reply, done)) = (Handle::current(), oneshot::channel());
    let job = move || {
        let _context = runtime.enter();
        if !reply.is_closed() {
            let _ = reply.send(catch_unwind(AssertUnwindSafe(work)));
        }
    };
    JOBS.send(Box::new(job)).expect("the thread lasts");
    done.await.expect("the thread lasts").unwrap_or_else(|panic| resume_unwind(panic))
}

/// For a library's future that computes as well as waits. It holds no thread while it waits.
pub async fn each_poll<F: Future<Output: Send> + Send + 'static>(future: F) -> F::Output {
    struct Woken(Notify);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.notify_one();
        }
    }
    let (mut future, woken) = (Box::pin(future), Arc::new(Woken(Notify::new())));
    loop {
        let waker = Waker::from(woken.clone());
        let poll =
            move || (Pin::as_mut(&mut future).poll(&mut Context::from_waker(&waker)), future);
        match run(poll).await {
            (Poll::Ready(output), _) => return output,
            (Poll::Pending, unfinished) => future = unfinished,
        }
        woken.0.notified().await;
    }
}

/// A task's value. Its panic becomes the caller's.
pub async fn joined<T>(ended: Result<T, JoinError>) -> T {
    match ended.map_err(JoinError::try_into_panic) {
        Ok(value) => return value,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller as well.
        Err(Err(_)) => {}
    }
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_lasting_thread_is_another_and_outlives_a_panic() {
        let thread = || on_lasting_thread(|| std::thread::current().id());
        let first = thread().await;
        assert_ne!(first, std::thread::current().id());
        assert!(tokio::spawn(on_lasting_thread(|| panic!("on purpose"))).await.is_err());
        assert_eq!(thread().await, first);
    }
}
