//! The keys under `[http]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::issuer::{Issuer, Role};
use super::validate::{Invalid, Key};

/// How `codeward mcp --http` serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// Bearer tokens, by the name that policies and the audit log see.
    pub tokens: BTreeMap<String, Token>,
    /// An OpenID Connect issuer whose JWTs are accepted too.
    pub issuer: Option<Issuer>,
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
            issuer: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            body_bytes: 4 << 20,
            client_timeout_seconds: 30.0,
            connections: 2048,
        }
    }
}

/// A static bearer token, kept in either a file or a variable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "`file` or `variable`, in a table")]
pub struct Token {
    /// The file that holds it.
    pub file: Option<PathBuf>,
    /// The runner's environment variable that holds it.
    pub variable: Option<String>,
    /// What its bearer may do.
    pub role: Role,
    /// The profile of its runs; the top level if absent. An approver reviews only this one's runs.
    pub profile: Option<String>,
    /// The labels of its runs. An approver reviews only runs that have them.
    pub labels: BTreeMap<String, String>,
    /// It is for the operator's endpoints, and runs no code.
    pub operator: bool,
}

impl Http {
    pub(super) fn token_files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.tokens.values_mut().filter_map(|token| token.file.as_mut())
    }

    pub(super) fn validate(&self, key: &Key) -> Result<(), Invalid> {
        for (name, token) in &self.tokens {
            let key = key.name("tokens").name(name);
            let is_kept_once = token.file.is_some() != token.variable.is_some();
            key.require(is_kept_once, "needs either `file` or `variable`")?;
            let is_for_runs = token.profile.is_some() || !token.labels.is_empty();
            let problem = "is an operator's, which runs no code, so it takes no profile or labels";
            key.require(!(token.operator && is_for_runs), problem)?;
            let problem = "cannot be both an operator's and an approver's";
            key.require(!(token.operator && token.role == Role::Approver), problem)?;
            let could_be_mistaken = self.issuer.is_some() && name.starts_with(Issuer::PREFIX);
            let problem = format_args!("is named like a caller of `http.issuer`");
            key.require(!could_be_mistaken, problem)?;
        }
        if let Some(issuer) = &self.issuer {
            issuer.validate(&key.name("issuer"))?;
        }
        key.name("body_bytes").within(self.body_bytes, 1024..=1 << 30)?;
        key.name("client_timeout_seconds").seconds(self.client_timeout_seconds)?;
        key.name("connections").within(self.connections, 1..=1_000_000)
    }
}
