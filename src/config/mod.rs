//! The settings of `keyweir run`: a flag, else its `KEYWEIR_*` variable, else the file, else the
//! default.
//!
//! The file may hold a secret, so an error gives the line's number and never the line.

mod flags;
mod reload;
#[cfg(test)]
mod tests;
mod values;

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

pub use flags::{Flags, UpstreamTlsFlags};
pub use reload::keep_fresh;
pub use values::{LogFormat, LogLevel, Threads, at_least_one};

use self::values::Secret;
use crate::advice::Mute;
use crate::cache::CacheLimits;
use crate::glob::Glob;
use crate::history;
use crate::key;
use crate::net::{Address, ConnectOptions, TlsFiles};
use crate::policy::closest;
use crate::rewrite::ScanLimits;
use crate::stats::Thresholds;
use crate::topology;
use crate::units::Period;

/// The one variable without a flag, which any user of the host could read in `ps`.
const MASK_SECRET: &str = "KEYWEIR_MASK_SECRET";

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: Address,
    pub upstream: Address,
    #[serde(deserialize_with = "values::admin")]
    pub admin: Vec<Address>,
    pub policy: Option<PathBuf>,
    pub data_dir: Option<PathBuf>,
    pub threads: Threads,
    pub multiplex: bool,
    pub allow_remote_clients: bool,
    pub max_clients: NonZeroU64,
    pub grace_period: Period,
    #[serde(deserialize_with = "values::lower_case")]
    pub log_format: LogFormat,
    #[serde(deserialize_with = "values::lower_case")]
    pub log_level: LogLevel,

    upstream_ca: Option<PathBuf>,
    upstream_cert: Option<PathBuf>,
    upstream_key: Option<PathBuf>,
    upstream_name: Option<String>,
    listen_ca: Option<PathBuf>,
    listen_cert: Option<PathBuf>,
    listen_key: Option<PathBuf>,

    #[serde(deserialize_with = "values::timeout")]
    connect_timeout: Duration,
    #[serde(deserialize_with = "values::timeout")]
    pub handshake_timeout: Duration,
    #[serde(deserialize_with = "values::keepalive")]
    pub keepalive: Duration,

    #[serde(deserialize_with = "values::lower_case")]
    key_names: key::Style,
    #[serde(deserialize_with = "values::globs")]
    groups: Vec<Glob>,
    #[serde(deserialize_with = "values::checked_globs")]
    secret_keys: Vec<Glob>,
    mask_secret: Option<Secret>,

    #[serde(with = "ScanTable")]
    pub scan: ScanLimits,
    #[serde(with = "CacheTable")]
    pub cache: CacheLimits,
    pub findings: Thresholds,
    #[serde(deserialize_with = "values::mutes")]
    pub mute: Vec<Mute>,
    pub cluster: topology::Settings,
    pub history: history::Settings,
}

/// How [`ScanLimits`] is written.
#[derive(Deserialize)]
#[serde(remote = "ScanLimits", default = "ScanLimits::default", deny_unknown_fields)]
struct ScanTable {
    #[serde(deserialize_with = "values::size")]
    memory: usize,
    #[serde(deserialize_with = "values::positive")]
    concurrent: usize,
    #[serde(deserialize_with = "values::timeout")]
    deadline: Duration,
    #[serde(deserialize_with = "values::page")]
    page: u64,
}

/// How [`CacheLimits`] is written.
#[derive(Deserialize)]
#[serde(remote = "CacheLimits", default = "CacheLimits::default", deny_unknown_fields)]
struct CacheTable {
    #[serde(deserialize_with = "values::size")]
    memory: usize,
    #[serde(deserialize_with = "values::size")]
    max_reply: usize,
}

impl Default for Settings {
    fn default() -> Self {
        let loopback = |port| Address::from(std::net::SocketAddr::from(([127, 0, 0, 1], port)));
        let connecting = ConnectOptions::default();
        Self {
            listen: loopback(6380),
            upstream: loopback(6379),
            admin: vec![loopback(9380)],
            policy: None,
            data_dir: None,
            threads: Threads::default(),
            multiplex: false,
            allow_remote_clients: false,
            max_clients: const { NonZeroU64::new(10_000).unwrap() },
            grace_period: Period(Duration::from_secs(20)),
            log_format: LogFormat::Text,
            log_level: LogLevel::Info,
            upstream_ca: None,
            upstream_cert: None,
            upstream_key: None,
            upstream_name: None,
            listen_ca: None,
            listen_cert: None,
            listen_key: None,
            connect_timeout: connecting.timeout,
            handshake_timeout: Duration::from_secs(10),
            keepalive: connecting.keepalive,
            key_names: key::Style::default(),
            groups: Vec::new(),
            secret_keys: Vec::new(),
            mask_secret: None,
            scan: ScanLimits::default(),
            cache: CacheLimits::default(),
            findings: Thresholds::default(),
            mute: Vec::new(),
            cluster: topology::Settings::default(),
            history: history::Settings::default(),
        }
    }
}

impl Settings {
    /// The file's settings, or the defaults if there is none, with [`MASK_SECRET`] laid over them.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let mut settings = path.map_or_else(|| Ok(Self::default()), Self::read)?;
        if let Some(secret) = std::env::var_os(MASK_SECRET) {
            let secret = Secret::new(&secret.to_string_lossy());
            // A template that lost its value would leave fingerprints that anyone can compute.
            ensure!(!secret.0.is_empty(), "{MASK_SECRET} is empty: give it a value, or unset it");
            settings.mask_secret = Some(secret);
        }
        Ok(settings)
    }

    fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read the config file {}", path.display()))?;
        Self::parse(&text, path)
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let mut settings: Self = toml::from_str(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            let mut message = with_advice(error.message());
            // Pasting from a web page brings curly quotes, and spaces that only look plain.
            let first = text.get(offset..).and_then(|rest| rest.chars().next());
            if let Some(odd) = first.filter(|first| !first.is_ascii()) {
                message +=
                    &format!(" (this character is U+{:04X}; retype it in ASCII)", u32::from(odd));
            }
            anyhow!("{}:{line}: {message}", path.display())
        })?;
        settings.anchor_paths(path.parent().unwrap_or(path));
        Ok(settings)
    }

    /// Makes the file mean the same from any working directory.
    fn anchor_paths(&mut self, directory: &Path) {
        let files = [
            &mut self.policy,
            &mut self.data_dir,
            &mut self.upstream_ca,
            &mut self.upstream_cert,
            &mut self.upstream_key,
            &mut self.listen_ca,
            &mut self.listen_cert,
            &mut self.listen_key,
        ];
        let addresses = [&mut self.listen, &mut self.upstream].into_iter().chain(&mut self.admin);
        let sockets = addresses.map(|address| match address {
            Address::Unix(path) => Some(path),
            Address::Tcp { .. } => None,
        });
        for path in files.map(Option::as_mut).into_iter().chain(sockets).flatten() {
            *path = directory.join(&path);
        }
    }

    pub fn connect_options(&self) -> ConnectOptions {
        let (ca, cert, key) = (&self.upstream_ca, &self.upstream_cert, &self.upstream_key);
        ConnectOptions {
            timeout: self.connect_timeout,
            keepalive: self.keepalive,
            tls: TlsFiles { ca: ca.clone(), cert: cert.clone(), key: key.clone() },
            server_name: self.upstream_name.clone(),
            refuse_local: false,
        }
    }

    pub fn naming(&self) -> key::Settings {
        key::Settings {
            key_names: self.key_names,
            groups: self.groups.clone(),
            secret_keys: self.secret_keys.clone(),
            mask_secret: self.mask_secret.as_ref().map(|secret| secret.0.clone()),
        }
    }

    pub fn listen_tls(&self) -> TlsFiles {
        let (ca, cert, key) = (&self.listen_ca, &self.listen_cert, &self.listen_key);
        TlsFiles { ca: ca.clone(), cert: cert.clone(), key: key.clone() }
    }
}

/// serde names what it expected by its Rust type.
fn in_plain_words(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.to_owned();
    };
    let expected = match expected {
        "i64" | "u64" => "a whole number, without quotes",
        "a nonzero u64" | "a nonzero usize" => "a whole number from 1 up, without quotes",
        "f64" => "a number, without quotes",
        "a boolean" => "true or false, without quotes",
        other if other.starts_with("struct ") => "a [table] of this name",
        other => other,
    };
    format!("{found}, expected {expected}")
}

/// Replaces serde's long list of the fields that there are with the one that was probably meant.
fn with_advice(message: &str) -> String {
    let Some(names) = message.strip_prefix("unknown field ") else {
        return in_plain_words(message);
    };
    let mut names = names.split('`').skip(1).step_by(2);
    let unknown = names.next().unwrap_or_default();
    let advice = match closest(unknown, &Vec::from_iter(names)) {
        _ if matches!(unknown, "rule" | "test" | "dry_run") => {
            "rules belong in the file that --policy names".to_owned()
        }
        Some(name) => format!("did you mean `{name}`?"),
        None if message.contains("`miss-flood`") => {
            "[mute] takes the kinds of finding, which docs/findings.md lists".to_owned()
        }
        None => {
            "docs/operations.md lists the settings, which go above the first [table]".to_owned()
        }
    };
    format!("unknown field `{}`: {advice}", unknown.escape_debug())
}
