//! The MCP endpoint: one authenticated POST, passed to the library's stateless service.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::reply::Reply;
use super::site::only;
use crate::capacity::Hold;
use crate::mcp::exchange::{Address, Exchange, Switchboard};
use crate::mcp::handler::Handler;
use crate::mcp::identity::Identity;
use crate::mcp::{batch, verbatim};
use crate::offload;
use crate::random::sure_id;
use crate::rpc::message::INVALID_REQUEST;

/// An older client repeats this header from the answer to its `initialize`. All that a replica
/// needs to know of that client is in the value: the prefix, if it offers elicitation.
const CLIENT_HEADER: &str = "mcp-session-id";
const ELICITS: &str = "elicits-";
const REVISION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
/// Keeps proxies from closing a stream while a person decides.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

type Answer = Response<Vec<u8>>;
/// Takes messages that go out before the answer.
type Ahead = mpsc::UnboundedSender<Bytes>;

#[derive(Clone)]
pub struct Endpoint {
    service: StreamableHttpService<Handler, NeverSessionManager>,
    switchboard: Switchboard,
}

/// As much of a message as routing needs. The library judges the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    id: Value,
    method: Option<String>,
    params: Params,
    result: Value,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    request_id: Value,
    capabilities: rmcp::model::ClientCapabilities,
}

impl Endpoint {
    pub fn new(handler: Handler, body_bytes: usize) -> Self {
        let settings = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(body_bytes)
            // Checked before the token, for every route.
            .disable_allowed_hosts()
            .disable_allowed_origins();
        let service =
            StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), settings);
        Self { service, switchboard: Switchboard::default() }
    }

    /// `hold` covers the body, and then the response until it has been read.
    pub async fn post(&self, identity: Identity, parts: Parts, body: Bytes, hold: Hold) -> Reply {
        let (endpoint, (sender, mut ahead)) = (self.clone(), mpsc::unbounded_channel());
        let mut answering = Box::pin(async move {
            let response = endpoint.answer_all(identity, parts, body, &sender).await;
            response.map(|body| Bytes::from_owner(hold.insist(body)))
        });
        tokio::select! {
            response = &mut answering => response.map(|body| Full::new(body).boxed_unsync()),
            Some(first) = ahead.recv() => event_stream(first, ahead, answering),
        }
    }

    async fn answer_all(
        &self,
        identity: Identity,
        parts: Parts,
        body: Bytes,
        ahead: &Ahead,
    ) -> Answer {
        if !body.trim_ascii_start().starts_with(b"[") {
            return self.answer_one(identity, parts, body, ahead).await;
        }
        // The header came with the revision after the one that has batches.
        if parts.headers.get(REVISION).is_some_and(|named| named != batch::REVISION.as_str()) {
            return as_json(StatusCode::BAD_REQUEST, invalid("this revision has no batches"));
        }
        let size = body.len();
        let split = move || {
            let members = batch::split(&body).unwrap_or_else(|| Err("the body is not JSON".into()));
            members.map(|members| Vec::from_iter(members.iter().map(|it| body.slice_ref(it))))
        };
        let members = match offload::if_large(size, split).await {
            Ok(members) => members,
            Err(why) => return as_json(StatusCode::BAD_REQUEST, invalid(&why)),
        };
        let one = |member| self.answer_one(identity.clone(), parts.clone(), member, ahead);
        let answers = future::join_all(members.into_iter().map(one)).await;
        let answers = answers.into_iter().map(Response::into_body).filter(|body| !body.is_empty());
        // The library refuses what it cannot read in plain text.
        let in_json = |body: Vec<u8>| match body.starts_with(b"{") {
            true => body,
            false => invalid(&String::from_utf8_lossy(&body)),
        };
        match batch::join(&answers.map(in_json).collect::<Vec<_>>()) {
            Some(joined) => as_json(StatusCode::OK, joined),
            None => accepted(),
        }
    }

    async fn answer_one(
        &self,
        identity: Identity,
        mut parts: Parts,
        body: Bytes,
        ahead: &Ahead,
    ) -> Answer {
        let caller = identity.claimant();
        let routed = body.clone();
        let route = move || serde_json::from_slice(&routed).unwrap_or_default();
        let message: Envelope = offload::if_large(body.len(), route).await;
        let client = parts.headers.get(CLIENT_HEADER).and_then(|value| value.to_str().ok());
        let request = |id: &Value| {
            let (caller, client) = (caller.clone(), client?.to_owned());
            Some(Address::Request { caller, client, id: id.to_string() })
        };
        match message.method.as_deref() {
            None if message.result.is_object() || message.error.is_object() => {
                let question = Address::Question { caller, id: message.id.to_string() };
                // Even a late answer is accepted: some clients take a refusal for a lost server.
                self.switchboard.deliver(&question, message.result);
                return accepted();
            }
            Some("notifications/cancelled") => {
                let cancelled = request(&message.params.request_id);
                cancelled.inspect(|address| _ = self.switchboard.deliver(address, Value::Null));
            }
            _ => {}
        }

        let cancellation = request(&message.id).map(|address| self.switchboard.listen(address));
        let exchange = Arc::new(Exchange {
            ahead: ahead.clone(),
            elicits: client.is_some_and(|id| id.starts_with(ELICITS)),
            identity,
            traceparent: only(&parts.headers, TRACEPARENT).map(str::to_owned),
            switchboard: self.switchboard.clone(),
            cancel: CancellationToken::new(),
            turned_away: false.into(),
        });
        parts.extensions.insert(exchange.clone());
        let request = Request::from_parts(parts, Full::new(body));
        let service = self.service.clone();
        // The library parses the request, and encodes the response, as it is polled.
        let handling = offload::each_poll(async move {
            let (parts, body) = service.handle(request).await.into_parts();
            let Ok(body) = body.collect().await;
            let body = body.to_bytes();
            Response::from_parts(parts, verbatim::unpack(&body).unwrap_or_else(|| body.into()))
        });
        let mut response = answer(handling, exchange, cancellation).await;
        if message.method.as_deref() == Some("initialize") {
            let elicits =
                message.params.capabilities.elicitation.is_some_and(|e| e.supports_form());
            let id = format!("{}{}", if elicits { ELICITS } else { "" }, sure_id());
            response.headers_mut().insert(CLIENT_HEADER, id.try_into().expect("ASCII"));
        }
        response
    }
}

fn accepted() -> Answer {
    Response::builder().status(StatusCode::ACCEPTED).body(Vec::new()).expect("no headers")
}

fn as_json(status: StatusCode, body: Vec<u8>) -> Answer {
    let response = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    response.body(body).expect("fixed headers")
}

fn invalid(message: &str) -> Vec<u8> {
    let error = json!({"code": INVALID_REQUEST, "message": message});
    json!({"jsonrpc": "2.0", "id": null, "error": error}).to_string().into()
}

/// Dropping the future, as happens when the client disconnects, cancels the run.
async fn answer(
    handling: impl Future<Output = Answer>,
    exchange: Arc<Exchange>,
    cancellation: Option<impl Future<Output = Option<Value>>>,
) -> Answer {
    let cancelling = async {
        if let Some(cancellation) = cancellation
            && cancellation.await.is_some()
        {
            exchange.cancel.cancel();
        }
        std::future::pending().await
    };
    let (mut parts, body) = tokio::select! {
        response = handling => response.into_parts(),
        never = cancelling => never,
    };
    if exchange.turned_away.load(Ordering::Relaxed) {
        parts.status = StatusCode::SERVICE_UNAVAILABLE;
        parts.headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    Response::from_parts(parts, body)
}

/// Sends questions and progress as they come, and then the response.
fn event_stream(
    first: Bytes,
    ahead: mpsc::UnboundedReceiver<Bytes>,
    answering: impl Future<Output = Response<Bytes>> + Send + Unpin + 'static,
) -> Reply {
    let event =
        |message: &[u8]| Bytes::from([b"event: message\ndata: ", message, b"\n\n"].concat());
    let rest = stream::unfold(Some((ahead, answering)), move |open| async move {
        let (mut ahead, mut answering) = open?;
        let chunk = tokio::select! {
            response = &mut answering => return Some((event(response.body()), None)),
            Some(message) = ahead.recv() => event(&message),
            () = tokio::time::sleep(KEEP_ALIVE) => Bytes::from_static(b":\n\n"),
        };
        Some((chunk, Some((ahead, answering))))
    });
    let frames = stream::iter([event(&first)]).chain(rest).map(|chunk| Ok(Frame::data(chunk)));
    Response::builder()
        .header(CONTENT_TYPE, "text/event-stream")
        .header(CACHE_CONTROL, "no-cache")
        .header("x-accel-buffering", "no")
        .body(StreamBody::new(frames).boxed_unsync())
        .expect("fixed headers")
}
