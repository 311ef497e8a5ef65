//! Keeps a listed name from leading into a private network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

const fn v4(octets: [u8; 4], bits: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), bits)
}

const fn v6(first: u16, second: u16, bits: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), bits)
}

const PRIVATE_V4: [Ipv4Net; 15] = [
    v4([0, 0, 0, 0], 8),        // this host
    v4([10, 0, 0, 0], 8),       // private use
    v4([100, 64, 0, 0], 10),    // carrier-grade NAT
    v4([127, 0, 0, 0], 8),      // loopback
    v4([168, 63, 129, 16], 32), // Azure's host services
    v4([169, 254, 0, 0], 16),   // link-local, with cloud metadata services
    v4([172, 16, 0, 0], 12),    // private use
    v4([192, 0, 0, 0], 24),     // protocol assignments
    v4([192, 0, 2, 0], 24),     // documentation
    v4([192, 88, 99, 0], 24),   // 6to4 relays
    v4([192, 168, 0, 0], 16),   // private use
    v4([198, 18, 0, 0], 15),    // benchmarking
    v4([198, 51, 100, 0], 24),  // documentation
    v4([203, 0, 113, 0], 24),   // documentation
    v4([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];
const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
const PRIVATE_WITHIN_GLOBAL_V6: [Ipv6Net; 4] = [
    v6(0x2001, 0, 23),     // protocol assignments, with Teredo
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x2002, 0, 16),     // 6to4, which wraps any IPv4 address
    v6(0x3fff, 0, 20),     // documentation
];
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => !PRIVATE_V4.iter().any(|network| network.contains(&v4)),
        IpAddr::V6(v6) if NAT64.contains(&v6) => {
            is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
        }
        IpAddr::V6(v6) => {
            GLOBAL_V6.contains(&v6)
                && !PRIVATE_WITHIN_GLOBAL_V6.iter().any(|network| network.contains(&v6))
        }
    }
}

/// A resolver that yields only permitted addresses. The client connects to the very addresses
/// that were checked, so a name cannot change in between.
#[derive(Clone)]
pub struct AddressGuard {
    listed: Arc<[IpNet]>,
}

impl AddressGuard {
    pub fn new(listed: &[String]) -> Result<Self> {
        let parse = |text: &String| {
            let network = text.parse().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.into()));
            network.with_context(|| format!("{text:?} is no address or network, like 10.0.0.0/8"))
        };
        Ok(Self { listed: listed.iter().map(parse).collect::<Result<_>>()? })
    }

    fn permits(&self, address: IpAddr) -> bool {
        is_public(address) || self.listed.iter().any(|net| net.contains(&address.to_canonical()))
    }
}

impl Resolve for AddressGuard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let name = name.as_str();
            let found = tokio::net::lookup_host((name, 0)).await?;
            let permitted: Vec<SocketAddr> = found.filter(|at| guard.permits(at.ip())).collect();
            if permitted.is_empty() {
                let cause = "a private address that `private_addresses` does not list";
                return Err(format!("{name} resolves to {cause}").into());
            }
            Ok(Box::new(permitted.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(list: &str) -> impl Iterator<Item = IpAddr> {
        list.split_whitespace().map(|text| text.parse().unwrap())
    }

    #[test]
    fn private_addresses_are_known_in_every_form() {
        let private = "0.0.0.0 10.255.255.255 100.64.0.1 127.0.0.2 169.254.169.254 172.31.0.1
            168.63.129.16 192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1
            ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1
            fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        for address in addresses(private) {
            assert!(!is_public(address), "{address}");
        }
    }

    #[test]
    fn their_neighbours_are_public() {
        let public = "9.255.255.255 11.0.0.0 100.128.0.0 172.15.255.255 172.32.0.0 192.169.0.0
            223.255.255.255 ::ffff:11.0.0.1 64:ff9b::b00:1 2001:200::1 2a00::1";
        for address in addresses(public) {
            assert!(is_public(address), "{address}");
        }
    }

    #[test]
    fn a_listing_permits_only_what_it_names() {
        let guard = AddressGuard::new(&["10.1.0.0/16".into(), "::1".into()]).unwrap();
        assert!(addresses("10.1.2.3 ::ffff:10.1.2.3 ::1").all(|address| guard.permits(address)));
        assert!(!addresses("10.2.0.1 127.0.0.1").any(|address| guard.permits(address)));
        assert!(AddressGuard::new(&["intranet".into()]).is_err());
    }
}
