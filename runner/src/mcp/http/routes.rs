//! The paths that the server answers, and what a request must pass to reach each.

use std::net::IpAddr;
use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};

use super::auth::{Bearer, Gate, Refusal, challenge};
use super::endpoint::Endpoint;
use super::operator;
use super::reply::{Reply, plain, refuse, with};
use super::review::endpoints as review;
use super::seats::Seat;
use super::site::check_site;
use crate::capacity::Claimant;
use crate::config::Http;
use crate::mcp::identity::Identity;
use crate::telemetry::metrics;
use crate::{Approver, RunError, Runner, offload};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// A body is held as it came, and as the library and the handler have parsed it.
const BODY_COPIES: usize = 4;
/// How long the body of a request that is refused as busy may take to arrive.
const LINGER: Duration = Duration::from_secs(1);

pub struct Routes {
    pub runner: Runner,
    /// As at start-up. The gate has the tokens and the issuer that are in force.
    pub settings: Http,
    pub gate: Gate,
    pub endpoint: Endpoint,
}

impl Routes {
    pub fn client_timeout(&self) -> Duration {
        Duration::from_secs_f64(self.settings.client_timeout_seconds)
    }

    pub async fn answer(&self, request: Request<Incoming>, local: IpAddr, seat: &Seat) -> Reply {
        let (parts, body) = request.into_parts();
        // Probes come with whatever Host a platform chooses, and learn one bit.
        let reply = match (parts.uri.path(), check_site(&parts.headers, local, &self.settings)) {
            ("/healthz", _) => plain(StatusCode::OK, "ok\n"),
            ("/readyz", _) => {
                let runner = self.runner.clone();
                match offload::run(move || runner.ready()).await {
                    true => plain(StatusCode::OK, "ready\n"),
                    false => plain(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
                }
            }
            (_, Err(cause)) => refuse("site", StatusCode::FORBIDDEN, cause),
            ("/metrics", _) => {
                with(CONTENT_TYPE, OPEN_METRICS, plain(StatusCode::OK, metrics().render()))
            }
            ("/mcp" | "/mcp/", _) => match self.caller(&parts).await {
                Ok(who) if seat.keep(&who.claimant()) => self.mcp(who, parts, body).await,
                Ok(_) => turn_away(body).await,
                Err(it) => challenge::reply(&it, self.gate.config().http.issuer.as_ref()),
            },
            (path, _) if review::serves(path) => match self.approver(&parts).await {
                Ok(who) if seat.keep(&Claimant::new(Some(&who.name))) => {
                    review::answer(&self.runner, who, (&parts, body), self.client_timeout()).await
                }
                Ok(_) => turn_away(body).await,
                Err(it) => challenge::reply(&it, self.gate.config().http.issuer.as_ref()),
            },
            (path, _) if path.starts_with(operator::PREFIX) => match self.operator(&parts).await {
                Ok(name) => {
                    let rest = &path[operator::PREFIX.len()..];
                    operator::answer(&self.runner, &name, &parts.method, rest)
                }
                Err(refusal) => challenge::reply(&refusal, None),
            },
            (path, _) => {
                let config = self.gate.config();
                let found =
                    config.http.issuer.as_ref().and_then(|it| challenge::metadata(path, it));
                found.unwrap_or_else(|| plain(StatusCode::NOT_FOUND, "the MCP endpoint is /mcp\n"))
            }
        };
        seat.answered();
        reply
    }

    async fn caller(&self, request: &Parts) -> Result<Identity, Refusal> {
        match self.gate.identify(&request.headers).await? {
            Bearer::Caller(identity) => Ok(identity),
            Bearer::Approver(_) => {
                Err(Refusal::Forbidden("an approver's token runs no code".into()))
            }
            Bearer::Operator(_) => {
                Err(Refusal::Forbidden("an operator's token runs no code".into()))
            }
        }
    }

    async fn approver(&self, request: &Parts) -> Result<Approver, Refusal> {
        match self.gate.identify(&request.headers).await? {
            Bearer::Approver(approver) => Ok(approver),
            _ => Err(Refusal::Forbidden("this needs a token that has the role `approver`".into())),
        }
    }

    async fn operator(&self, request: &Parts) -> Result<String, Refusal> {
        match self.gate.identify(&request.headers).await? {
            Bearer::Operator(name) => Ok(name),
            _ => Err(Refusal::Forbidden("this needs a token that has `operator = true`".into())),
        }
    }

    async fn mcp(&self, identity: Identity, parts: Parts, body: Incoming) -> Reply {
        if parts.method != Method::POST {
            return with(ALLOW, "POST", plain(StatusCode::METHOD_NOT_ALLOWED, "use POST\n"));
        }
        let limit = self.settings.body_bytes;
        let too_large = || {
            let cause = format!("the body is larger than `http.body_bytes`, {limit}");
            refuse("body_size", StatusCode::PAYLOAD_TOO_LARGE, &cause)
        };
        if body.size_hint().lower() > limit as u64 {
            return too_large();
        }
        let mut hold = self.runner.budget().hold(&identity.claimant());
        let size = body.size_hint().exact().map_or(limit, |size| size as usize);
        if !hold.try_resize(BODY_COPIES * size) {
            discard(Limited::new(body, limit), self.client_timeout()).await;
            let busy = RunError::short_of_memory(self.runner.config().limits.runner_memory_bytes);
            let refusal = refuse("busy", StatusCode::SERVICE_UNAVAILABLE, &busy.to_string());
            return with(RETRY_AFTER, "1", refusal);
        }
        match tokio::time::timeout(self.client_timeout(), Limited::new(body, limit).collect()).await
        {
            Ok(Ok(body)) => self.endpoint.post(identity, parts, body.to_bytes(), hold).await,
            Ok(Err(error)) if error.is::<LengthLimitError>() => too_large(),
            Ok(Err(_)) => plain(StatusCode::BAD_REQUEST, "the body is incomplete\n"),
            Err(_) => {
                refuse("slow_client", StatusCode::REQUEST_TIMEOUT, "the body came too slowly")
            }
        }
    }
}

/// Closing with a request unread would reset the connection, and lose the answer.
async fn discard(mut body: impl Body + Unpin, patience: Duration) {
    let reading = async { while body.frame().await.is_some_and(|frame| frame.is_ok()) {} };
    let _ = tokio::time::timeout(patience, reading).await;
}

async fn turn_away(body: Incoming) -> Reply {
    discard(body, LINGER).await;
    let busy = refuse("connections", StatusCode::SERVICE_UNAVAILABLE, "busy: too many connections");
    with(CONNECTION, "close", with(RETRY_AFTER, "1", busy))
}
