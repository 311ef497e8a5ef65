//! Passing descriptors over a socket. Neither call waits.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// Returns how many of the bytes went.
pub fn send(socket: impl AsFd, bytes: &[u8], passed: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    if !passed.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(passed));
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut rights, flags)?)
}

/// Returns how many bytes came, and the descriptors. The end of the stream is an error.
pub fn receive(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let came = rustix::net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut rights, flags)?;
    if came.flags.contains(ReturnFlags::CTRUNC) {
        // The kernel drops the descriptors that it has no numbers for.
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    match rights.drain().next() {
        _ if came.bytes == 0 => Err(io::ErrorKind::UnexpectedEof.into()),
        Some(RecvAncillaryMessage::ScmRights(passed)) => Ok((came.bytes, passed.collect())),
        _ => Ok((came.bytes, Vec::new())),
    }
}
