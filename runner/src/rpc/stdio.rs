//! Standard input and output on the runtime's own thread. Tokio's go through the blocking pool,
//! which costs two wake-ups a message; they remain for what cannot be polled.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
#[cfg(unix)]
use {
    rustix::fs::FileType,
    std::os::fd::{AsFd, OwnedFd},
    tokio::net::{UnixStream, unix::pipe},
};

pub fn input() -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
    #[cfg(unix)]
    match duplicate(io::stdin())? {
        (FileType::Fifo, end) => return Ok(Box::new(pipe::Receiver::from_owned_fd(end)?)),
        (FileType::Socket, end) => return Ok(Box::new(socket(end)?)),
        _ => {}
    }
    Ok(Box::new(tokio::io::stdin()))
}

pub fn output() -> io::Result<Box<dyn AsyncWrite + Send + Unpin>> {
    #[cfg(unix)]
    match duplicate(io::stdout())? {
        (FileType::Fifo, end) => return Ok(Box::new(pipe::Sender::from_owned_fd(end)?)),
        (FileType::Socket, end) => return Ok(Box::new(socket(end)?)),
        _ => {}
    }
    Ok(Box::new(tokio::io::stdout()))
}

#[cfg(unix)]
fn duplicate(standard: impl AsFd) -> io::Result<(FileType, OwnedFd)> {
    let end = standard.as_fd().try_clone_to_owned()?;
    // A large message then crosses in one go. It is only a saving, so a refusal does not matter.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&end, 1 << 20);
    Ok((FileType::from_raw_mode(rustix::fs::fstat(&end)?.st_mode), end))
}

/// Node gives its children sockets for pipes.
#[cfg(unix)]
fn socket(end: OwnedFd) -> io::Result<UnixStream> {
    rustix::io::ioctl_fionbio(&end, true)?;
    UnixStream::from_std(end.into())
}
