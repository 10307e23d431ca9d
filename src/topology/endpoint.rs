//! A server's TCP address.

use std::fmt;
use std::net::IpAddr;

/// The longest name that DNS allows.
const MAX_HOST: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// A name in lower case, or an IP address without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// `None` for what Redis writes in place of an address that it does not know: `?`, or port 0.
    pub(super) fn new(host: &str, port: u16) -> Option<Self> {
        Some(Self { host: canonical_host(host).filter(|_| port != 0)?, port })
    }

    /// As Redis writes it in redirects and node lists: even IPv6 has no brackets.
    pub(super) fn bare(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(formatter, "[{}]:{}", self.host, self.port)
        } else {
            formatter.write_str(&self.bare())
        }
    }
}

/// One spelling for each host, or `None` if `text` is no host.
pub(super) fn canonical_host(text: &str) -> Option<String> {
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Some(ip.to_string());
    }
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    (is_name && (1..=MAX_HOST).contains(&text.len())).then(|| text.to_ascii_lowercase())
}

/// Splits `host:port` at its last colon. The host may be empty.
pub(super) fn split_address(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    Some((host, port.parse().ok()?))
}
