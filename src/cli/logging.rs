//! Writes the proxy's log to stderr from a thread of its own.
//!
//! A write to a pipe that nobody reads blocks for ever, and must not stop the traffic or the exit.
//! So other threads only put their lines into a bounded queue. When it is full, a line is dropped
//! and counted.
//!
//! `tracing-appender` has such a queue too. But it panics if the system refuses its thread, and if
//! its queue is full at the exit, it prints to stdout, which is often the same full pipe.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use tracing::Level;

use crate::config::{LogFormat, LogLevel};
use crate::stats::Health;
use crate::threads;

const MAX_QUEUED_LINES: usize = 1024;
/// How long the exit waits for stderr to take the last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(250);

/// The queue in front of stderr. Each write to it is one line.
pub struct Log {
    queue: SyncSender<Vec<u8>>,
    /// The lines that are in the queue or being written.
    unwritten: AtomicUsize,
    health: Arc<Health>,
}

impl Log {
    /// Starts the thread, and sends all of `tracing`'s events to it.
    pub fn start(format: LogFormat, level: LogLevel, health: Arc<Health>) -> io::Result<Arc<Self>> {
        let (queue, lines) = sync_channel(MAX_QUEUED_LINES);
        let log = Arc::new(Self { queue, unwritten: AtomicUsize::new(0), health });
        let writer = Arc::clone(&log);
        threads::start("log", move || lines.iter().for_each(|line| writer.write_out(&line)))?;

        let level = match level {
            LogLevel::Error => Level::ERROR,
            LogLevel::Warn => Level::WARN,
            LogLevel::Info => Level::INFO,
            LogLevel::Debug => Level::DEBUG,
        };
        let events = tracing_subscriber::fmt()
            .with_writer(Arc::clone(&log))
            .with_max_level(level)
            .with_target(false)
            // These would be written straight to stderr, by whichever thread met them.
            .log_internal_errors(false);
        match format {
            LogFormat::Json => events.json().flatten_event(true).init(),
            LogFormat::Text if io::stderr().is_terminal() => events.init(),
            LogFormat::Text => events.with_ansi(false).init(),
        }
        Ok(log)
    }

    /// Queues `line` as it is, or drops it. Never blocks.
    pub fn push(&self, line: Vec<u8>) {
        self.unwritten.fetch_add(1, Relaxed);
        if self.queue.try_send(line).is_err() {
            self.health.log_lines_dropped_total.fetch_add(1, Relaxed);
            self.unwritten.fetch_sub(1, Relaxed);
        }
    }

    /// Waits until all queued lines are written, but no longer than [`FLUSH_TIMEOUT`].
    pub fn finish(&self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        while self.unwritten.load(Relaxed) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn write_out(&self, line: &[u8]) {
        if io::stderr().write_all(line).is_err() {
            self.health.log_lines_dropped_total.fetch_add(1, Relaxed);
        }
        self.unwritten.fetch_sub(1, Relaxed);
    }
}

impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
