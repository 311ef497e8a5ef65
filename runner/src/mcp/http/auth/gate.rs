//! Names the bearer of a token by the configuration now in force, and tells when that no longer holds.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hyper::header::{AUTHORIZATION, HeaderMap};
use serde_json::Value;
use tokio::sync::watch;

use super::bearer::Bearer;
use super::keys::Keys;
use super::refusal::Refusal;
use super::tokens::{Tokens, mounts};
use super::{claims, jwt, signature};
use crate::config::{Config, Issuer};
use crate::mcp::http::site::only;
use crate::offload;

const TOKEN_REFRESH: Duration = Duration::from_millis(400);
/// A file that is written in place is empty for a moment, which must not end its token's runs.
const SECOND_LOOK: Duration = Duration::from_millis(200);

pub struct Gate(watch::Sender<Arc<Rules>>);

struct Rules {
    config: Arc<Config>,
    tokens: Tokens,
    /// Present if an issuer is configured.
    keys: Option<Arc<Keys>>,
}

/// What a request has proved. Neither a new secret nor a JWT's expiry undoes that.
enum Proof {
    Token { name: String },
    Jwt { claims: Value, issuer: String, audience: String },
}

impl Gate {
    /// Reads the tokens at start-up, when any fault is an error.
    pub fn open(config: Arc<Config>) -> Result<Self> {
        config.validate()?;
        ensure!(
            !config.http.tokens.is_empty() || config.http.issuer.is_some(),
            "serving on HTTP needs a bearer token: pass --token-file or --token-variable, or \
             configure [http.tokens] or [http.issuer]"
        );
        let choices = config.http.issuer.iter().flat_map(|issuer| &issuer.profiles);
        let mut named = choices.filter_map(|choice| choice.profile.as_ref());
        if let Some(unknown) = named.find(|name| !config.profiles.contains_key(*name)) {
            bail!("http.issuer.profiles: {}", config.no_such_profile(unknown));
        }
        match Tokens::read(&config, &mounts(&config), None) {
            (tokens, None) => Ok(Self(watch::Sender::new(Rules::new(config, tokens, None)))),
            (_, Some(fault)) => bail!(fault),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.0.borrow().config.clone()
    }

    pub async fn identify(&self, headers: &HeaderMap) -> Result<Bearer, Refusal> {
        let credentials = only(headers, AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token = bearer.ok_or(Refusal::Missing)?.1.trim_start();
        let rules = self.0.borrow().clone();
        let proof = rules.check(token).await?;
        // The rules may have changed while keys were read.
        let mut later = self.0.subscribe();
        let bearer = later.borrow().bearer(&proof)?;
        let Bearer::Caller(identity) = bearer else { return Ok(bearer) };
        let first = identity.clone();
        Ok(Bearer::Caller(identity.until(async move {
            let holds = |rules: &Rules| match rules.bearer(&proof) {
                Ok(Bearer::Caller(now)) => now.continues(&first),
                _ => false,
            };
            if later.wait_for(|rules| !holds(rules)).await.is_err() {
                std::future::pending().await
            }
        })))
    }

    /// Follows the configuration, and the tokens' files.
    pub async fn follow(&self, mut configuration: watch::Receiver<Arc<Config>>) -> Infallible {
        let (mut reported, mut hosts) = (None, Arc::new(mounts(&self.config())));
        loop {
            let (config, old) =
                (configuration.borrow_and_update().clone(), self.0.borrow().clone());
            let is_new = !Arc::ptr_eq(&config, &old.config);
            if is_new {
                let config = config.clone();
                hosts = Arc::new(offload::run(move || mounts(&config)).await);
            }
            let read = || {
                let (config, hosts, old) = (config.clone(), hosts.clone(), old.clone());
                offload::run(move || Tokens::read(&config, &hosts, Some(&old.tokens)))
            };
            let (mut tokens, mut fault) = read().await;
            if fault.is_some() && tokens != old.tokens {
                tokio::time::sleep(SECOND_LOOK).await;
                (tokens, fault) = read().await;
            }
            if let Some(error) = fault.as_ref().filter(|_| fault != reported) {
                tracing::error!(error, "a bearer token is not accepted");
            }
            reported = fault;
            let has_files = config.http.tokens.values().any(|token| token.file.is_some());
            if tokens != old.tokens || config.http != old.config.http {
                tracing::info!("the bearer tokens have changed");
            }
            if tokens != old.tokens || is_new {
                self.0.send_replace(Rules::new(config, tokens, Some(&old)));
            }
            tokio::select! {
                () = tokio::time::sleep(TOKEN_REFRESH), if has_files => {}
                Ok(()) = configuration.changed() => {}
                else => return std::future::pending().await,
            }
        }
    }
}

impl Rules {
    fn new(config: Arc<Config>, tokens: Tokens, old: Option<&Self>) -> Arc<Self> {
        let keys = config.http.issuer.as_ref().map(|issuer| {
            signature::install();
            let is_same = |(was, _): &(&Issuer, _)| {
                (&was.url, was.refresh_seconds) == (&issuer.url, issuer.refresh_seconds)
            };
            let kept = old.and_then(Self::issuer).filter(is_same);
            kept.map_or_else(|| Keys::follow(issuer).into(), |(_, keys)| keys.clone())
        });
        Arc::new(Self { config, tokens, keys })
    }

    fn issuer(&self) -> Option<(&Issuer, &Arc<Keys>)> {
        self.config.http.issuer.as_ref().zip(self.keys.as_ref())
    }

    async fn check(&self, token: &str) -> Result<Proof, Refusal> {
        if let Some(name) = self.tokens.name_of(token) {
            return Ok(Proof::Token { name: name.into() });
        }
        let (issuer, keys) = self.issuer().ok_or(Refusal::Invalid("the token is not known"))?;
        let claims = jwt::verify(token, issuer, keys).await?;
        Ok(Proof::Jwt {
            claims,
            issuer: issuer.url.clone(),
            audience: jwt::audience(issuer).into(),
        })
    }

    fn bearer(&self, proof: &Proof) -> Result<Bearer, Refusal> {
        let (http, revoked) = (&self.config.http, Refusal::Invalid("the token was revoked"));
        match proof {
            Proof::Token { name } => {
                let token = http.tokens.get(name).filter(|_| self.tokens.has(name));
                Ok(Bearer::of_static(name.clone(), token.ok_or(revoked)?.clone()))
            }
            Proof::Jwt { claims, issuer, audience } => {
                let is_same = |now: &&Issuer| now.url == *issuer && jwt::audience(now) == audience;
                let issuer = http.issuer.as_ref().filter(is_same).ok_or(revoked)?;
                let bearer = claims::bearer(claims, issuer)?;
                if let Bearer::Caller(caller) = &bearer
                    && let Some(name) = &caller.profile
                    && !self.config.profiles.contains_key(name)
                {
                    return Err(Refusal::Forbidden(format!("the profile {name:?} is gone")));
                }
                Ok(bearer)
            }
        }
    }
}
