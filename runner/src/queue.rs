//! Bytes that wait for a reader who may be slow.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncWrite;

use crate::offload::SMALL_BYTES;

/// Small pieces are joined, to save writes. Large ones are never copied, and each is freed as soon
/// as it has gone.
#[derive(Default)]
pub struct ByteQueue {
    sealed: VecDeque<Bytes>,
    open: BytesMut,
    len: usize,
}

impl ByteQueue {
    pub fn push(&mut self, piece: impl AsRef<[u8]> + Send + 'static) {
        let bytes = piece.as_ref();
        self.len += bytes.len();
        if self.open.len() + bytes.len() > SMALL_BYTES && !self.open.is_empty() {
            self.sealed.push_back(self.open.split().freeze());
        }
        match bytes.len() <= SMALL_BYTES {
            true => self.open.extend_from_slice(bytes),
            false => self.sealed.push_back(Bytes::from_owner(piece)),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn poll_write(
        &mut self,
        writer: &mut (impl AsyncWrite + Unpin),
        context: &mut Context,
    ) -> Poll<io::Result<()>> {
        while self.len > 0 {
            let next: &mut dyn Buf = match self.sealed.front_mut() {
                Some(piece) => piece,
                None => &mut self.open,
            };
            let written = ready!(Pin::new(&mut *writer).poll_write(context, next.chunk()))?;
            next.advance(written);
            self.len -= written;
            self.sealed.pop_front_if(|piece| piece.is_empty());
        }
        Poll::Ready(Ok(()))
    }
}
