//! What `survey` and `purge` share: the flags that say where and how fast to walk, and the progress
//! bar.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::Receiver;

use crate::config::{Settings, UpstreamTlsFlags, at_least_one};
use crate::key::unescape_glob;
use crate::net::{Address, Connector};
use crate::redis_client::Login;
use crate::survey::{self, Event, Plan};

/// The password has no flag, since anyone on the host can read a command line.
const PASSWORD: &str = "KEYWEIR_PASSWORD";
const RATE: NonZeroU32 = NonZeroU32::new(5_000).unwrap();
const BAR: &str = "{wide_bar} {human_pos}/{human_len} keys, {eta} left{msg}";
const CONNECTING: &str = "Connecting";

#[derive(Debug, clap::Args)]
#[group(id = "walk")]
pub struct WalkArgs {
    /// Only keys of this type, as TYPE names it: string, hash, list, set, zset, stream and so on
    #[arg(long = "type", value_name = "TYPE", value_parser = type_name)]
    kind: Option<String>,

    /// Only this database [default: all databases]
    #[arg(long, value_name = "N")]
    db: Option<u32>,

    /// The most keys to look at each second, on each shard [default: 5000]
    #[arg(long, value_name = "N", value_parser = at_least_one::<NonZeroU32>)]
    pub rate: Option<NonZeroU32>,

    /// Estimate a collection's memory from this many elements. 0 measures all of them, which can stall Redis
    #[arg(long, value_name = "N", default_value_t = 32)]
    samples: u32,

    /// The Redis server, or any node of a cluster [default: 127.0.0.1:6379]
    #[arg(long, env = "KEYWEIR_UPSTREAM", hide_env_values = true, value_name = "ADDRESS")]
    #[arg(help_heading = CONNECTING)]
    upstream: Option<Address>,

    /// The ACL user
    #[arg(long, env = "KEYWEIR_USER", value_name = "NAME", help_heading = CONNECTING)]
    user: Option<String>,

    /// A file that holds the password. Without this flag, the variable KEYWEIR_PASSWORD is used
    #[arg(long, env = "KEYWEIR_PASSWORD_FILE", value_name = "FILE", help_heading = CONNECTING)]
    password_file: Option<PathBuf>,

    #[command(flatten)]
    tls: UpstreamTlsFlags,
}

/// Redis takes any name, and then matches nothing. A module's type always has nine characters.
fn type_name(text: &str) -> Result<String> {
    let lower = text.to_ascii_lowercase();
    if survey::has_length(&lower) {
        return Ok(lower);
    }
    ensure!(
        text.len() == 9,
        "expected string, hash, list, set, zset, stream, array, vectorset, or a module's type"
    );
    Ok(text.to_owned())
}

impl WalkArgs {
    /// The config file's settings, with the TLS flags applied over them.
    pub fn over(&self, file: Settings) -> Settings {
        self.tls.clone().over(file)
    }

    /// The first server to ask.
    pub fn seed(&self, settings: &Settings) -> Result<Connector> {
        let address = self.upstream.clone().unwrap_or_else(|| settings.upstream.clone());
        Connector::new(address, settings.connect_options())
    }

    /// A plan to measure the keys that match `pattern`, on the primaries.
    pub fn plan(&self, pattern: Option<&OsStr>, settings: &Settings) -> Result<Plan> {
        Ok(Plan {
            login: Login { user: self.user.clone(), password: self.password()? },
            client_name: "keyweir-survey",
            pattern: pattern.map(|pattern| unescape_glob(pattern.as_encoded_bytes())),
            kind: self.kind.clone(),
            db: self.db,
            rate: self.rate.unwrap_or(RATE),
            replicas: false,
            measure: true,
            samples: self.samples,
            big_string: settings.findings.big_bytes.0,
        })
    }

    fn password(&self) -> Result<Option<String>> {
        let Some(path) = &self.password_file else {
            return Ok(std::env::var(PASSWORD).ok().filter(|password| !password.is_empty()));
        };
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read the password file {}", path.display()))?;
        let password = text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']);
        ensure!(!password.is_empty(), "the password file {} is empty", path.display());
        Ok(Some(password.to_owned()))
    }
}

/// Receives a walk's events, and moves a progress bar as they pass. `P` is the result of one page.
pub struct Progress<P> {
    events: Receiver<Event<P>>,
    pub bar: ProgressBar,
    pub notes: BTreeSet<String>,
    failures: Vec<anyhow::Error>,
}

impl<P> Progress<P> {
    /// Even a `visible` bar is drawn only if stderr is a terminal.
    pub fn new(events: Receiver<Event<P>>, visible: bool) -> Result<Self> {
        let bar = if visible { ProgressBar::new(0) } else { ProgressBar::hidden() };
        bar.set_style(ProgressStyle::with_template(BAR)?);
        Ok(Self { events, bar, notes: BTreeSet::new(), failures: Vec::new() })
    }

    /// `None` when the walk is over.
    pub async fn next_page(&mut self) -> Option<P> {
        loop {
            match self.events.recv().await? {
                Event::Expect(keys) => self.bar.inc_length(keys),
                Event::Note(note) => _ = self.notes.insert(note),
                Event::Failed(error) => self.failures.push(error),
                Event::Walked { keys, page } => {
                    self.bar.inc(keys);
                    return Some(page);
                }
            }
        }
    }

    /// Passes each page to `add`, until the walk's end or Ctrl-C. Returns whether it was Ctrl-C.
    pub async fn until_interrupted(&mut self, mut add: impl FnMut(P)) -> Result<bool> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let interrupted = loop {
            tokio::select! {
                _ = interrupt.recv() => break true,
                page = self.next_page() => match page {
                    Some(page) => add(page),
                    None => break false,
                },
            }
        };
        self.bar.finish_and_clear();
        Ok(interrupted)
    }

    /// Why the walk did not reach its end, if it did not.
    pub fn why_partial(&self, interrupted: bool) -> Option<String> {
        let failure = self.failures.first().map(|error| format!("the scan failed ({error:#})"));
        failure.or(interrupted.then(|| "interrupted".to_owned()))
    }

    /// Prints the errors of the shards that failed. Returns whether there were any.
    pub fn report_failures(&self) -> bool {
        for failure in &self.failures {
            eprintln!("error: {failure:#}");
        }
        !self.failures.is_empty()
    }
}
