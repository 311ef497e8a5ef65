//! Lines to the client. A line is written on the spot if the pipe has room, and queued if not.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker, ready};

use serde::Serialize;
use tokio::io::AsyncWrite;
use tokio::sync::Notify;

use crate::queue::ByteQueue;

/// With this much unread, streamed output waits.
const BEHIND_BYTES: usize = 1 << 20;
/// With this much unread, no request is read and no run started.
const FLOODED_BYTES: usize = 64 << 20;

/// The way out to one client.
pub struct Outbox {
    state: Mutex<State>,
    stuck: Notify,
    progress: Notify,
}

struct State {
    writer: Box<dyn AsyncWrite + Send + Unpin>,
    unsent: ByteQueue,
    /// [`Outbox::deliver`] has the writer's attention until all is sent.
    delivering: bool,
    /// The client has gone, so lines are dropped.
    is_broken: bool,
}

/// A message with its newline. Takes as long as the message is large.
pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = Vec::with_capacity(512);
    serde_json::to_writer(&mut line, message).expect("messages are JSON");
    line.push(b'\n');
    line
}

impl Outbox {
    pub fn new(writer: Box<dyn AsyncWrite + Send + Unpin>) -> Self {
        let state = Mutex::new(State {
            writer,
            unsent: ByteQueue::default(),
            delivering: false,
            is_broken: false,
        });
        Self { state, stuck: Notify::new(), progress: Notify::new() }
    }

    /// For a message that is small.
    pub fn send(&self, message: &impl Serialize) {
        self.send_line(line(message));
    }

    /// `line` is dropped once it has been written, or is small and has been copied.
    pub fn send_line(&self, line: impl AsRef<[u8]> + Send + 'static) {
        let mut state = self.lock();
        if state.is_broken {
            return;
        }
        state.unsent.push(line);
        if !state.delivering {
            let sent = state.poll_send(&mut Context::from_waker(Waker::noop()));
            if !matches!(sent, Poll::Ready(Ok(()))) {
                state.delivering = true;
                self.stuck.notify_one();
            }
        }
    }

    /// Sends whatever gets queued, until the client has gone.
    pub async fn deliver(&self) -> io::Error {
        loop {
            self.stuck.notified().await;
            let sent = poll_fn(|context| {
                let mut state = self.lock();
                let sent = state.poll_send(context);
                state.delivering = sent.is_pending();
                if matches!(sent, Poll::Ready(Err(_))) {
                    (state.unsent, state.is_broken) = (ByteQueue::default(), true);
                }
                self.progress.notify_waiters();
                sent
            });
            if let Err(error) = sent.await {
                return error;
            }
        }
    }

    pub async fn emptied(&self) {
        self.until(|state| !state.delivering).await;
    }

    pub async fn not_behind(&self) {
        self.until(|state| state.unsent.len() <= BEHIND_BYTES).await;
    }

    pub async fn not_flooded(&self) {
        self.until(|state| state.unsent.len() <= FLOODED_BYTES).await;
    }

    async fn until(&self, holds: fn(&State) -> bool) {
        loop {
            let progress = pin!(self.progress.notified());
            if holds(&self.lock()) {
                return;
            }
            progress.await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}

impl State {
    fn poll_send(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.unsent.poll_write(&mut self.writer, context))?;
        Pin::new(&mut self.writer).poll_flush(context)
    }
}
