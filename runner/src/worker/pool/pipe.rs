//! The reading end of a worker's standard output or error.

pub use platform::Pipe;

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

    use crate::worker::reactor::{Registered, register};

    /// A pipe's usual capacity.
    const CHUNK: usize = 64 << 10;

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
            Ok((Self::of(reader.into()), writer))
        }

        /// From a reading end that does not block.
        pub fn of(end: OwnedFd) -> Self {
            Self { end: Arc::new(end), watched: None }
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

#[cfg(windows)]
mod platform {
    use std::io::{self, Read};
    use std::os::windows::io::{AsRawHandle, FromRawHandle};
    use std::ptr::{null, null_mut};
    use std::time::Duration;

    use windows_sys::Win32::System::Pipes::{CreatePipe, PeekNamedPipe};

    /// The default of 4 KiB would make a worker wait for every look.
    const CAPACITY: u32 = 1 << 20;
    const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

    /// Windows cannot wait on an anonymous pipe, so it is looked at from time to time. A thread
    /// that read it could still hold a run's last bytes when the run is over.
    pub struct Pipe(io::PipeReader);

    impl Pipe {
        /// The pipe, and the end that the worker writes to.
        pub fn new() -> io::Result<(Self, io::PipeWriter)> {
            let (mut reader, mut writer) = (null_mut(), null_mut());
            // SAFETY: on success both are new handles, which nothing else owns.
            unsafe {
                if CreatePipe(&mut reader, &mut writer, null(), CAPACITY) == 0 {
                    return Err(io::Error::last_os_error());
                }
                let reader = io::PipeReader::from_raw_handle(reader);
                Ok((Self(reader), io::PipeWriter::from_raw_handle(writer)))
            }
        }

        /// Waits for bytes and appends them; false at the end. Safe to cancel.
        pub async fn read(&mut self, out: &mut Vec<u8>) -> bool {
            // A worker that never stops writing must not keep the thread.
            tokio::task::coop::consume_budget().await;
            loop {
                match self.append(out) {
                    Ok(0) => tokio::time::sleep(BETWEEN_LOOKS).await,
                    read => return read.is_ok(),
                }
            }
        }

        /// Appends what has been written so far.
        pub async fn read_left(&mut self, out: &mut Vec<u8>) {
            let _ = self.append(out);
        }

        /// Reads only what is there, and so never blocks. It fails at the end.
        fn append(&self, out: &mut Vec<u8>) -> io::Result<usize> {
            let (pipe, mut there) = (self.0.as_raw_handle(), 0);
            // SAFETY: the handle is open, and all the other pointers are optional.
            if unsafe { PeekNamedPipe(pipe, null_mut(), 0, null_mut(), &mut there, null_mut()) }
                == 0
            {
                return Err(io::Error::last_os_error());
            }
            (&self.0).take(there.into()).read_to_end(out)
        }
    }
}
