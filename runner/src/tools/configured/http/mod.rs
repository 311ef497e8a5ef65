//! A tool that makes HTTP requests within an allow-list, adding credentials that code never sees.

mod address;
mod message;
mod rule;

use std::sync::Arc;

use anyhow::{Context, Result};
use reqwest::header::LOCATION;
use reqwest::{Method, Response, StatusCode};

use self::message::Request;
use self::rule::Rule;
use super::answer::Bounds;
use super::identity::Identity;
use super::secrets::Secrets;
use crate::config::{Config, HttpTool};
use crate::json::Json;
use crate::tools::spec::ToolSpec;
use crate::tools::timeout::within;
use crate::{offload, web};

const MAX_REDIRECTS: usize = 5;

pub struct Fetcher {
    rules: Vec<Rule>,
    secrets: Secrets,
    bounds: Bounds,
}

pub fn declare(name: &str, declared: &HttpTool, config: &Config) -> Result<(ToolSpec, Fetcher)> {
    let mut secrets = Secrets::default();
    let rules = declared.allow.iter().zip(1..).map(|(rule, number)| {
        Rule::new(rule, config, &mut secrets).with_context(|| format!("entry {number} of `allow`"))
    });
    let rules = rules.collect::<Result<_>>()?;
    let bounds = Bounds::new(declared.timeout_seconds, declared.output_bytes);
    let fetcher = Fetcher { rules, secrets, bounds };
    let description = format!(
        "{} {} Allowed, with the paths below them: {}.",
        declared.description.as_deref().unwrap_or("Makes an HTTP request."),
        message::RETURNS,
        fetcher.allowed()
    );
    let spec = ToolSpec {
        timeout_seconds: None,
        checks_arguments: false,
        name: name.into(),
        description: Some(description),
        input_schema: Some(message::input_schema()),
        output_schema: None,
        requires_approval: declared.requires_approval,
    };
    Ok((spec, fetcher))
}

impl Fetcher {
    pub async fn call(
        self: &Arc<Self>,
        arguments: Json,
        identity: &Identity,
    ) -> Result<Json, String> {
        match within(self.bounds.timeout, self.fetch(arguments, identity)).await {
            Ok(answer) => Ok(answer),
            Err(why) => {
                let fetcher = self.clone();
                Err(offload::if_large(why.len(), move || fetcher.secrets.mask_text(why)).await)
            }
        }
    }

    async fn fetch(self: &Arc<Self>, arguments: Json, identity: &Identity) -> Result<Json, String> {
        let parsed =
            offload::if_large(arguments.as_str().len(), move || Request::parse(&arguments));
        let mut request = parsed.await.map_err(web::explain)?;
        let mut rule = self.rule_for(&request)?;
        if let Some(name) = request.headers.keys().find(|name| !rule.lets_code_set(name)) {
            return Err(format!("code may not set the header {name}"));
        }
        for _ in 0..=MAX_REDIRECTS {
            let response = send(rule, &request, identity).await?;
            if !redirect(&mut request, &response)? {
                return self.read(response).await;
            }
            rule = self.rule_for(&request).map_err(|refusal| format!("redirected: {refusal}"))?;
        }
        Err(format!("more than {MAX_REDIRECTS} redirects"))
    }

    fn rule_for(&self, Request { method, url, .. }: &Request) -> Result<&Rule, String> {
        let covering = self.rules.iter().filter(|rule| rule.covers(method, url));
        covering.max_by_key(|rule| rule.specificity()).ok_or_else(|| {
            // A redirect's query is often a signature, which is a credential too.
            let place = &url[..url::Position::AfterPath];
            format!("{method} {place} is not allowed; the allow-list is {}", self.allowed())
        })
    }

    fn allowed(&self) -> String {
        self.rules.iter().map(Rule::to_string).collect::<Vec<_>>().join(", ")
    }

    async fn read(self: &Arc<Self>, mut response: Response) -> Result<Json, String> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            if body.len() + chunk.len() > self.bounds.output_bytes {
                return Err(self.bounds.too_large());
            }
            body.extend_from_slice(&chunk);
        }
        let (fetcher, bytes) = (self.clone(), body.len());
        Ok(offload::if_large(bytes, move || message::answer(&response, &body, &fetcher.secrets))
            .await)
    }
}

async fn send(rule: &Rule, request: &Request, identity: &Identity) -> Result<Response, String> {
    let mut sending = rule.client()?.request(request.method.clone(), request.url.clone());
    for (name, value) in request.headers.iter().filter(|(name, _)| rule.lets_code_set(name)) {
        sending = sending.header(name, value);
    }
    if let Some(body) = &request.body {
        sending = sending.body(body.clone());
    }
    sending = sending.headers(rule.headers.clone());
    if rule.is_told_identity {
        sending = sending.headers(identity.headers());
    }
    sending.send().await.map_err(failure)
}

/// Turns `request` into the one that `response` redirects to, if it does.
fn redirect(request: &mut Request, response: &Response) -> Result<bool, String> {
    let status = response.status();
    let location = response.headers().get(LOCATION);
    let Some(location) = location.filter(|_| matches!(status.as_u16(), 301..=303 | 307 | 308))
    else {
        return Ok(false);
    };
    let target = request.url.join(&String::from_utf8_lossy(location.as_bytes()));
    request.url = target
        .map_err(anyhow::Error::from)
        .and_then(|url| web::parse_url(url.as_str()))
        .map_err(|error| format!("redirected: {error:#}"))?;
    let becomes_get = match status {
        StatusCode::SEE_OTHER => request.method != Method::HEAD,
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => request.method == Method::POST,
        _ => false,
    };
    if becomes_get {
        request.method = Method::GET;
        request.body = None;
        request.headers.remove(reqwest::header::CONTENT_TYPE);
    }
    Ok(true)
}

fn failure(error: reqwest::Error) -> String {
    format!("the request failed: {}", anyhow::Error::from(error.without_url()).root_cause())
}
