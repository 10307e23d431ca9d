//! `keyweir analyze`: the report for one or more MONITOR logs.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::{self, Receiver};

use super::offline::{INTERRUPTED, ReportArgs};
use crate::policy::{PolicyFile, PolicySimulator};
use crate::replay::{Log, Replay};
use crate::{advice, report, threads};

const CHUNK: usize = 64 * 1024;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Files with the output of `redis-cli MONITOR`, one for each server. They are merged by time.
    /// The name - means standard input
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Show what each rule of this policy would have done
    #[arg(long, env = "KEYWEIR_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,

    #[command(flatten)]
    report: ReportArgs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let settings = args.report.settings()?;
    let naming = args.report.naming(&settings);
    let context = advice::Context::offline(&settings.mute, &naming);
    let policy = args.policy.as_deref().map(PolicyFile::read).transpose()?;
    let mut replay =
        Replay::new(settings.findings, naming, policy.as_ref().map(PolicySimulator::new));

    let interrupt = Interrupt::listen()?;
    let mut logs = Vec::new();
    for (index, path) in args.files.iter().enumerate() {
        ensure!(!args.files[..index].contains(path), "{} is named twice", path.display());
        logs.push(open(path, &interrupt)?);
    }
    replay.read(logs)?;

    let mut overview = replay.finish(args.report.limit, &context);
    let interrupted = interrupt.has_come.get();
    if interrupted {
        overview.notes.insert(0, "PARTIAL: interrupted before the log's end.".to_owned());
    }
    report::print(&overview, args.report.json)?;
    Ok(if interrupted { INTERRUPTED.into() } else { ExitCode::SUCCESS })
}

fn open<'a>(path: &Path, interrupt: &'a Interrupt) -> Result<Log<'a>> {
    if path == Path::new("-") {
        ensure!(
            !io::stdin().is_terminal(),
            "name a log file, or pipe the output of `redis-cli MONITOR` into this command"
        );
        return Log::open("standard input", Interruptible::new(io::stdin(), interrupt)?);
    }
    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
    Log::open(&name, Interruptible::new(file, interrupt)?)
}

/// Ctrl-C, which is how a live MONITOR is ended.
struct Interrupt {
    runtime: Runtime,
    signal: RefCell<Signal>,
    has_come: Cell<bool>,
}

impl Interrupt {
    fn listen() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let signal = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
        Ok(Self { runtime, signal: RefCell::new(signal), has_come: Cell::new(false) })
    }

    /// The result of `work`, unless Ctrl-C comes first.
    fn or<T>(&self, work: impl Future<Output = Option<T>>) -> Option<T> {
        if self.has_come.get() {
            return None;
        }
        let mut signal = self.signal.borrow_mut();
        self.runtime.block_on(async {
            // The runtime notices a signal only when it gets a turn, and a file is always ready.
            tokio::task::yield_now().await;
            tokio::select! {
                biased;
                _ = signal.recv() => {
                    self.has_come.set(true);
                    None
                }
                outcome = work => outcome,
            }
        })
    }
}

/// An input that ends at Ctrl-C. A thread reads it, since nothing can cancel a read from a pipe.
struct Interruptible<'a> {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: io::Cursor<Vec<u8>>,
    interrupt: &'a Interrupt,
}

impl<'a> Interruptible<'a> {
    fn new(mut input: impl Read + Send + 'static, interrupt: &'a Interrupt) -> io::Result<Self> {
        let (sender, chunks) = mpsc::channel(2);
        threads::start("reader", move || {
            let mut buffer = vec![0; CHUNK];
            loop {
                let chunk = input.read(&mut buffer).map(|length| buffer[..length].to_vec());
                if chunk.as_ref().is_ok_and(Vec::is_empty) || sender.blocking_send(chunk).is_err() {
                    break;
                }
            }
        })?;
        Ok(Self { chunks, chunk: io::Cursor::default(), interrupt })
    }
}

impl Read for Interruptible<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let next = self.interrupt.or(self.chunks.recv()).transpose()?;
            self.chunk = io::Cursor::new(next.unwrap_or_default());
        }
        self.chunk.read(buffer)
    }
}
