//! Lines to the client. A line is written on the spot if the pipe has room, and queued if not.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BufMut, BytesMut};
use serde::Serialize;
use tokio::io::AsyncWrite;
use tokio::sync::Notify;

/// With this much unread, streamed output waits.
const BEHIND_BYTES: usize = 1 << 20;
/// With this much unread, no request is read and no run started.
const FLOODED_BYTES: usize = 64 << 20;

/// See the module.
pub struct Outbox {
    state: Mutex<State>,
    stuck: Notify,
    progress: Notify,
}

struct State {
    writer: Box<dyn AsyncWrite + Send + Unpin>,
    unsent: BytesMut,
    /// [`Outbox::deliver`] has the writer's attention until all is sent.
    delivering: bool,
}

impl Outbox {
    pub fn new(writer: Box<dyn AsyncWrite + Send + Unpin>) -> Self {
        let state = Mutex::new(State { writer, unsent: BytesMut::new(), delivering: false });
        Self { state, stuck: Notify::new(), progress: Notify::new() }
    }

    pub fn send(&self, message: &impl Serialize) {
        let mut state = self.lock();
        serde_json::to_writer((&mut state.unsent).writer(), message).expect("messages are JSON");
        state.unsent.put_u8(b'\n');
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
                state.delivering = !matches!(sent, Poll::Ready(Ok(())));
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
        while !self.unsent.is_empty() {
            let written = ready!(Pin::new(&mut self.writer).poll_write(context, &self.unsent))?;
            self.unsent.advance(written);
        }
        if self.unsent.try_reclaim(BEHIND_BYTES) {
            // One large outcome should not keep its memory for ever.
            self.unsent = BytesMut::new();
        }
        Pin::new(&mut self.writer).poll_flush(context)
    }
}
