//! MCP on standard input and output, for one client.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorCode, GetExtensions, ServerJsonRpcMessage,
};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer, ServiceExt};
use serde::Serialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::handler::Handler;
use super::verbatim;
use crate::rpc::message::{INVALID_REQUEST, Incoming, Lines};
use crate::rpc::outbox::Outbox;
use crate::rpc::stdio;
use crate::{Json, Runner};

const LINE_BYTES: usize = 16 << 20;

/// Serves until input ends or `stop` resolves, and then until the runs under way have answered.
pub async fn serve(runner: Runner, stop: impl Future<Output = ()>) -> Result<()> {
    let handler = Handler::new(runner.clone());
    let outbox = Arc::new(Outbox::new(stdio::output()?));
    let drained = CancellationToken::new();
    let streams = Streams {
        input: Some(stdio::input()?),
        lines: Lines::new(LINE_BYTES),
        outbox: outbox.clone(),
        handler: handler.clone(),
        calls: TaskTracker::new(),
        drained: drained.clone(),
    };
    let serving = async {
        match handler.clone().serve(streams).await {
            Ok(service) => drop(service.waiting().await.context("the MCP service failed")?),
            Err(ServerInitializeError::ConnectionClosed(_)) => {}
            Err(error) => return Err(error).context("the client did not begin as MCP requires"),
        }
        outbox.emptied().await;
        Ok(())
    };
    let draining = async {
        stop.await;
        runner.drain().await;
        drained.cancel();
        std::future::pending().await
    };
    let served = tokio::select! {
        served = serving => served,
        error = outbox.deliver() => Err(error.into()),
        never = draining => never,
    };
    handler.stop_asking();
    runner.drain().await;
    served
}

/// In place of the library's transport, which leaves a request that it cannot read unanswered,
/// runs ahead of a client that has stopped reading, and cuts calls short when input ends.
struct Streams {
    input: Option<Box<dyn AsyncRead + Send + Unpin>>,
    lines: Lines,
    outbox: Arc<Outbox>,
    handler: Handler,
    calls: TaskTracker,
    drained: CancellationToken,
}

#[derive(Serialize)]
struct RawRequest<'a> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: &'a Option<Json>,
    method: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<Json>,
}

impl Streams {
    /// Nothing for a line that is no message, which is answered here if it can be.
    fn decode(&self, line: Incoming) -> Option<ClientJsonRpcMessage> {
        let (id, code, message) = match line {
            Incoming::Request { id, method, params } => {
                match Json::of(&RawRequest { jsonrpc: "2.0", id: &id, method, params }).to() {
                    Ok(message) => return Some(message),
                    Err(error) => (Some(id?), INVALID_REQUEST, format!("not MCP: {error}")),
                }
            }
            // All that this server asks for is approval, and an unreadable answer is no.
            Incoming::Answer { id, answer } => {
                let result = answer.ok().and_then(|result| result.to().ok());
                let result = result.unwrap_or_else(|| json!({"action": "cancel"}));
                let message = json!({"jsonrpc": "2.0", "id": id, "result": result});
                return serde_json::from_value(message).ok();
            }
            Incoming::Invalid { id, code, message } => (id, code, message),
        };
        let error = ErrorData::new(ErrorCode(code), message, None);
        self.outbox.send(&ServerJsonRpcMessage::error(error, id.and_then(|id| id.to().ok())));
        None
    }

    async fn next(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            self.outbox.not_flooded().await;
            if let Some(line) = self.lines.next() {
                match self.decode(line) {
                    Some(message) => return Some(message),
                    None => continue,
                }
            }
            let reading = self.input.as_mut()?.read_buf(self.lines.buffer());
            if !matches!(self.drained.run_until_cancelled(reading).await?, Ok(1..)) {
                self.lines.finish();
                self.input = None;
            }
        }
    }
}

impl Transport<RoleServer> for Streams {
    type Error = Infallible;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Infallible>> + Send + 'static {
        let packed = Json::of(&message);
        let unpacked = verbatim::unpack(packed.as_str().as_bytes());
        self.outbox.send(&unpacked.and_then(|text| Json::parse(&text).ok()).unwrap_or(packed));
        std::future::ready(Ok(()))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let Some(mut message) = self.next().await else {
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

    async fn close(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}
