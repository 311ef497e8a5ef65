//! Who may speak to the server: the checks of `Host`, `Origin` and the bearer token.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, ORIGIN};
use hyper::http::uri::Authority;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::config::{Config, Http, Token};

const SHORTEST_TOKEN: usize = 16;

/// The tokens' names and digests. Digests have one length, so comparing them reveals none.
#[derive(PartialEq)]
pub struct Tokens(Vec<(String, [u8; 32])>);

impl Tokens {
    /// Reads the tokens at start-up, when any fault is an error.
    pub fn load(config: &Config) -> Result<Self> {
        ensure!(
            !config.http.tokens.is_empty(),
            "serving on HTTP needs a bearer token: pass --token-file or --token-variable, or \
             configure [http.tokens]"
        );
        match Self::read(config) {
            (tokens, None) => Ok(tokens),
            (_, Some(fault)) => bail!(fault),
        }
    }

    /// The tokens that can be read now, and a fault, if any cannot. So removing a file revokes.
    pub fn read(config: &Config) -> (Self, Option<String>) {
        let (mut tokens, mut fault) = (Vec::new(), None);
        for (name, source) in &config.http.tokens {
            match read(source, config) {
                Ok(token) => tokens.push((name.clone(), <[u8; 32]>::from(Sha256::digest(token)))),
                Err(error) => fault = Some(format!("the token {name:?}: {error:#}")),
            }
        }
        let mut names = HashMap::new();
        for (name, digest) in tokens.clone() {
            if let Some(twin) = names.insert(digest, name.clone()) {
                fault = Some(format!("the tokens {twin:?} and {name:?} are the same"));
                tokens.retain(|(_, kept)| *kept != digest);
            }
        }
        (Self(tokens), fault)
    }

    /// The name of the token that a request bears.
    pub fn caller(&self, headers: &HeaderMap) -> Option<&str> {
        let (scheme, token) = only(headers, AUTHORIZATION)?.split_once(' ')?;
        let digest = Sha256::digest(token.trim_start());
        let matching = self.0.iter().filter(|(_, known)| known.ct_eq(&digest[..]).into());
        // `fold` looks at every token, wherever the match is.
        let found = matching.fold(None, |_, (name, _)| Some(name.as_str()));
        found.filter(|_| scheme.eq_ignore_ascii_case("bearer"))
    }
}

fn read(source: &Token, config: &Config) -> Result<String> {
    let token = match source {
        Token::Variable(variable) => config.secret(variable)?,
        Token::File(file) => {
            ensure!(
                !is_mounted(file, config),
                "{file:?} is inside a mount, where code can read it"
            );
            let text =
                std::fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
            text.trim_start_matches('\u{feff}').trim().to_owned()
        }
    };
    ensure!(token.len() >= SHORTEST_TOKEN, "it must have at least {SHORTEST_TOKEN} characters");
    ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "it must be one word of ASCII");
    Ok(token)
}

fn is_mounted(file: &Path, config: &Config) -> bool {
    let mut hosts = config.mounts.iter().filter_map(|mount| mount.host.canonicalize().ok());
    file.canonicalize().is_ok_and(|file| hosts.any(|host| file.starts_with(host)))
}

fn only(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// Refuses what a web page could send, from its own origin or through a name that it has pointed
/// at this server. `local` is the address that the client connected to.
pub fn check_site(headers: &HeaderMap, local: IpAddr, settings: &Http) -> Result<(), &'static str> {
    let listed = |list: &[String], value: &str| {
        list.iter().any(|entry| entry.trim_end_matches('/').eq_ignore_ascii_case(value))
    };
    let host = only(headers, HOST).and_then(|host| host.parse::<Authority>().ok());
    let known = host.is_some_and(|authority| {
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        name.eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|ip| {
                ip.is_loopback() || ip.is_unspecified() || ip == local.to_canonical()
            })
            || listed(&settings.allowed_hosts, name)
            || listed(&settings.allowed_hosts, authority.as_str())
    });
    if !known {
        return Err("this Host is not in `http.allowed_hosts`");
    }
    let origin = only(headers, ORIGIN);
    if headers.contains_key(ORIGIN) && !origin.is_some_and(|o| listed(&settings.allowed_origins, o))
    {
        return Err("this Origin is not in `http.allowed_origins`");
    }
    Ok(())
}
