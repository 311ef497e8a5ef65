//! The paths that the server answers, and what a request must pass to reach each.

use std::net::IpAddr;
use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Method, Request, StatusCode};
use tokio::sync::watch;

use super::access::{Tokens, check_site};
use super::endpoint::Endpoint;
use super::reply::{Reply, plain, refuse, with};
use crate::capacity::Claimant;
use crate::config::Http;
use crate::telemetry::metrics;
use crate::{RunError, Runner, offload};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// A body is held as it came, and as the library and the handler have parsed it.
const BODY_COPIES: usize = 4;

pub struct Routes {
    pub runner: Runner,
    pub settings: Http,
    pub tokens: watch::Receiver<Tokens>,
    pub endpoint: Endpoint,
}

impl Routes {
    pub fn client_timeout(&self) -> Duration {
        Duration::from_secs_f64(self.settings.client_timeout_seconds)
    }

    pub async fn answer(&self, request: Request<Incoming>, local: IpAddr) -> Reply {
        // Probes come with whatever Host a platform chooses, and learn one bit.
        match (request.uri().path(), check_site(request.headers(), local, &self.settings)) {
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
            ("/mcp" | "/mcp/", _) => self.mcp(request).await,
            _ => plain(StatusCode::NOT_FOUND, "the MCP endpoint is /mcp\n"),
        }
    }

    async fn mcp(&self, request: Request<Incoming>) -> Reply {
        let (parts, body) = request.into_parts();
        let caller = self.tokens.borrow().caller(&parts.headers).map(str::to_owned);
        let Some(caller) = caller else {
            let cause = "the request needs a valid bearer token";
            return with(
                WWW_AUTHENTICATE,
                "Bearer",
                refuse("token", StatusCode::UNAUTHORIZED, cause),
            );
        };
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
        let mut hold = self.runner.budget().hold(&Claimant::new(Some(&caller)));
        let size = body.size_hint().exact().map_or(limit, |size| size as usize);
        if !hold.try_resize(BODY_COPIES * size) {
            let busy = RunError::short_of_memory(self.runner.config().limits.runner_memory_bytes);
            let refusal = refuse("busy", StatusCode::SERVICE_UNAVAILABLE, &busy.to_string());
            return with(RETRY_AFTER, "1", refusal);
        }
        match tokio::time::timeout(self.client_timeout(), Limited::new(body, limit).collect()).await
        {
            Ok(Ok(body)) => self.endpoint.post(caller, parts, body.to_bytes(), hold).await,
            Ok(Err(error)) if error.is::<LengthLimitError>() => too_large(),
            Ok(Err(_)) => plain(StatusCode::BAD_REQUEST, "the body is incomplete\n"),
            Err(_) => {
                refuse("slow_client", StatusCode::REQUEST_TIMEOUT, "the body came too slowly")
            }
        }
    }
}
