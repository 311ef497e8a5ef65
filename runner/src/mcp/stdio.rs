//! MCP on standard input and output, for one client.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use rmcp::model::{
    CallToolResult, ClientJsonRpcMessage, ClientNotification, ClientRequest, ContentBlock,
    ErrorCode, GetExtensions, ServerJsonRpcMessage, ServerResult,
};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer, ServiceExt};
use serde::Serialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::batch::{self, OpenBatches};
use super::handler::Handler;
use super::verbatim;
use crate::capacity::{Budget, Claimant};
use crate::rpc::message::{INVALID_REQUEST, Incoming, Line, Lines, parse};
use crate::rpc::outbox::{Outbox, line};
use crate::rpc::stdio;
use crate::{Json, Runner, offload};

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
        budget: runner.budget().clone(),
        decoding: None,
        decoded: VecDeque::new(),
        batches: None,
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
    budget: Budget,
    /// The line that is being decoded. The library may cancel a `receive` at any point.
    decoding: Option<BoxFuture<'static, Vec<ClientJsonRpcMessage>>>,
    decoded: VecDeque<ClientJsonRpcMessage>,
    /// Present if the client's revision has batches.
    batches: Option<OpenBatches>,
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

/// The line's messages. What cannot be read is answered here.
fn decode_line(
    outbox: &Outbox,
    batches: Option<OpenBatches>,
    text: Line,
) -> Vec<ClientJsonRpcMessage> {
    let answer = |line| outbox.send_line(line);
    let (batches, members) = match batches.and_then(|it| Some((it, batch::split(text.content())?)))
    {
        Some((batches, Ok(members))) => (batches, members),
        Some((_, Err(message))) => {
            decode(Incoming::Invalid { id: None, code: INVALID_REQUEST, message }, answer);
            return Vec::new();
        }
        None => return Vec::from_iter(decode(text.parse(), answer)),
    };
    let mut refusals = Vec::new();
    let decoded =
        members.into_iter().filter_map(|it| decode(parse(it), |line| refusals.push(line)));
    let messages: Vec<_> = decoded.collect();
    let awaited = messages.iter().filter_map(|message| match message {
        ClientJsonRpcMessage::Request(request) => Some(request.id.clone()),
        _ => None,
    });
    batches.open(awaited.collect(), refusals).into_iter().for_each(answer);
    messages
}

/// Nothing for what is no message, which is refused by `answer` if it can be.
fn decode(incoming: Incoming, answer: impl FnOnce(Vec<u8>)) -> Option<ClientJsonRpcMessage> {
    let (id, code, message) = match incoming {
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
    answer(line(&ServerJsonRpcMessage::error(error, id.and_then(|id| id.to().ok()))));
    None
}

impl Streams {
    async fn next(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            self.outbox.not_flooded().await;
            if let Some(decoding) = &mut self.decoding {
                self.decoded = decoding.await.into();
                self.decoding = None;
            }
            if let Some(message) = self.decoded.pop_front() {
                return Some(message);
            }
            if let Some(line) = self.lines.next() {
                let (size, outbox) = (line.size(), self.outbox.clone());
                let batches = self.batches.clone();
                let decoding = offload::if_large(size, move || decode_line(&outbox, batches, line));
                self.decoding = Some(Box::pin(decoding));
                continue;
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
        let (outbox, hold) = (self.outbox.clone(), self.budget.hold(&Claimant::default()));
        let bytes = content_bytes(&message);
        let answered = match &message {
            ServerJsonRpcMessage::Response(response) => {
                if let ServerResult::InitializeResult(agreed) = &response.result {
                    let has_batches = agreed.protocol_version == batch::REVISION;
                    self.batches = has_batches.then(OpenBatches::default);
                }
                Some(&response.id)
            }
            ServerJsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        let batched = self.batches.clone().and_then(|batches| Some((batches, answered?.clone())));
        let send = move || {
            let packed = line(&message);
            let mut due = Some(verbatim::unpack(&packed).unwrap_or(packed));
            if let Some((batches, id)) = batched {
                due = batches.settle(&id, due);
            }
            if let Some(line) = due {
                outbox.send_line(hold.insist(line));
            }
            Ok(())
        };
        offload::if_large(bytes, send)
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
        // The library never answers a request that was cancelled.
        if let ClientJsonRpcMessage::Notification(sent) = &message
            && let ClientNotification::CancelledNotification(cancelled) = &sent.notification
            && let Some((batches, id)) =
                self.batches.as_ref().zip(cancelled.params.request_id.as_ref())
            && let Some(line) = batches.settle(id, None)
        {
            self.outbox.send_line(line);
        }
        Some(message)
    }

    async fn close(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// About how large a message is. Only a result that is one text is known to be small.
fn content_bytes(message: &ServerJsonRpcMessage) -> usize {
    let ServerJsonRpcMessage::Response(response) = message else { return usize::MAX };
    match &response.result {
        ServerResult::CallToolResult(CallToolResult { content, .. }) if content.len() <= 2 => {
            let bytes =
                |block: &ContentBlock| block.as_text().map_or(1 << 20, |it| 8 * it.text.len());
            content.iter().map(bytes).sum()
        }
        _ => usize::MAX,
    }
}
