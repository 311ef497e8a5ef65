//! The keys under `[http.issuer]`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::validate::{Invalid, Key};

/// An OpenID Connect issuer, and what the claims of its tokens mean here.
///
/// A claim is named as it is in the token. One inside another is named by a JSON Pointer, such as
/// `/realm_access/roles`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// Exactly as in its tokens' `iss`.
    pub url: String,
    /// The MCP endpoint's URL, as clients know it.
    pub resource: String,
    /// What a token's `aud` must hold; `resource` if absent.
    #[serde(default)]
    pub audience: Option<String>,
    /// A token must have all of these.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The claim that names the caller.
    #[serde(default = "subject")]
    pub caller: String,
    /// For each label, the claim that gives its value.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The first that matches a token gives its profile. If there are any, one must match.
    #[serde(default)]
    pub profiles: Vec<ProfileChoice>,
    /// How often the issuer's keys are read again.
    #[serde(default = "five_minutes")]
    pub refresh_seconds: f64,
}

/// Gives a role and a profile to the tokens that have certain claims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProfileChoice {
    /// Each claim must be this value, or a list that holds it.
    pub claims: BTreeMap<String, String>,
    /// The top level if absent. An approver reviews only this one's runs, or else those of all.
    #[serde(default)]
    pub profile: Option<String>,
    /// What the bearer may do.
    #[serde(default)]
    pub role: Role,
    /// The labels in which a run must match an approver's token; all of the issuer's if absent.
    #[serde(default)]
    pub same_labels: Option<Vec<String>>,
}

/// What the bearer of a token may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Runs code.
    #[default]
    Caller,
    /// Answers the questions that need a reviewer, and runs no code.
    Approver,
}

fn subject() -> String {
    "sub".into()
}

fn five_minutes() -> f64 {
    300.0
}

impl Issuer {
    /// Starts the name of each of its callers, so that none can pass for a static token.
    pub const PREFIX: &str = "oidc:";

    /// Whether nobody on the network could swap the keys that come from `url`.
    pub(crate) fn is_safe_source(url: &Url) -> bool {
        let is_local = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        url.scheme() == "https" || (url.scheme() == "http" && is_local)
    }

    pub(super) fn validate(&self, key: &Key) -> Result<(), Invalid> {
        let is_safe = Self::is_safe_source(&key.name("url").url(&self.url)?);
        key.name("url").require(is_safe, "must start with https://, unless it is on loopback")?;
        key.name("resource").url(&self.resource)?;
        key.name("audience").require(self.audience.as_deref() != Some(""), "cannot be empty")?;
        key.name("caller").require(!self.caller.is_empty(), "must name a claim")?;
        for (index, scope) in self.scopes.iter().enumerate() {
            // RFC 6749, section 3.3. It also keeps a scope inside the quotes of a header.
            let allowed = |byte: u8| byte.is_ascii_graphic() && !b"\"\\".contains(&byte);
            let is_scope = !scope.is_empty() && scope.bytes().all(allowed);
            let problem = "must be one word of ASCII, without quotes or backslashes";
            key.name("scopes").index(index).require(is_scope, problem)?;
        }
        for (index, choice) in self.profiles.iter().enumerate() {
            let Some(labels) = &choice.same_labels else { continue };
            let key = key.name("profiles").index(index).name("same_labels");
            key.require(choice.role == Role::Approver, "needs `role = \"approver\"`")?;
            let are_known = labels.iter().all(|label| self.labels.contains_key(label));
            key.require(are_known, "can name only labels of `http.issuer.labels`")?;
        }
        key.name("refresh_seconds").within(self.refresh_seconds, 1.0..=3600.0)
    }
}
