//! Speaks to a server's endpoints for reviewers.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{RequestBuilder, Response};
use url::Url;

use super::wire::{Listing, PATH, Said, Shown};
use crate::config::Issuer;
use crate::web;

const PATIENCE: Duration = Duration::from_secs(60);

/// A reviewer's line to one server.
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
}

impl Client {
    /// `url` is the server's, with or without its `/mcp`.
    pub fn new(url: &str, token: String) -> Result<Self> {
        let mut base = web::parse_url(url)?;
        let in_the_clear = "the URL must start with https://, unless it is on loopback";
        ensure!(Issuer::is_safe_source(&base), in_the_clear);
        let is_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(is_word, "the token must be one word of ASCII");
        let root = base.path().trim_end_matches('/').trim_end_matches("/mcp");
        base.set_path(&format!("{root}{PATH}"));
        Ok(Self { http: web::client_for(&base).timeout(PATIENCE).build()?, base, token })
    }

    /// The questions that follow `after`, which is an earlier listing's `next`.
    pub async fn list(&self, after: Option<&str>) -> Result<Listing> {
        let mut url = self.base.clone();
        after.inspect(|after| _ = url.query_pairs_mut().append_pair("after", after));
        self.send(self.http.get(url)).await?.json().await.context("the answer is no listing")
    }

    /// One question, with its code and arguments.
    pub async fn show(&self, id: &str) -> Result<Shown> {
        let response = self.send(self.http.get(self.url_of(id)?)).await?;
        response.json().await.context("the answer is no question")
    }

    /// Approves or denies.
    pub async fn answer(&self, id: &str, approved: bool, reason: Option<String>) -> Result<()> {
        let request = self.http.post(self.url_of(id)?).json(&Said { approved, reason });
        self.send(request).await.map(drop)
    }

    fn url_of(&self, id: &str) -> Result<Url> {
        let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        ensure!(is_id, "{id:?} is not a question's id");
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{id}", self.base.path()));
        Ok(url)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.bearer_auth(&self.token).send().await?;
        let status = response.status();
        if !status.is_success() {
            bail!("{:.500} ({status})", response.text().await.unwrap_or_default().trim());
        }
        Ok(response)
    }
}
