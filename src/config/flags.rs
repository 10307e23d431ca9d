//! The flags of `keyweir run`, and their variables.
//!
//! None has a default of clap's, which would hide the file's value. `--help` shows no address's
//! variable, which may hold a password by mistake.

use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;

use super::{LogFormat, LogLevel, Settings, Threads, at_least_one};
use crate::net::{Address, DiscreetParser};
use crate::units::Period;

const ADDRESSES: &str = "An ADDRESS is HOST:PORT, [IPV6]:PORT, redis://HOST[:PORT], \
    rediss://HOST[:PORT] for TLS, or unix:///PATH.\n\
    A flag overrides its variable, which overrides the config file.";
const UPSTREAM_TLS: &str = "TLS to Redis (with a rediss:// upstream)";
const LISTEN_TLS: &str = "TLS from clients (with a rediss:// listener)";

#[derive(Debug, clap::Args)]
#[command(after_help = ADDRESSES)]
pub struct Flags {
    /// Where clients connect [default: 127.0.0.1:6380]
    #[arg(long, env = "KEYWEIR_LISTEN", hide_env_values = true, value_name = "ADDRESS")]
    listen: Option<Address>,

    /// The Redis server, a node of a cluster, or a Sentinel [default: 127.0.0.1:6379]
    #[arg(long, env = "KEYWEIR_UPSTREAM", hide_env_values = true, value_name = "ADDRESS")]
    upstream: Option<Address>,

    /// Where metrics, the API and the page are served; may be repeated [default: 127.0.0.1:9380]
    #[arg(long, env = "KEYWEIR_ADMIN", hide_env_values = true, value_name = "HOST:PORT")]
    #[arg(value_delimiter = ',', value_parser = DiscreetParser(Address::admin))]
    admin: Option<Vec<Address>>,

    /// The policy file, which is reloaded when it changes. Without one, keyweir only observes
    #[arg(long, env = "KEYWEIR_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,

    /// Keep a history of incidents and rankings in this directory, for `report --at` and the page
    #[arg(long, env = "KEYWEIR_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// A TOML file with these settings and more. Flags override it
    #[arg(long, env = "KEYWEIR_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The number of worker threads [default: 1]
    #[arg(long, env = "KEYWEIR_THREADS", value_name = "N")]
    threads: Option<Threads>,

    /// Send the simple commands of many clients over a few shared connections to Redis
    #[arg(long, env = "KEYWEIR_MULTIPLEX", value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    multiplex: Option<bool>,

    /// Let other hosts reach a Redis on this host, although that bypasses its protected mode
    #[arg(long, env = "KEYWEIR_ALLOW_REMOTE_CLIENTS", value_name = "BOOL")]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    allow_remote_clients: Option<bool>,

    /// The most clients that may be connected at once [default: 10000]
    #[arg(long, env = "KEYWEIR_MAX_CLIENTS", value_name = "N")]
    #[arg(value_parser = at_least_one::<NonZeroU64>)]
    max_clients: Option<NonZeroU64>,

    /// The longest time to keep serving clients after SIGTERM [default: 20s]
    #[arg(long, env = "KEYWEIR_GRACE_PERIOD", value_name = "DURATION")]
    grace_period: Option<Period>,

    /// The format of the log on stderr [default: text]
    #[arg(long, env = "KEYWEIR_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,

    /// The lowest level that is logged [default: info]
    #[arg(long, env = "KEYWEIR_LOG_LEVEL", value_name = "LEVEL", ignore_case = true)]
    log_level: Option<LogLevel>,

    #[command(flatten)]
    upstream_tls: UpstreamTlsFlags,

    /// keyweir's certificate, followed by its chain
    #[arg(long, env = "KEYWEIR_LISTEN_CERT", value_name = "FILE", help_heading = LISTEN_TLS)]
    listen_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "KEYWEIR_LISTEN_KEY", value_name = "FILE", help_heading = LISTEN_TLS)]
    listen_key: Option<PathBuf>,

    /// Require a client certificate that one of these certificate authorities has signed
    #[arg(long, env = "KEYWEIR_LISTEN_CA", value_name = "FILE", help_heading = LISTEN_TLS)]
    listen_ca: Option<PathBuf>,
}

impl Flags {
    /// Reads the config file, and lays the flags over it.
    pub fn into_settings(self) -> anyhow::Result<Settings> {
        let file = self.upstream_tls.over(Settings::load(self.config.as_deref())?);
        Ok(Settings {
            listen: self.listen.unwrap_or(file.listen),
            upstream: self.upstream.unwrap_or(file.upstream),
            admin: self.admin.unwrap_or(file.admin),
            policy: self.policy.or(file.policy),
            data_dir: self.data_dir.or(file.data_dir),
            threads: self.threads.unwrap_or(file.threads),
            multiplex: self.multiplex.unwrap_or(file.multiplex),
            allow_remote_clients: self.allow_remote_clients.unwrap_or(file.allow_remote_clients),
            max_clients: self.max_clients.unwrap_or(file.max_clients),
            grace_period: self.grace_period.unwrap_or(file.grace_period),
            log_format: self.log_format.unwrap_or(file.log_format),
            log_level: self.log_level.unwrap_or(file.log_level),
            listen_ca: self.listen_ca.or(file.listen_ca),
            listen_cert: self.listen_cert.or(file.listen_cert),
            listen_key: self.listen_key.or(file.listen_key),
            ..file
        })
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct UpstreamTlsFlags {
    /// Trust these certificate authorities instead of the system's
    #[arg(long, env = "KEYWEIR_UPSTREAM_CA", value_name = "FILE", help_heading = UPSTREAM_TLS)]
    upstream_ca: Option<PathBuf>,

    /// A client certificate to present to Redis. The proxy uses it for all of its clients
    #[arg(long, env = "KEYWEIR_UPSTREAM_CERT", value_name = "FILE", help_heading = UPSTREAM_TLS)]
    upstream_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "KEYWEIR_UPSTREAM_KEY", value_name = "FILE", help_heading = UPSTREAM_TLS)]
    upstream_key: Option<PathBuf>,

    /// The name on Redis's certificate, if it is not the upstream's host
    #[arg(long, env = "KEYWEIR_UPSTREAM_NAME", value_name = "NAME", help_heading = UPSTREAM_TLS)]
    upstream_name: Option<String>,
}

impl UpstreamTlsFlags {
    pub fn over(self, file: Settings) -> Settings {
        Settings {
            upstream_ca: self.upstream_ca.or(file.upstream_ca),
            upstream_cert: self.upstream_cert.or(file.upstream_cert),
            upstream_key: self.upstream_key.or(file.upstream_key),
            upstream_name: self.upstream_name.or(file.upstream_name),
            ..file
        }
    }
}
