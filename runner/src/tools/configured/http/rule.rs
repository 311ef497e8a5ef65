//! One entry of the allow-list, and whether it covers a request.

use std::fmt;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode;
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Client, Method};
use url::Url;

use super::address::AddressGuard;
use crate::config::{Config, HttpRule};
use crate::tools::configured::identity;
use crate::tools::configured::secrets::Secrets;
use crate::web;

/// The headers that code may always set. Many others change what a request means to some server,
/// as `Host` and `X-HTTP-Method-Override` do, and so would undo the allow-list.
const CODE_HEADERS: [&str; 8] = [
    "accept",
    "accept-language",
    "content-type",
    "idempotency-key",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-unmodified-since",
];

pub struct Rule {
    url: Url,
    methods: Vec<Method>,
    /// What the runner adds to each request.
    pub headers: HeaderMap,
    pub is_told_identity: bool,
    code_headers: Vec<HeaderName>,
    guard: AddressGuard,
    /// Built at the first request, so that start-up never waits for certificates.
    client: OnceLock<Result<Client, String>>,
}

impl Rule {
    pub fn new(declared: &HttpRule, config: &Config, secrets: &mut Secrets) -> Result<Self> {
        let url = web::parse_url(&declared.url)?;
        ensure!(
            url.query().is_none() && url.fragment().is_none() && !url.as_str().contains('*'),
            "the URL must be an origin and a path, with no query, fragment or wildcard"
        );
        let code_headers = declared.code_headers.iter().map(|name| web::header_name(name));
        Ok(Self {
            url,
            methods: declared.methods.iter().map(|name| method(name)).collect::<Result<_>>()?,
            headers: web::headers(&declared.headers, config, |secret| secrets.add(secret))?,
            is_told_identity: declared.identify,
            code_headers: code_headers.collect::<Result<_>>()?,
            guard: AddressGuard::new(&declared.private_addresses)?,
            client: OnceLock::new(),
        })
    }

    pub fn covers(&self, method: &Method, url: &Url) -> bool {
        let prefix = self.url.path();
        let below = |rest: &str| rest.is_empty() || rest.starts_with('/') || prefix.ends_with('/');
        self.methods.contains(method)
            && url.origin() == self.url.origin()
            && url.path().strip_prefix(prefix).is_some_and(below)
            && !may_climb(url.path())
    }

    /// Of the rules that cover a request, the one with the highest applies.
    pub fn specificity(&self) -> usize {
        self.url.path().len()
    }

    pub fn lets_code_set(&self, name: &HeaderName) -> bool {
        let is_listed = CODE_HEADERS.contains(&name.as_str()) || self.code_headers.contains(name);
        is_listed && *name != identity::HEADER
    }

    pub fn client(&self) -> Result<&Client, String> {
        let build = || web::client_for(&self.url).dns_resolver(self.guard.clone()).build();
        self.client.get_or_init(|| build().map_err(web::explain)).as_ref().map_err(String::clone)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let methods: Vec<_> = self.methods.iter().map(Method::as_str).collect();
        write!(f, "{} {}", methods.join("|"), self.url)
    }
}

pub fn method(name: &str) -> Result<Method> {
    let method = name.to_ascii_uppercase().parse().ok();
    method.with_context(|| format!("{name:?} is not an HTTP method"))
}

/// Parsing has resolved plain `..` steps. Servers find more: some decode `%2F`, some decode twice,
/// and some drop what follows a `;`.
fn may_climb(path: &str) -> bool {
    let mut path = path.as_bytes().to_vec();
    for _ in 0..4 {
        let decoded: Vec<u8> = percent_decode(&path).collect();
        if decoded == path {
            let mut steps = path.split(|byte| b"/\\;?#\0".contains(byte));
            return steps.any(|step| step.trim_ascii() == b"..");
        }
        path = decoded;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(listed: &str, method: Method, url: &str) -> bool {
        let declared = toml::from_str(&format!("url = {listed:?}")).unwrap();
        let rule = Rule::new(&declared, &Config::default(), &mut Secrets::default()).unwrap();
        web::parse_url(url).is_ok_and(|url| rule.covers(&method, &url))
    }

    #[test]
    fn a_rule_covers_its_path_and_what_lies_below() {
        for url in [
            "https://api.test/v1",
            "https://API.test:443/v1/users?next=../x",
            "https://api.test/v1/group%2Fproject",
            "https://api.test/v1/a..b/100%25",
            "https://api.test/other/../v1/users",
        ] {
            assert!(covers("https://api.test/v1", Method::GET, url), "{url}");
        }
        assert!(covers("https://api.test", Method::GET, "https://api.test/any"));
    }

    #[test]
    fn a_rule_covers_nothing_else() {
        assert!(!covers("https://api.test/v1", Method::POST, "https://api.test/v1"));
        for url in [
            "http://api.test/v1",
            "https://api.test:8443/v1",
            "https://api.test.other.test/v1",
            "https://api.test@other.test/v1",
            "https://user@api.test/v1",
            "blob:https://api.test/v1",
            "https://api.test/v1beta",
            "https://api.test/v1/../admin",
            "https://api.test/v1/%2e%2E/admin",
            "https://api.test/v1\\..\\admin",
            "https://api.test/v1/..%2fadmin",
            "https://api.test/v1/..%5Cadmin",
            "https://api.test/v1/%252e%252e/admin",
            "https://api.test/v1/..;x/admin",
        ] {
            assert!(!covers("https://api.test/v1", Method::GET, url), "{url}");
        }
    }
}
