//! The keys under `[http]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::validate::{Invalid, Key};

/// How `codeward mcp --http` serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// Bearer tokens, by the name that policies and the audit log see.
    pub tokens: BTreeMap<String, Token>,
    /// Values of `Host` to accept besides loopback and the listening address.
    pub allowed_hosts: Vec<String>,
    /// Values of `Origin` to accept. A request without one is always accepted.
    pub allowed_origins: Vec<String>,
    /// The largest request body.
    pub body_bytes: usize,
    /// How long a client may take to send its headers, to send its body, or to read a response.
    pub client_timeout_seconds: f64,
    /// Open connections; further ones are told that the server is busy.
    pub connections: usize,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            tokens: BTreeMap::new(),
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            body_bytes: 4 << 20,
            client_timeout_seconds: 30.0,
            connections: 2048,
        }
    }
}

/// Where a bearer token is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Token {
    /// In a file.
    File(PathBuf),
    /// In one of the runner's environment variables.
    Variable(String),
}

impl Http {
    pub(super) fn token_files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.tokens.values_mut().filter_map(|token| match token {
            Token::File(file) => Some(file),
            Token::Variable(_) => None,
        })
    }

    pub(super) fn validate(&self, key: &Key) -> Result<(), Invalid> {
        key.name("body_bytes").within(self.body_bytes, 1024..=1 << 30)?;
        key.name("client_timeout_seconds").seconds(self.client_timeout_seconds)?;
        key.name("connections").within(self.connections, 1..=1_000_000)
    }
}
