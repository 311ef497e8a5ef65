//! What an approver's token can do: list the questions that need a reviewer, read one, and answer it.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde::Serialize;
use url::form_urlencoded;

use super::wire::{Listing, PATH, Said, Shown};
use crate::capacity::{Claimant, Hold};
use crate::mcp::http::reply::{Reply, plain, with};
use crate::{Approver, ReviewError, Runner, offload};

const BODY_BYTES: usize = 64 << 10;

pub fn serves(path: &str) -> bool {
    path.strip_prefix(PATH).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub async fn answer(
    runner: &Runner,
    approver: Approver,
    (request, body): (&Parts, Incoming),
    patience: Duration,
) -> Reply {
    let id = request.uri.path()[PATH.len()..].trim_start_matches('/').to_owned();
    let only = |allowed| {
        with(ALLOW, allowed, plain(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}\n")))
    };
    let hold = runner.budget().hold(&Claimant::new(Some(&approver.name)));
    let inbox = runner.inbox(approver);
    let answered = match (&request.method, id.is_empty()) {
        (&Method::GET, true) => {
            let query = request.uri.query().unwrap_or_default().as_bytes();
            let after =
                form_urlencoded::parse(query).into_owned().find(|(name, _)| name == "after");
            let listing = move || {
                let (reviews, next) = inbox.list(after.as_ref().map(|(_, after)| &**after))?;
                Ok(Listing { approvals: reviews.into_iter().map(Into::into).collect(), next })
            };
            as_json(listing, hold).await
        }
        (_, true) => Ok(only("GET")),
        (&Method::GET, _) => as_json(move || inbox.show(&id).map(Shown::from), hold).await,
        (&Method::POST, _) => match read(body, patience).await {
            Ok(Said { approved, reason }) => {
                let answered = offload::run(move || inbox.answer(&id, approved, reason)).await;
                answered.map(|()| plain(StatusCode::NO_CONTENT, ""))
            }
            Err(problem) => Ok(plain(StatusCode::BAD_REQUEST, format!("{problem}\n"))),
        },
        _ => Ok(only("GET, POST")),
    };
    let reply = answered.unwrap_or_else(refusal);
    with(X_CONTENT_TYPE_OPTIONS, "nosniff", with(CACHE_CONTROL, "no-store", reply))
}

async fn read(body: Incoming, patience: Duration) -> Result<Said, String> {
    let body = tokio::time::timeout(patience, Limited::new(body, BODY_BYTES).collect()).await;
    let body = body.or(Err("the body came too slowly"))?;
    let body = body.map_err(|_| format!("the body is incomplete, or over {BODY_BYTES} bytes"))?;
    serde_json::from_slice(&body.to_bytes())
        .map_err(|error| format!("the body must be {{approved, reason?}} in JSON: {error}"))
}

/// The reply counts against the runner's memory until it has been read.
async fn as_json<T: Serialize>(
    find: impl FnOnce() -> Result<T, ReviewError> + Send + 'static,
    mut hold: Hold,
) -> Result<Reply, ReviewError> {
    let encode = |found| serde_json::to_vec(&found).expect("texts have a JSON form");
    let body = offload::run(move || find().map(encode)).await?;
    hold.resize(body.len()).await;
    let body = Bytes::from_owner(hold.insist(body));
    Ok(with(CONTENT_TYPE, "application/json", plain(StatusCode::OK, body)))
}

fn refusal(error: ReviewError) -> Reply {
    let reply = |status| plain(status, format!("{error}\n"));
    match error {
        ReviewError::Unknown => reply(StatusCode::NOT_FOUND),
        ReviewError::OwnRun => reply(StatusCode::FORBIDDEN),
        ReviewError::Answered => reply(StatusCode::CONFLICT),
        ReviewError::BadPlace => reply(StatusCode::BAD_REQUEST),
        ReviewError::Unavailable => with(RETRY_AFTER, "1", reply(StatusCode::SERVICE_UNAVAILABLE)),
    }
}
