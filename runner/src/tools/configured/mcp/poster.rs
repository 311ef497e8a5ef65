//! The HTTP client under the MCP library. It posts a tool's call itself, since the library's own
//! client shows neither the status nor the text of a reply.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, future};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Body, Response, StatusCode};
use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Reply,
    StreamableHttpResponseLimits,
};
use serde_json::json;
use sse_stream::{Sse, SseStream};
use tokio::sync::Notify;

use super::integers;
use crate::tools::configured::answer::Bounds;

const QUOTED_CHARS: usize = 500;

type Error = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub struct Poster {
    pub client: reqwest::Client,
    pub bounds: Bounds,
    /// Told when the server has lost the session, since it may have other tools by now.
    pub changed: Arc<Notify>,
}

impl Poster {
    /// `too_large` stands in for an answer past the limit.
    async fn read(
        &self,
        response: Response,
        too_large: ServerJsonRpcMessage,
    ) -> Result<Reply, Error> {
        let (status, limit) = (response.status(), self.bounds.output_bytes);
        let media_type = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        if status == StatusCode::ACCEPTED {
            return Ok(Reply::Accepted);
        }
        if status.is_success() && media_type.is_some_and(|it| it.starts_with(b"text/event-stream"))
        {
            return Ok(Reply::Sse(marked(events(response, limit, &too_large)), None));
        }
        let unexpected = |what: &str| {
            Error::UnexpectedServerResponse(format!("HTTP {status}: {what:.QUOTED_CHARS$}").into())
        };
        let body = match Limited::new(Body::from(response), limit).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return Ok(Reply::Json(too_large, None));
            }
            Err(error) => return Err(unexpected(&error.to_string())),
        };
        let marked = integers::mark(&body);
        match serde_json::from_slice(marked.as_ref().map_or(&body[..], String::as_bytes)) {
            Ok(message) => Ok(Reply::Json(message, None)),
            Err(_) => Err(unexpected(&String::from_utf8_lossy(&body))),
        }
    }
}

/// The reply's events, up to the first that is longer than `limit`.
fn events(response: Response, limit: usize, too_large: &ServerJsonRpcMessage) -> Events {
    let unfinished = Arc::new(AtomicUsize::new(0));
    let (counted, reset) = (unfinished.clone(), unfinished.clone());
    let chunks = response.bytes_stream().take_while(move |chunk| {
        let bytes = chunk.as_ref().map_or(0, |chunk| chunk.len());
        future::ready(counted.fetch_add(bytes, Ordering::Relaxed) + bytes <= limit)
    });
    let whole = SseStream::from_bytes_stream(chunks);
    let refusal =
        futures_util::stream::iter([Ok(Sse::default().data(json!(too_large).to_string()))]);
    let refusal =
        refusal.filter(move |_| future::ready(unfinished.load(Ordering::Relaxed) > limit));
    whole.inspect(move |_| reset.store(0, Ordering::Relaxed)).chain(refusal).boxed()
}

fn marked(events: Events) -> Events {
    let mark = |data: String| integers::mark(data.as_bytes()).unwrap_or(data);
    events.map(move |event| event.map(|it| Sse { data: it.data.map(mark), ..it })).boxed()
}

impl StreamableHttpClient for Poster {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Reply, Error> {
        let id = match &message {
            ClientJsonRpcMessage::Request(sent)
                if matches!(sent.request, ClientRequest::CallToolRequest(_)) =>
            {
                sent.id.clone()
            }
            _ => {
                let mut limits = StreamableHttpResponseLimits::default();
                limits.max_sse_event_size = self.bounds.output_bytes;
                limits.max_json_response_size = self.bounds.output_bytes;
                let client = &self.client;
                return client
                    .post_message_with_response_limits(
                        uri, message, session, token, headers, limits,
                    )
                    .await;
            }
        };
        let post = || {
            let request = self.client.post(&*uri).headers(headers.clone().into_iter().collect());
            let request = request.header(ACCEPT, "application/json, text/event-stream");
            session.iter().fold(request, |request, id| request.header("mcp-session-id", &**id))
        };
        let response = post().json(&message).send().await?;
        // For a lost session the specification has 404, and many servers 400. A ping that is
        // refused too shows that the call was turned away unread, so it is safe to send again.
        let ping = json!({"jsonrpc": "2.0", "id": "is-the-session-open", "method": "ping"});
        let is_lost = match response.status() {
            _ if session.is_none() => false,
            StatusCode::BAD_REQUEST => post().json(&ping).send().await?.status() == 400,
            status => status == StatusCode::NOT_FOUND,
        };
        if is_lost {
            self.changed.notify_one();
            return Err(Error::SessionExpired);
        }
        let too_large = ErrorData::internal_error(self.bounds.too_large(), None);
        self.read(response, ServerJsonRpcMessage::error(too_large, Some(id))).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.client.delete_session(uri, session, token, headers).await
    }

    /// An answer whose own stream broke off arrives on this one.
    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let (client, limit) = (&self.client, self.bounds.output_bytes);
        let opening = client
            .get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, limit);
        opening.await.map(marked)
    }
}
