//! The thread that does all reading and writing in the data directory.
//!
//! Other threads only put jobs in its bounded queue, so a disk that hangs holds up nobody else. If
//! a write fails or the queue is full, the history is *paused*: batches are lost, and each new one
//! is another attempt. The log gets one line when a pause begins and one when it ends.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tracing::{info, warn};

use super::memory::Memory;
use super::settings::Settings;
use super::store::{Batch, Directory, Reader, StoreError};
use crate::clock::Moment;
use crate::incident::{KEPT_FOR, Tracker};
use crate::stats::Span;
use crate::threads;

/// Half a minute of batches.
const MAX_QUEUED_JOBS: usize = 6;
/// The longest that the start of the proxy, or a query, waits for the disk.
const TIMEOUT: Duration = Duration::from_secs(4);
/// A pause ends after this many good writes in a row, so that a disk which is almost full does not
/// fill the log.
const WRITES_TO_RESUME: u32 = 2;
/// A write is good only if it is done this soon after its slice has ended.
const MAX_LAG: Duration = Duration::from_secs(10);
const TOO_SLOW: &str = "the disk is too slow";

type Job = Box<dyn FnOnce(&mut Writer) + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskStatus {
    pub is_paused: bool,
    /// The size of the database.
    pub bytes: u64,
}

/// A handle on the thread.
#[derive(Clone)]
pub(super) struct Disk {
    jobs: SyncSender<Job>,
    shared: Arc<Shared>,
}

struct Shared {
    path: PathBuf,
    is_paused: AtomicBool,
    bytes: AtomicU64,
    /// The end of the last batch that was stored, as a [`Moment`].
    stored_until: AtomicU64,
}

/// The thread's own state.
struct Writer {
    directory: Directory,
    shared: Arc<Shared>,
    good_writes: u32,
}

impl Shared {
    fn pause(&self, cause: &dyn Display) {
        if !self.is_paused.swap(true, Relaxed) {
            warn!("history in {} is paused: {cause}; traffic is not affected", self.path.display());
        }
    }
}

impl Disk {
    /// Returns the last day's incidents and events too.
    pub fn start(path: &Path, settings: Settings) -> Result<(Self, Memory)> {
        let shared = Arc::new(Shared {
            path: path.to_owned(),
            is_paused: AtomicBool::new(false),
            bytes: AtomicU64::new(0),
            stored_until: AtomicU64::new(0),
        });
        let directory = Directory::new(path, settings);
        let mut writer = Writer { directory, shared: Arc::clone(&shared), good_writes: 0 };
        let (jobs, queue) = mpsc::sync_channel::<Job>(MAX_QUEUED_JOBS);
        let (opened, outcome) = mpsc::channel();
        threads::start("history", move || {
            let _ = opened.send(writer.open());
            lower_priority();
            queue.iter().for_each(|job| job(&mut writer));
        })?;
        let memory = outcome.recv_timeout(TIMEOUT).unwrap_or_else(|_| {
            shared.pause(&TOO_SLOW);
            Ok(Memory::default())
        });
        let memory =
            memory.with_context(|| format!("cannot use {} (--data-dir)", path.display()))?;
        Ok((Self { jobs, shared }, memory))
    }

    pub fn status(&self) -> DiskStatus {
        let Shared { is_paused, bytes, .. } = &*self.shared;
        DiskStatus { is_paused: is_paused.load(Relaxed), bytes: bytes.load(Relaxed) }
    }

    pub fn stored_until(&self) -> Moment {
        Moment(self.shared.stored_until.load(Relaxed))
    }

    /// Never blocks.
    pub fn write(&self, batch: Batch) {
        if !self.queue(move |writer| writer.write(&batch)) {
            self.shared.pause(&TOO_SLOW);
        }
    }

    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = tokio::sync::oneshot::channel();
        // If the queue is full, the sender is dropped, which ends the wait below.
        self.queue(move |writer| {
            if !answer.is_closed() {
                let _ = answer.send(Reader::open(&writer.shared.path).and_then(|it| query(&it)));
            }
        });
        let answer = tokio::time::timeout(TIMEOUT, answered).await.ok().and_then(Result::ok);
        answer.ok_or_else(|| {
            anyhow!("the history cannot be read now: {TOO_SLOW}, or the host is busy")
        })?
    }

    /// Drops `signal` when all earlier jobs are done.
    pub fn drop_when_idle(&self, signal: impl Send + 'static) {
        self.queue(move |_| drop(signal));
    }

    fn queue(&self, job: impl FnOnce(&mut Writer) + Send + 'static) -> bool {
        self.jobs.try_send(Box::new(job)).is_ok()
    }
}

impl Writer {
    fn open(&mut self) -> Result<Memory, StoreError> {
        match self.directory.prepare() {
            Ok(bytes) => self.shared.bytes.store(bytes, Relaxed),
            Err(cause) if cause.stops_the_start() => return Err(cause),
            Err(cause) => self.shared.pause(&cause),
        }
        // A file that cannot be written may still be readable. If it is not, the log has the cause.
        Ok(self.last_day().unwrap_or_default())
    }

    fn last_day(&self) -> Result<Memory> {
        let (reader, now) = (Reader::open(&self.shared.path)?, Moment::now());
        let day = Span { first: now - KEPT_FOR, last: now };
        let events = reader.events(day, Memory::MAX_EVENTS)?.into_iter().rev().collect();
        Ok(Memory::resuming(reader.incidents(day, Tracker::CAPACITY)?, events))
    }

    fn write(&mut self, batch: &Batch) {
        let (shared, end) = (&self.shared, batch.counts.span.last);
        match self.directory.write(batch) {
            Ok(bytes) => {
                shared.bytes.store(bytes, Relaxed);
                shared.stored_until.store(end.0, Relaxed);
                let is_good = Moment::now().since(end) <= MAX_LAG;
                self.good_writes = if is_good { self.good_writes.saturating_add(1) } else { 0 };
                if self.good_writes >= WRITES_TO_RESUME && shared.is_paused.swap(false, Relaxed) {
                    info!("history in {} has resumed", shared.path.display());
                }
            }
            Err(cause) => {
                self.good_writes = 0;
                shared.pause(&cause);
            }
        }
    }
}

/// Lets the workers have the CPU first. This thread takes no lock that a worker needs. Only Linux
/// gives each thread a priority of its own.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Counts;

    #[tokio::test]
    async fn a_disk_that_hangs_pauses_the_history_and_blocks_nobody() {
        let directory = tempfile::TempDir::new().unwrap();
        let (disk, _) = Disk::start(directory.path(), Settings::default()).unwrap();
        let batch = || Batch {
            counts: Counts { span: Span::at(Moment::now()), ..Counts::default() },
            ..Batch::default()
        };
        let (release, released) = mpsc::channel::<()>();
        disk.queue(move |_| while released.recv().is_ok() {});
        (0..=MAX_QUEUED_JOBS).for_each(|_| disk.write(batch()));
        assert!(disk.status().is_paused);
        assert!(disk.read(|_| Ok(())).await.unwrap_err().to_string().contains("too slow"));

        drop(release);
        while disk.status().is_paused {
            disk.write(batch());
            let _ = disk.read(|_| Ok(())).await;
        }
        assert!(disk.stored_until() > Moment(0));
    }
}
