//! A worker's control channel. Sending never waits, since a worker may refuse to read.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::frame::{self, FromWorker, ToWorker, Violation};

#[cfg(unix)]
pub type Socket = tokio::net::UnixStream;
#[cfg(not(unix))]
pub type Socket = tokio::net::TcpStream;

const READ_BYTES: usize = 4096;

/// Frames over a socket.
pub struct Channel {
    socket: Socket,
    incoming: BytesMut,
    outgoing: BytesMut,
    payload_limit: usize,
}

impl Channel {
    pub fn new(socket: Socket, payload_limit: usize) -> Self {
        let buffer = || BytesMut::with_capacity(READ_BYTES);
        Self { socket, incoming: buffer(), outgoing: buffer(), payload_limit }
    }

    /// Queues a frame; [`Self::receive`] sends it.
    pub fn send(&mut self, kind: ToWorker, number: u32, payload: &str) {
        frame::encode(kind, number, payload.as_bytes(), &mut self.outgoing);
    }

    /// Sends what fits now. An error means that the worker is gone.
    pub async fn push(&mut self) -> std::io::Result<()> {
        poll_fn(|context| match self.poll_flush(context) {
            Poll::Pending => Poll::Ready(Ok(())),
            done => done,
        })
        .await
    }

    /// Bytes that the worker has not taken yet.
    pub fn backlog(&self) -> usize {
        self.outgoing.len()
    }

    /// The next frame. Safe to cancel.
    pub async fn receive(&mut self) -> Result<FromWorker, Violation> {
        poll_fn(|context| self.poll_receive(context)).await
    }

    /// As [`Self::receive`], but also returns, with nothing, once a backlog has gone.
    pub async fn receive_or_drain(&mut self) -> Option<Result<FromWorker, Violation>> {
        let behind = self.backlog() > 0;
        poll_fn(|context| match self.poll_receive(context) {
            Poll::Pending if behind && self.backlog() == 0 => Poll::Ready(None),
            other => other.map(Some),
        })
        .await
    }

    fn poll_receive(&mut self, context: &mut Context) -> Poll<Result<FromWorker, Violation>> {
        if let Poll::Ready(Err(_)) = self.poll_flush(context) {
            // The worker's last words may still be there to read.
            self.outgoing.clear();
        }
        loop {
            if let Some(frame) = frame::decode(&mut self.incoming, self.payload_limit)? {
                return Poll::Ready(Ok(frame));
            }
            self.incoming.reserve(READ_BYTES);
            if let Ok(0) | Err(_) =
                ready!(pin!(self.socket.read_buf(&mut self.incoming)).poll(context))
            {
                return Poll::Ready(Err(Violation::Closed));
            }
        }
    }

    fn poll_flush(&mut self, context: &mut Context) -> Poll<std::io::Result<()>> {
        while !self.outgoing.is_empty() {
            let written = ready!(Pin::new(&mut self.socket).poll_write(context, &self.outgoing))?;
            self.outgoing.advance(written);
        }
        Poll::Ready(Ok(()))
    }
}
