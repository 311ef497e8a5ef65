//! A request and a response as code sees them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, SET_COOKIE};
use reqwest::{Method, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::rule;
use crate::json::Json;
use crate::tools::configured::answer::parse_json;
use crate::tools::configured::secrets::Secrets;
use crate::web;

pub const RETURNS: &str = "Returns {\"status\", \"headers\", \"body\"} whatever the status. The \
    body is parsed if it is JSON, and otherwise text; binary data is in \"body_base64\" instead.";

pub fn input_schema() -> Json {
    Json::of(&json!({
        "type": "object",
        "properties": {
            "url": {"type": "string"},
            "method": {"type": "string", "default": "GET"},
            "params": {
                "type": "object",
                "description": "Added to the URL's query.",
                "additionalProperties": {"type": ["string", "number", "boolean"]},
            },
            "headers": {"type": "object", "additionalProperties": {"type": "string"}},
            "json": {"description": "Sent as a JSON body."},
            "body": {"type": "string", "description": "Sent as it is."},
        },
        "required": ["url"],
        "additionalProperties": false,
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    url: String,
    method: Option<String>,
    #[serde(default)]
    params: BTreeMap<String, Json>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    json: Option<Json>,
    body: Option<String>,
}

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
}

impl Request {
    pub fn parse(arguments: &Json) -> Result<Self> {
        let given: Arguments = arguments.to()?;
        let mut url = web::parse_url(&given.url)?;
        for (name, value) in &given.params {
            let text = value.to::<String>().unwrap_or_else(|_| value.as_str().into());
            url.query_pairs_mut().append_pair(name, &text);
        }
        let mut headers = HeaderMap::new();
        for (name, value) in &given.headers {
            let value = value.parse().with_context(|| format!("header {name:?}"))?;
            headers.try_insert(web::header_name(name)?, value)?;
        }
        let body = match (given.json, given.body) {
            (Some(_), Some(_)) => bail!("give either `json` or `body`, not both"),
            (Some(json), None) => {
                let media_type = HeaderValue::from_static("application/json");
                headers.try_entry(CONTENT_TYPE)?.or_try_insert(media_type)?;
                Some(json.as_str().to_owned())
            }
            (None, body) => body,
        };
        let method = rule::method(given.method.as_deref().unwrap_or("GET"))?;
        Ok(Self { method, url, headers, body: body.map(Bytes::from) })
    }
}

#[derive(Serialize)]
struct Answer<'a> {
    status: u16,
    headers: BTreeMap<&'a str, String>,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
enum Body {
    #[serde(rename = "body")]
    Readable(Json),
    #[serde(rename = "body_base64")]
    Binary(String),
}

pub fn answer(response: &Response, body: &[u8], secrets: &Secrets) -> Json {
    let mut headers = BTreeMap::<&str, String>::new();
    // A cookie is a credential, traded for the configured one.
    for (name, value) in response.headers().iter().filter(|(name, _)| *name != SET_COOKIE) {
        let joined = headers.entry(name.as_str()).and_modify(|all| all.push_str(", ")).or_default();
        joined.push_str(&String::from_utf8_lossy(value.as_bytes()));
    }
    let is_json = headers.get(CONTENT_TYPE.as_str()).is_some_and(|value| {
        let media_type = value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        media_type.ends_with("/json") || media_type.ends_with("+json")
    });
    let parsed = is_json.then(|| parse_json(body).ok()).flatten();
    let body = match parsed.or_else(|| str::from_utf8(body).ok().map(Json::of)) {
        Some(readable) => Body::Readable(readable),
        None => Body::Binary(BASE64_STANDARD.encode(secrets.mask_bytes(body))),
    };
    secrets.mask_json(Json::of(&Answer { status: response.status().as_u16(), headers, body }))
}
