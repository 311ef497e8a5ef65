//! Requests that the runner makes: for tools, to an issuer of tokens, and to a collector of traces.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::config::{Config, Header};

/// A client for one origin. It follows no redirect, which would carry credentials elsewhere, and
/// uses no proxy, which would resolve names out of the address check's sight.
pub fn client_for(url: &Url) -> reqwest::ClientBuilder {
    // This fails only if a provider is installed already.
    #[cfg(target_os = "linux")]
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder()
        .user_agent(concat!("codeward/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    match url.scheme() {
        // Reading the system's certificates is slow, and fails where there are none.
        "http" => builder.tls_certs_only([]),
        _ => builder,
    }
}

/// Parses an `http` or `https` URL that holds no credentials.
pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).context("the URL is not valid")?;
    ensure!(
        matches!(url.scheme(), "http" | "https"),
        "the URL must start with http:// or https://"
    );
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "the URL must not hold a user name or password"
    );
    Ok(url)
}

pub fn header_name(name: &str) -> Result<HeaderName> {
    name.parse().ok().with_context(|| format!("{name:?} is not a header's name"))
}

/// The configured headers, with their credentials read. `found` is told of each credential.
pub fn headers(
    declared: &BTreeMap<String, Header>,
    config: &Config,
    mut found: impl FnMut(&str),
) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, header) in declared {
        let text = match header {
            Header::Text(text) => text.clone(),
            Header::Secret { variable, prefix } => {
                let secret = config.secret(variable).with_context(|| format!("header {name}"))?;
                found(&secret);
                format!("{prefix}{secret}")
            }
        };
        let mut value = HeaderValue::try_from(text)
            .with_context(|| format!("the value of header {name} holds a control character"))?;
        value.set_sensitive(matches!(header, Header::Secret { .. }));
        headers.insert(header_name(name)?, value);
    }
    Ok(headers)
}

/// An error with its causes, which is where HTTP libraries keep the useful part.
pub fn explain(error: impl Into<anyhow::Error>) -> String {
    format!("{:#}", error.into())
}
