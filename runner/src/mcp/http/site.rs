//! The checks of `Host` and `Origin`.

use std::net::IpAddr;

use hyper::header::{HOST, HeaderMap, HeaderName, ORIGIN};
use hyper::http::uri::Authority;

use crate::config::Http;

/// A header's value, unless it came twice.
pub fn only(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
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
