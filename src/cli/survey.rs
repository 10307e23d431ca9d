//! `keyweir survey`: walks a keyspace, and prints a report, metrics or the keys' names.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::Receiver;

use super::offline::{INTERRUPTED, ReportArgs};
use crate::config::{Settings, UpstreamTlsFlags, at_least_one};
use crate::key::{Naming, escape};
use crate::net::{Address, Connector};
use crate::report;
use crate::survey::{self, Event, Login, Page, Plan, Tally};

/// The password has no flag, since anyone on the host can read a command line.
const PASSWORD: &str = "KEYWEIR_PASSWORD";
const RATE: NonZeroU32 = NonZeroU32::new(5_000).unwrap();
/// A name alone costs Redis about a fifth of a measured key.
const LIST_RATE: NonZeroU32 = NonZeroU32::new(25_000).unwrap();
const BAR: &str = "{wide_bar} {human_pos}/{human_len} keys, {eta} left";
const CONNECTING: &str = "Connecting";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only keys that match this glob
    #[arg(long = "match", value_name = "GLOB")]
    pattern: Option<String>,

    /// Only keys of this type: string, list, set, zset, hash, stream, or a module's
    #[arg(long = "type", value_name = "TYPE", value_parser = type_name)]
    kind: Option<String>,

    /// Only this database
    #[arg(long, value_name = "N")]
    db: Option<u32>,

    /// Print each key's name once, and no report
    #[arg(long, conflicts_with_all = ["json", "prometheus", "mask"])]
    list: bool,

    /// Print metrics for a textfile collector, with masked names
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,

    /// Keys a second on each shard, at most [default: 5000; with --list, 25000]
    #[arg(long, value_name = "N", value_parser = at_least_one::<NonZeroU32>)]
    rate: Option<NonZeroU32>,

    /// Walk a replica of each shard, where one is in sync
    #[arg(long)]
    replicas: bool,

    /// Estimate a collection's memory from this many elements; 0 takes all, and can stall Redis
    #[arg(long, value_name = "N", default_value_t = 32)]
    samples: u32,

    /// The Redis server, or any node of a cluster [default: 127.0.0.1:6379]
    #[arg(long, env = "KEYWEIR_UPSTREAM", hide_env_values = true, value_name = "ADDRESS")]
    #[arg(help_heading = CONNECTING)]
    upstream: Option<Address>,

    /// The ACL user
    #[arg(long, env = "KEYWEIR_USER", value_name = "NAME", help_heading = CONNECTING)]
    user: Option<String>,

    /// A file that holds the password. Without it, KEYWEIR_PASSWORD is read
    #[arg(long, env = "KEYWEIR_PASSWORD_FILE", value_name = "FILE", help_heading = CONNECTING)]
    password_file: Option<PathBuf>,

    #[command(flatten)]
    tls: UpstreamTlsFlags,

    #[command(flatten)]
    report: ReportArgs,
}

/// Redis takes any name, and then matches nothing. A module's type always has nine characters.
fn type_name(text: &str) -> Result<String> {
    let lower = text.to_ascii_lowercase();
    if survey::has_length(&lower) {
        return Ok(lower);
    }
    ensure!(text.len() == 9, "expected string, list, set, zset, hash, stream, or a module's type");
    Ok(text.to_owned())
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let settings = args.tls.clone().over(args.report.settings()?);
    let address = args.upstream.clone().unwrap_or_else(|| settings.upstream.clone());
    let seed = Connector::new(address, settings.connect_options())?;
    let plan = Plan {
        login: Login { user: args.user.clone(), password: password(args)? },
        pattern: args.pattern.clone(),
        kind: args.kind.clone(),
        db: args.db,
        rate: args.rate.unwrap_or(if args.list { LIST_RATE } else { RATE }),
        replicas: args.replicas,
        measure: !args.list,
        samples: args.samples,
        big_string: settings.findings.big_bytes.0,
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let events = survey::start(seed, plan).await?;
        // A bar would get in among the names.
        let mut walk = Progress::new(events, !args.list || !io::stdout().is_terminal())?;
        let code = if args.list {
            list(&mut walk).await
        } else {
            tally(&mut walk, args, &settings).await
        }?;
        for failure in &walk.failures {
            eprintln!("error: {failure:#}");
        }
        Ok(if walk.failures.is_empty() { code } else { ExitCode::FAILURE })
    })
}

fn password(args: &Args) -> Result<Option<String>> {
    let Some(path) = &args.password_file else {
        return Ok(std::env::var(PASSWORD).ok().filter(|password| !password.is_empty()));
    };
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read the password file {}", path.display()))?;
    let password = text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']);
    ensure!(!password.is_empty(), "the password file {} is empty", path.display());
    Ok(Some(password.to_owned()))
}

/// The walk's events, which move a progress bar as they pass.
struct Progress {
    events: Receiver<Event>,
    bar: ProgressBar,
    notes: BTreeSet<String>,
    failures: Vec<anyhow::Error>,
}

impl Progress {
    fn new(events: Receiver<Event>, visible: bool) -> Result<Self> {
        let bar = if visible { ProgressBar::new(0) } else { ProgressBar::hidden() };
        bar.set_style(ProgressStyle::with_template(BAR)?);
        Ok(Self { events, bar, notes: BTreeSet::new(), failures: Vec::new() })
    }

    async fn next_page(&mut self) -> Option<Page> {
        loop {
            match self.events.recv().await? {
                Event::Expect(keys) => self.bar.inc_length(keys),
                Event::Note(note) => _ = self.notes.insert(note),
                Event::Failed(error) => self.failures.push(error),
                Event::Page(page) => {
                    self.bar.inc(page.walked);
                    return Some(page);
                }
            }
        }
    }
}

async fn list(walk: &mut Progress) -> Result<ExitCode> {
    let mut printed = HashSet::new();
    let mut out = BufWriter::new(io::stdout());
    while let Some(page) = walk.next_page().await {
        for sample in page.samples {
            let line = escape(&sample.name);
            if printed.insert(sample.name.into_boxed_slice()) {
                writeln!(out, "{line}")?;
            }
        }
        out.flush()?;
    }
    walk.bar.finish_and_clear();
    for note in &walk.notes {
        eprintln!("{note}");
    }
    Ok(ExitCode::SUCCESS)
}

async fn tally(walk: &mut Progress, args: &Args, settings: &Settings) -> Result<ExitCode> {
    let naming = if args.prometheus {
        Naming::new(&settings.naming()).masked()
    } else {
        args.report.naming(settings)
    };
    let mut tally = Tally::new(settings.findings, naming, args.report.limit);
    let mut interrupt = signal(SignalKind::interrupt())?;
    let interrupted = loop {
        tokio::select! {
            _ = interrupt.recv() => break true,
            page = walk.next_page() => match page {
                Some(page) => tally.add(&page),
                None => break false,
            },
        }
    };
    walk.bar.finish_and_clear();

    let failure = walk.failures.first().map(|error| format!("the walk failed ({error:#})"));
    let mut overview = tally.overview(failure.as_deref().or(interrupted.then_some("interrupted")));
    overview.notes.extend(walk.notes.iter().cloned());
    if args.prometheus {
        io::stdout().write_all(survey::to_prometheus(&overview)?.as_bytes())?;
    } else {
        if !args.report.json {
            overview.groups.truncate(args.report.limit);
        }
        report::print(&overview, args.report.json)?;
    }
    Ok(if interrupted { INTERRUPTED.into() } else { ExitCode::SUCCESS })
}
