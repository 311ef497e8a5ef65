//! An issuer's public keys, followed as it rotates them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::config::Issuer;
use crate::{offload, web};

/// Strangers can name any key, so this is all that stands between them and the issuer.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(10);
/// How long the last keys count while the issuer cannot be reached.
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 60 * 60);
const TIMEOUT: Duration = Duration::from_secs(5);
const DOCUMENT_BYTES: usize = 1 << 20;

/// Dropping it stops the following.
pub struct Keys {
    latest: watch::Receiver<Arc<Reading>>,
    wanted: Arc<Notify>,
    _following: AbortOnDropHandle<Infallible>,
}

/// What was known after one attempt to read the keys.
#[derive(Default)]
pub struct Reading {
    keys: Vec<Key>,
    began: Option<Instant>,
    /// False if the attempt failed, and the keys are older.
    pub is_current: bool,
}

#[derive(Clone)]
struct Key {
    id: Option<String>,
    algorithm: Option<String>,
    key: DecodingKey,
}

impl Reading {
    /// The keys that could have signed a token with this header.
    pub fn candidates(&self, header: &Header) -> impl Iterator<Item = &DecodingKey> {
        let algorithm = format!("{:?}", header.alg);
        let fits = move |key: &&Key| {
            (header.kid.is_none() || key.id == header.kid)
                && key.key.family().algorithms().contains(&header.alg)
                && key.algorithm.as_ref().is_none_or(|only| *only == algorithm)
        };
        self.keys.iter().filter(fits).map(|key| &key.key)
    }
}

impl Keys {
    pub fn follow(issuer: &Issuer) -> Self {
        let (sender, latest) = watch::channel(Arc::default());
        let wanted = Arc::new(Notify::new());
        let period = Duration::from_secs_f64(issuer.refresh_seconds);
        let following = tokio::spawn(follow(issuer.url.clone(), period, sender, wanted.clone()));
        Self { latest, wanted, _following: AbortOnDropHandle::new(following) }
    }

    pub fn known(&self) -> Arc<Reading> {
        self.latest.borrow().clone()
    }

    /// Waits for a reading that begins after now. All who wait share one.
    pub async fn fresh(&self) -> Arc<Reading> {
        let (now, mut latest) = (Some(Instant::now()), self.latest.clone());
        self.wanted.notify_one();
        let reading = latest.wait_for(|reading| reading.began >= now).await;
        reading.map(|reading| reading.clone()).unwrap_or_default()
    }
}

async fn follow(
    issuer: String,
    period: Duration,
    latest: watch::Sender<Arc<Reading>>,
    wanted: Arc<Notify>,
) -> Infallible {
    let (mut last_read, mut reported) = (Instant::now(), None);
    loop {
        let began = Instant::now();
        let (keys, fault) = match read(&issuer).await {
            Ok(keys) => (keys, None),
            Err(error) => {
                let still_count = last_read.elapsed() < LONGEST_OUTAGE;
                let keys = if still_count { latest.borrow().keys.clone() } else { Vec::new() };
                (keys, Some(web::explain(error)))
            }
        };
        let is_current = fault.is_none();
        if is_current {
            last_read = began;
        } else if fault != reported {
            tracing::error!(issuer, error = fault, "the issuer's keys cannot be read");
        }
        reported = fault;
        latest.send_replace(Arc::new(Reading { keys, began: Some(began), is_current }));
        sleep(SHORTEST_PAUSE).await;
        let pause = if is_current { period } else { period.min(PAUSE_AFTER_FAULT) };
        let _ = timeout(pause.saturating_sub(SHORTEST_PAUSE), wanted.notified()).await;
    }
}

async fn read(issuer: &str) -> Result<Vec<Key>> {
    #[derive(Deserialize)]
    struct Discovery {
        issuer: String,
        jwks_uri: String,
    }
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<serde_json::Value>,
    }
    let address = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let found: Discovery = get(&address).await.context(address)?;
    ensure!(found.issuer == issuer, "it calls itself {:.200?}", found.issuer);
    let set: KeySet = get(&found.jwks_uri).await.context("its jwks_uri")?;
    Ok(set.keys.into_iter().filter_map(usable).collect())
}

/// A set may also hold keys for encryption, or of kinds that are unknown here.
fn usable(entry: serde_json::Value) -> Option<Key> {
    let algorithm = entry["alg"].as_str().map(str::to_owned);
    let jwk: Jwk = serde_json::from_value(entry).ok()?;
    let key = DecodingKey::from_jwk(&jwk).ok()?;
    let signs = jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
    let is_public = key.family() != AlgorithmFamily::Hmac;
    (signs && is_public).then_some(Key { id: jwk.common.key_id, algorithm, key })
}

async fn get<T: DeserializeOwned>(address: &str) -> Result<T> {
    let url = web::parse_url(address)?;
    ensure!(Issuer::is_safe_source(&url), "it must start with https://, unless it is on loopback");
    let builder = web::client_for(&url).timeout(TIMEOUT);
    // Building it reads the system's certificates.
    let client = offload::run(move || builder.build()).await?;
    let (mut response, mut body) = (client.get(url).send().await?, Vec::new());
    ensure!(response.status().is_success(), "it answered {}", response.status());
    while let Some(chunk) = response.chunk().await? {
        ensure!(body.len() + chunk.len() <= DOCUMENT_BYTES, "it is over {DOCUMENT_BYTES} bytes");
        body.extend_from_slice(&chunk);
    }
    Ok(serde_json::from_slice(&body)?)
}
