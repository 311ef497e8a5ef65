//! How a worker gets its channel on Windows: it calls back on loopback, and proves itself with a
//! secret from its standard input.

use std::net::{Shutdown, TcpStream};
use std::os::windows::io::FromRawSocket;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::process::Child;
use windows_sys::Win32::Networking::WinSock::{
    FROM_PROTOCOL_INFO, INVALID_SOCKET, WSA_FLAG_NO_HANDLE_INHERIT, WSA_FLAG_OVERLAPPED,
    WSAPROTOCOL_INFOW, WSASocketW,
};

use crate::worker::protocol::Socket;

/// A copy of the worker's end of its channel. Windows resets the sockets of a process that ends,
/// and a reset discards what the peer has not yet read, which may be the run's result.
pub struct FarEnd(TcpStream);

/// Waits for `child`, whose standard input is a pipe, to call.
pub async fn accept(child: &mut Child) -> Result<(Socket, FarEnd)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let token = crate::random::sure_id();
    let invitation = format!("{} {token} {}\n", listener.local_addr()?.port(), std::process::id());
    child.stdin.take().context("no standard input")?.write_all(invitation.as_bytes()).await?;
    let (mut socket, _) = tokio::select! {
        accepted = listener.accept() => accepted?,
        status = child.wait() => bail!("{}", status?),
    };
    let mut shown = vec![0; token.len()];
    socket.read_exact(&mut shown).await?;
    ensure!(shown == token.as_bytes(), "another process took the worker's connection");
    let mut shared = [0; _];
    socket.read_exact(&mut shared).await?;
    socket.set_nodelay(true)?;
    Ok((socket, FarEnd::open(shared).context("cannot share the worker's socket")?))
}

impl FarEnd {
    /// `shared` is from Python's `socket.share`, before the worker has had any code.
    fn open(shared: [u8; size_of::<WSAPROTOCOL_INFOW>()]) -> std::io::Result<Self> {
        let (same, flags) = (FROM_PROTOCOL_INFO, WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
        // SAFETY: the structure holds only integers, and the result is a new socket or none.
        unsafe {
            let shared: WSAPROTOCOL_INFOW = std::mem::transmute(shared);
            match WSASocketW(same, same, same, &shared, 0, flags) {
                INVALID_SOCKET => Err(std::io::Error::last_os_error()),
                socket => Ok(Self(TcpStream::from_raw_socket(socket as _))),
            }
        }
    }

    /// Ends the channel after all that the worker sent.
    pub fn finish(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }
}
