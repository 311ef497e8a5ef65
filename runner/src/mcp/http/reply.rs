//! Responses that are plain text.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

use crate::telemetry::metrics;

pub type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub fn plain(status: StatusCode, text: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(text.into()).boxed_unsync());
    *reply.status_mut() = status;
    with(CONTENT_TYPE, "text/plain; charset=utf-8", reply)
}

/// Counted rather than logged, so that a stranger cannot flood the log.
pub fn refuse(reason: &'static str, status: StatusCode, cause: &str) -> Reply {
    metrics().run_refused(reason);
    plain(status, format!("{cause}\n"))
}

pub fn with(name: HeaderName, value: &'static str, mut reply: Reply) -> Reply {
    reply.headers_mut().insert(name, HeaderValue::from_static(value));
    reply
}
