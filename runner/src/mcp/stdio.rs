//! MCP on standard input and output, for one client.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, GetExtensions, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::io::{StdioReader, StdioWriter, stdio_pipes};
use rmcp::{RoleServer, ServiceExt};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::handler::Handler;
use super::verbatim;
use crate::Runner;

/// With this many messages unwritten, input waits until the client reads again.
const UNWRITTEN_MESSAGES: usize = 256;

/// Serves until input ends or `stop` resolves, and then until the runs under way have answered.
pub async fn serve(runner: Runner, stop: impl Future<Output = ()>) -> Result<()> {
    let handler = Handler::new(runner.clone());
    let (stdin, stdout) = stdio_pipes();
    let (sent, to_write) = tokio::io::duplex(1 << 16);
    let ended = CancellationToken::new();
    let lines = Lines {
        inner: AsyncRwTransport::new(stdin, sent),
        handler: handler.clone(),
        calls: TaskTracker::new(),
        room: Arc::new(Semaphore::new(UNWRITTEN_MESSAGES)),
        ended: ended.clone(),
    };
    let answering = async {
        match handler.clone().serve(lines).await {
            Ok(service) => service.waiting().await.map(drop).context("the MCP service failed"),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error).context("the client did not begin as MCP requires"),
        }
    };
    let serving = async { tokio::try_join!(answering, write(to_write, stdout)).map(drop) };
    let draining = async {
        stop.await;
        runner.drain().await;
        ended.cancel();
        std::future::pending().await
    };
    let served = tokio::select! {
        served = serving => served,
        never = draining => never,
    };
    handler.stop_asking();
    runner.drain().await;
    served
}

async fn write(messages: DuplexStream, mut stdout: StdioWriter) -> Result<()> {
    let mut messages = BufReader::with_capacity(1 << 16, messages);
    let mut line = Vec::new();
    while messages.read_until(b'\n', &mut line).await? > 0 {
        stdout.write_all(&verbatim::unpack(std::mem::take(&mut line).into())).await?;
        stdout.flush().await?;
    }
    Ok(())
}

/// The library's transport, but it does not run ahead of a client that stops reading, and it
/// holds back the end of input until every call has finished: the library would cut them short.
struct Lines {
    inner: AsyncRwTransport<RoleServer, StdioReader, DuplexStream>,
    handler: Handler,
    calls: TaskTracker,
    room: Arc<Semaphore>,
    ended: CancellationToken,
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (room, sending) = (self.room.clone(), self.inner.send(message));
        async move {
            let _place = room.acquire().await;
            sending.await
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let reading = async {
            if self.room.available_permits() == 0 {
                drop(self.room.acquire().await);
            }
            self.inner.receive().await
        };
        let Some(mut message) = self.ended.run_until_cancelled(reading).await.flatten() else {
            self.ended.cancel();
            self.handler.stop_asking();
            self.calls.close();
            self.calls.wait().await;
            return None;
        };
        if let ClientJsonRpcMessage::Request(request) = &mut message
            && matches!(request.request, ClientRequest::CallToolRequest(_))
        {
            request.request.extensions_mut().insert(self.calls.token());
        }
        Some(message)
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}
