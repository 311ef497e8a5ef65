//! Tells a client where to get a token: the metadata of RFC 9728, and the refusals of RFC 6750.

use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use serde_json::json;
use url::Url;

use super::refusal::Refusal;
use crate::config::Issuer;
use crate::mcp::http::reply::{Reply, plain, refuse, with};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

/// The well-known path goes between the resource's host and its own path.
fn metadata_url(issuer: &Issuer) -> Option<Url> {
    let mut url = Url::parse(&issuer.resource).ok()?;
    let own_path = if url.path() == "/" { "" } else { url.path() };
    url.set_path(&format!("{WELL_KNOWN}{own_path}"));
    Some(url)
}

/// The metadata, if `path` is a place where MCP's clients look for it.
pub fn metadata(path: &str, issuer: &Issuer) -> Option<Reply> {
    if path != WELL_KNOWN && path != metadata_url(issuer)?.path() {
        return None;
    }
    let mut document = json!({
        "resource": issuer.resource,
        "authorization_servers": [issuer.url],
        "bearer_methods_supported": ["header"],
    });
    if !issuer.scopes.is_empty() {
        document["scopes_supported"] = json!(issuer.scopes);
    }
    Some(with(CONTENT_TYPE, "application/json", plain(StatusCode::OK, document.to_string())))
}

/// `issuer` is absent if a token of its would not help.
pub fn reply(refusal: &Refusal, issuer: Option<&Issuer>) -> Reply {
    let (status, error, cause) = match refusal {
        Refusal::Missing => (StatusCode::UNAUTHORIZED, None, "the request needs a bearer token"),
        Refusal::Invalid(cause) => (StatusCode::UNAUTHORIZED, Some("invalid_token"), *cause),
        Refusal::LacksScope(cause) => (StatusCode::FORBIDDEN, Some("insufficient_scope"), &**cause),
        Refusal::Forbidden(cause) => return refuse("forbidden", StatusCode::FORBIDDEN, cause),
        Refusal::IssuerUnreachable => {
            let cause = "the token cannot be checked, since the issuer's keys cannot be read";
            return with(
                RETRY_AFTER,
                "1",
                refuse("issuer", StatusCode::SERVICE_UNAVAILABLE, cause),
            );
        }
    };
    let mut parameters = Vec::new();
    if let Some(issuer) = issuer {
        parameters.extend(error.map(|error| format!(" error=\"{error}\"")));
        parameters.extend(metadata_url(issuer).map(|url| format!(" resource_metadata=\"{url}\"")));
        let scopes = Some(issuer.scopes.join(" ")).filter(|scopes| !scopes.is_empty());
        parameters.extend(scopes.map(|scopes| format!(" scope=\"{scopes}\"")));
    }
    let challenge = HeaderValue::try_from(format!("Bearer{}", parameters.join(",")));
    let reason = if status == StatusCode::FORBIDDEN { "forbidden" } else { "token" };
    let mut reply = refuse(reason, status, cause);
    reply.headers_mut().extend(challenge.ok().map(|value| (WWW_AUTHENTICATE, value)));
    reply
}
