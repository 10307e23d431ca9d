//! `keyweir analyze`: the report for a MONITOR log.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::offline::{INTERRUPTED, ReportArgs};
use crate::policy::{PolicyFile, PolicySimulator};
use crate::replay::Replay;
use crate::{report, threads};

const CHUNK: usize = 256 * 1024;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What `redis-cli MONITOR` printed; - is standard input
    #[arg(default_value = "-")]
    file: PathBuf,

    /// Show what each rule of this policy would have done
    #[arg(long, env = "KEYWEIR_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,

    #[command(flatten)]
    report: ReportArgs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let settings = args.report.settings()?;
    let naming = args.report.naming(&settings);
    let policy = args.policy.as_deref().map(PolicyFile::read).transpose()?;
    let mut replay =
        Replay::new(settings.findings, naming, policy.as_ref().map(PolicySimulator::new));

    let is_stdin = args.file == Path::new("-");
    let name = if is_stdin { "standard input".to_owned() } else { args.file.display().to_string() };
    let input: Box<dyn Read + Send> = if is_stdin {
        ensure!(!io::stdin().is_terminal(), "name a file, or pipe `redis-cli MONITOR` in");
        Box::new(io::stdin())
    } else {
        Box::new(File::open(&args.file).with_context(|| format!("cannot open {name}"))?)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let interrupted = runtime.block_on(feed(&mut replay, input)).context(name.clone())?;

    let mut overview = replay.finish(args.report.limit).context(name)?;
    if interrupted {
        overview.notes.insert(0, "PARTIAL: interrupted before the log's end.".to_owned());
    }
    report::print(&overview, args.report.json)?;
    Ok(if interrupted { INTERRUPTED.into() } else { ExitCode::SUCCESS })
}

/// Reads to the end, or until Ctrl-C, which is how a live MONITOR is ended. Returns which it was.
async fn feed(replay: &mut Replay, mut input: Box<dyn Read + Send>) -> Result<bool> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (sender, mut chunks) = mpsc::channel(2);
    // A plain thread, since nothing can cancel a read from a silent pipe.
    threads::start("reader", move || {
        let mut buffer = vec![0; CHUNK];
        while sender.blocking_send(input.read(&mut buffer).map(|n| buffer[..n].to_vec())).is_ok() {}
    })?;
    loop {
        tokio::select! {
            biased;
            _ = interrupt.recv() => return Ok(true),
            chunk = chunks.recv() => match chunk.transpose()? {
                Some(chunk) if !chunk.is_empty() => replay.feed(&chunk)?,
                _ => return Ok(false),
            },
        }
    }
}
