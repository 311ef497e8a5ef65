//! The reading end of a worker's standard output or error.

pub use platform::Pipe;

/// A pipe's usual capacity.
const CHUNK: usize = 64 << 10;

impl Pipe {
    /// What a worker that failed to start left in the pipe.
    pub async fn last_words(&mut self) -> String {
        let mut text = Vec::new();
        self.read_left(&mut text).await;
        String::from_utf8_lossy(&text).trim().to_owned()
    }
}

#[cfg(unix)]
mod platform {
    use std::io;
    use std::os::fd::OwnedFd;
    use std::sync::Arc;

    use tokio::io::Interest;

    use super::CHUNK;
    use crate::worker::reactor::{Registered, register};

    /// The reactor learns of it only when it is first waited on, so a short run's prints wake
    /// nobody.
    pub struct Pipe {
        end: Arc<OwnedFd>,
        watched: Option<Registered>,
    }

    impl Pipe {
        /// The pipe, and the end that the worker writes to.
        pub fn new() -> io::Result<(Self, io::PipeWriter)> {
            let (reader, writer) = io::pipe()?;
            rustix::io::ioctl_fionbio(&reader, true)?;
            Ok((Self { end: Arc::new(reader.into()), watched: None }, writer))
        }

        /// Waits for bytes and appends them; false at the end. Safe to cancel.
        pub async fn read(&mut self, out: &mut Vec<u8>) -> bool {
            if self.watched.is_none() {
                self.watched = register(self.end.clone(), Interest::READABLE).ok();
            }
            let Some(watched) = &self.watched else { return false };
            let read = watched.async_io(Interest::READABLE, |end| append(end, out));
            matches!(read.await, Ok(1..))
        }

        /// Appends what has been written so far.
        pub async fn read_left(&mut self, out: &mut Vec<u8>) {
            // Bounded, since a hostile worker could write for ever.
            for _ in 0..64 {
                if !matches!(append(&self.end, out), Ok(CHUNK)) {
                    break;
                }
            }
        }
    }

    fn append(end: &OwnedFd, out: &mut Vec<u8>) -> io::Result<usize> {
        let mut chunk = [std::mem::MaybeUninit::uninit(); CHUNK];
        let (read, _) = rustix::io::read(end, &mut chunk)?;
        out.extend_from_slice(read);
        Ok(read.len())
    }
}

#[cfg(not(unix))]
mod platform {
    use std::io::{self, Read};
    use std::time::Duration;

    use tokio::sync::mpsc;

    use super::CHUNK;

    /// How long the reading thread gets to pass on what was already written.
    const SETTLE: Duration = Duration::from_millis(20);

    /// Windows cannot poll an anonymous pipe, so a thread reads it.
    pub struct Pipe(mpsc::Receiver<Vec<u8>>);

    impl Pipe {
        /// The pipe, and the end that the worker writes to.
        pub fn new() -> io::Result<(Self, io::PipeWriter)> {
            let (mut reader, writer) = io::pipe()?;
            let (sender, receiver) = mpsc::channel(1);
            std::thread::Builder::new().spawn(move || {
                let mut chunk = vec![0; CHUNK];
                while let Ok(size @ 1..) = reader.read(&mut chunk) {
                    if sender.blocking_send(chunk[..size].to_vec()).is_err() {
                        break;
                    }
                }
            })?;
            Ok((Self(receiver), writer))
        }

        /// Waits for bytes and appends them; false at the end. Safe to cancel.
        pub async fn read(&mut self, out: &mut Vec<u8>) -> bool {
            self.0.recv().await.map(|chunk| out.extend(chunk)).is_some()
        }

        /// Appends what has been written so far.
        pub async fn read_left(&mut self, out: &mut Vec<u8>) {
            for _ in 0..64 {
                if tokio::time::timeout(SETTLE, self.read(out)).await != Ok(true) {
                    break;
                }
            }
        }
    }
}
