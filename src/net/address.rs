//! Where to listen or connect, as a user writes it.
//!
//! An address may arrive with a password in it, so no error ever repeats the text it was given.

use std::ffi::OsStr;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{TypedValueParser, ValueParserFactory};
use serde::Deserialize;

const REDIS_PORT: u16 = 6379;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum Address {
    /// `host` is a name or an IP address, without brackets.
    Tcp {
        host: String,
        port: u16,
        tls: bool,
    },
    Unix(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error(
        "an address may not hold a user or password: each client of the proxy sends its own \
         AUTH, and a survey reads KEYWEIR_PASSWORD"
    )]
    Credentials,
    #[error("the scheme must be redis://, rediss:// or unix://")]
    Scheme,
    #[error("an address may not hold a database or options: each client chooses its own")]
    Options,
    #[error("expected HOST:PORT, such as 127.0.0.1:6379, or unix:///PATH")]
    Form,
    #[error("an IPv6 address goes in brackets, such as [::1]:6379")]
    Brackets,
    #[error("the port must be a number from 0 to 65535")]
    Port,
    #[error("the admin port speaks plain HTTP: expected HOST:PORT or http://HOST:PORT")]
    AdminScheme,
}

impl Address {
    /// An admin port's address. Also takes the page's URL, as the log and a browser show it.
    pub fn admin(text: &str) -> Result<Self, AddressError> {
        let url = text.trim().strip_prefix("http://").and_then(|rest| rest.split('/').next());
        match url.unwrap_or(text).parse() {
            Ok(Self::Tcp { tls: true, .. }) | Err(AddressError::Scheme) => {
                Err(AddressError::AdminScheme)
            }
            other => other,
        }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self, Self::Tcp { tls: true, .. })
    }

    /// Parses `HOST:PORT`, or `HOST` alone where there is a `default_port`.
    fn tcp(text: &str, default_port: Option<u16>, tls: bool) -> Result<Self, AddressError> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
            _ => (text, None),
        };
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            // IPv4 too, so that `[$(POD_IP)]:9380` suits every pod.
            Some(inner) => inner.parse::<IpAddr>().or(Err(AddressError::Form))?.to_string(),
            None if host.contains(':') => return Err(AddressError::Brackets),
            None if is_host_name(host) => host.to_ascii_lowercase(),
            None => return Err(AddressError::Form),
        };
        let port = match port {
            Some(digits) => digits.parse().or(Err(AddressError::Port))?,
            None => default_port.ok_or(AddressError::Form)?,
        };
        Ok(Self::Tcp { host, port, tls })
    }
}

fn is_host_name(host: &str) -> bool {
    !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let scheme = scheme.to_ascii_lowercase();
        // A socket's path may hold an `@`, as systemd's instance directories do.
        let is_path = scheme == "unix" && rest.starts_with(['/', '.']);
        if (rest.contains('@') && !is_path) || rest.contains("password=") {
            return Err(AddressError::Credentials);
        }
        if rest.contains('?') {
            return Err(AddressError::Options);
        }
        match scheme.as_str() {
            "" => Self::tcp(rest, None, false),
            "unix" if rest.is_empty() => Err(AddressError::Form),
            "unix" => Ok(Self::Unix(rest.into())),
            "redis" | "rediss" => match rest.split_once('/').unwrap_or((rest, "")) {
                (server, "" | "0") => Self::tcp(server, Some(REDIS_PORT), scheme == "rediss"),
                _ => Err(AddressError::Options),
            },
            _ => Err(AddressError::Scheme),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp { host: address.ip().to_string(), port: address.port(), tls: false }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port, tls } => {
                let scheme = if *tls { "rediss://" } else { "" };
                match host.parse::<IpAddr>() {
                    Ok(ip) => write!(f, "{scheme}{}", SocketAddr::new(ip, *port)),
                    Err(_) => write!(f, "{scheme}{host}:{port}"),
                }
            }
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

/// Stands in for clap's own parser, whose errors quote the value.
#[derive(Clone, Copy, Debug)]
pub struct DiscreetParser(pub fn(&str) -> Result<Address, AddressError>);

impl ValueParserFactory for Address {
    type Parser = DiscreetParser;

    fn value_parser() -> DiscreetParser {
        DiscreetParser(Address::from_str)
    }
}

impl TypedValueParser for DiscreetParser {
    type Value = Address;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Address, clap::Error> {
        self.0(&value.to_string_lossy()).map_err(|cause| {
            let name = flag.and_then(clap::Arg::get_long).unwrap_or_default();
            let variable = flag.and_then(clap::Arg::get_env).map(OsStr::display);
            let variable = variable.map(|variable| format!(" ({variable})")).unwrap_or_default();
            let message = format!("invalid value for '--{name}'{variable}: {cause}\n");
            clap::Error::raw(clap::error::ErrorKind::ValueValidation, message).with_cmd(command)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_parses_and_prints_as_itself() {
        for (text, printed) in [
            ("127.0.0.1:6379", "127.0.0.1:6379"),
            (" Cache.Internal:7000\n", "cache.internal:7000"),
            ("[0:0::1]:6380", "[::1]:6380"),
            ("[10.0.0.7]:9380", "10.0.0.7:9380"),
            ("redis://cache", "cache:6379"),
            ("redis://[::1]", "[::1]:6379"),
            ("REDIS://cache:1/0", "cache:1"),
            ("rediss://cache:6380/", "rediss://cache:6380"),
            ("unix:///run/redis@main/Redis.sock", "unix:///run/redis@main/Redis.sock"),
            ("unix://redis.sock", "unix://redis.sock"),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!(address.to_string(), printed);
            assert_eq!(printed.parse(), Ok(address));
        }
    }

    #[test]
    fn each_mistake_is_named() {
        use AddressError::*;
        for (text, error) in [
            ("redis://:secret@cache", Credentials),
            ("rediss://user:se/cr?et@cache:1/0", Credentials),
            ("secret@cache:6379", Credentials),
            ("unix://user:secret@/run/redis.sock", Credentials),
            ("unix:///run/redis.sock?password=secret", Credentials),
            ("http://cache:80", Scheme),
            ("redis://cache/3", Options),
            ("redis://cache?protocol=3", Options),
            ("", Form),
            ("6380", Form),
            (":6380", Form),
            ("cache", Form),
            ("unix://", Form),
            ("/run/redis.sock", Form),
            ("[cache]:1", Form),
            ("::1:6379", Brackets),
            ("cache:65536", Port),
            ("cache:", Port),
        ] {
            assert_eq!(text.parse::<Address>(), Err(error), "{text}");
        }
    }
}
