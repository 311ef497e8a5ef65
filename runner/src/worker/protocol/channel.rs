//! A worker's control channel. Sending never waits, since a worker may refuse to read.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use tokio::io::AsyncReadExt;

use super::frame::{self, FromWorker, ToWorker, Violation};
use crate::json::Json;
use crate::offload;
use crate::queue::ByteQueue;

#[cfg(unix)]
pub type Socket = tokio::net::UnixStream;
#[cfg(not(unix))]
pub type Socket = tokio::net::TcpStream;

const READ_BYTES: usize = 4096;
/// The frame, its value, and the keys that are compared on the way.
const DECODING_FACTOR: usize = 6;

type Decoding = Pin<Box<dyn Future<Output = Decoded> + Send + Sync>>;

/// Frames over a socket.
pub struct Channel {
    socket: Socket,
    incoming: BytesMut,
    /// A large frame that is being decoded on another thread, and its length.
    decoding: Option<(Decoding, usize)>,
    outgoing: ByteQueue,
    payload_limit: usize,
}

type Decoded = Result<Option<FromWorker>, Violation>;

impl Channel {
    pub fn new(socket: Socket, payload_limit: usize) -> Self {
        let (incoming, outgoing) = (BytesMut::with_capacity(READ_BYTES), ByteQueue::default());
        Self { socket, incoming, decoding: None, outgoing, payload_limit }
    }

    /// Queues a frame, which goes out while the channel is waited on.
    pub fn send_json(&mut self, kind: ToWorker, number: u32, payload: Json) {
        self.outgoing.push(frame::header(kind, number, payload.as_str().len()));
        self.outgoing.push(payload);
    }

    /// As [`Self::send_json`].
    pub fn send(&mut self, kind: ToWorker, number: u32, payload: &str) {
        self.outgoing.push(frame::header(kind, number, payload.len()));
        self.outgoing.push(payload.to_owned());
    }

    /// Queues bytes that the worker has asked to get in no frame.
    pub fn send_unframed(&mut self, bytes: Bytes) {
        self.outgoing.push(bytes);
    }

    /// Sends what fits now. An error means that the worker is gone.
    pub async fn push(&mut self) -> std::io::Result<()> {
        poll_fn(|context| match self.outgoing.poll_write(&mut self.socket, context) {
            Poll::Pending => Poll::Ready(Ok(())),
            done => done,
        })
        .await
    }

    /// Bytes that the worker has not taken yet.
    pub fn backlog(&self) -> usize {
        self.outgoing.len()
    }

    /// The memory that it takes, and that the frame on its way in will take to decode.
    pub fn bytes(&self) -> usize {
        let decoding = self.decoding.as_ref().map(|(_, len)| *len);
        self.backlog() + DECODING_FACTOR * decoding.or(self.large_frame()).unwrap_or(0)
    }

    /// The next frame. Safe to cancel.
    pub async fn receive(&mut self) -> Result<FromWorker, Violation> {
        loop {
            if let Some(frame) = self.next_change().await {
                return frame;
            }
        }
    }

    /// As [`Self::receive`], but also returns, with nothing, once a backlog has gone, and before a
    /// large frame is read, so that the caller can find the memory for it.
    pub async fn next_change(&mut self) -> Option<Result<FromWorker, Violation>> {
        let behind = self.backlog() > 0;
        let change = poll_fn(|context| match self.poll_receive(context) {
            Poll::Pending if behind && self.backlog() == 0 => Poll::Ready(Ok(None)),
            other => other,
        });
        change.await.transpose()
    }

    fn large_frame(&self) -> Option<usize> {
        frame::claimed_len(&self.incoming).filter(|len| *len > offload::SMALL_BYTES)
    }

    fn poll_receive(&mut self, context: &mut Context) -> Poll<Decoded> {
        if let Poll::Ready(Err(_)) = self.outgoing.poll_write(&mut self.socket, context) {
            // The worker's last words may still be there to read.
            self.outgoing = ByteQueue::default();
        }
        let (was_large, limit) = (self.large_frame().is_some(), self.payload_limit);
        loop {
            if let Some((decoding, _)) = &mut self.decoding {
                let decoded = ready!(decoding.poll_unpin(context));
                self.decoding = None;
                return Poll::Ready(decoded);
            }
            if let Some(len) = self.large_frame().filter(|len| *len <= self.incoming.len()) {
                let rest = BytesMut::from(&self.incoming[len..]);
                let mut whole = std::mem::replace(&mut self.incoming, rest);
                let decoding = offload::run(move || frame::decode(&mut whole, limit));
                self.decoding = Some((Box::pin(decoding), len));
                continue;
            }
            let frame = frame::decode(&mut self.incoming, limit)?;
            if frame.is_some() || (!was_large && self.large_frame().is_some()) {
                return Poll::Ready(Ok(frame));
            }
            if !was_large {
                self.incoming.reserve(READ_BYTES);
            }
            if let Ok(0) | Err(_) =
                ready!(pin!(self.socket.read_buf(&mut self.incoming)).poll(context))
            {
                return Poll::Ready(Err(Violation::Closed));
            }
        }
    }
}
