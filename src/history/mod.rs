//! What happened earlier: incidents, policy changes, and each minute's rankings and totals.
//!
//! Two threads keep the history, so that neither the work nor the disk can delay a request. Every
//! five seconds the `monitor` reads the counts that the workers have closed, and updates the
//! incidents and events in `memory`. With a data directory it also hands a batch to the `disk`
//! thread, which is the only one that opens the `store`. [`History`] is what the admin port reads.
//!
//! ```text
//! StatsRegistry ─▶ monitor ─▶ memory ─▶ History
//!                          ─▶ disk ─▶ store (SQLite)
//! ```

mod disk;
mod event;
mod memory;
mod monitor;
mod past;
mod settings;
mod store;
mod time;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use arc_swap::ArcSwap;

pub use disk::DiskStatus;
pub use event::Event;
pub use monitor::Watched;
pub use past::{Mark, OutOfRange, Past, Timeline, Totals};
pub use settings::{MAX_WINDOW, Settings, check_window};
pub use store::Reader;
pub use time::parse_time;

use crate::clock::Moment;
use crate::incident::{self, Incident, KEPT_FOR};
use crate::key::Naming;
use crate::stats::Span;
use disk::Disk;
use memory::Memory;
use monitor::Monitor;

/// The longest that the exit waits for the last seconds to be stored.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The history of a running proxy.
pub struct History {
    memory: Arc<ArcSwap<Memory>>,
    disk: Option<Disk>,
    monitor: parking_lot::Mutex<Option<monitor::Handle>>,
}

impl History {
    /// Takes the data directory, if there is one, and reads the last day's incidents from it.
    ///
    /// It fails if the directory is in use or of a newer version. A disk that merely cannot be
    /// written is no error: the history is then paused.
    pub fn open(directory: Option<&std::path::Path>, settings: Settings) -> Result<Self> {
        let opened = directory.map(|directory| Disk::start(directory, settings)).transpose()?;
        let (disk, memory) = opened.unzip();
        let memory = Arc::new(ArcSwap::from_pointee(memory.unwrap_or_default()));
        Ok(Self { memory, disk, monitor: parking_lot::Mutex::default() })
    }

    /// Starts to follow a proxy.
    pub fn watch(&self, proxy: Watched) -> std::io::Result<()> {
        let monitor = Monitor::new(proxy, Arc::clone(&self.memory), self.disk.clone());
        *self.monitor.lock() = Some(monitor.start()?);
        Ok(())
    }

    /// Records the last seconds before the exit. It does not wait long for a slow disk.
    pub fn finish(&self) {
        if let Some(monitor) = self.monitor.lock().take() {
            monitor.stop(FLUSH_TIMEOUT);
        }
    }

    /// `None` without a data directory.
    pub fn disk_status(&self) -> Option<DiskStatus> {
        self.disk.as_ref().map(Disk::status)
    }

    /// The incidents that the findings of `span` need, and at most `others` more from the last day.
    pub fn incidents(&self, naming: &Naming, span: Span, others: usize) -> Vec<Incident> {
        self.memory.load().tracker(naming).list(span, others)
    }

    /// The last day's events, the newest first.
    pub fn events(&self) -> Vec<Event> {
        self.memory.load().events.iter().rev().cloned().collect()
    }

    /// The `window` up to `at`. Names are masked if they come from disk, whatever `naming` says.
    pub async fn past(&self, at: Moment, window: Duration, naming: &Naming) -> Result<Past> {
        let now = Moment::now();
        let (mut past, naming) = match &self.disk {
            Some(disk) => {
                let read = disk.read(move |store| store.past(at, window, Some(now)));
                (read.await?, naming.masked())
            }
            None => {
                let first = self.memory.load().started.max(now - KEPT_FOR);
                OutOfRange::check(at, Span { first, last: now })?;
                (Past::without_rankings(at, window, naming), naming.clone())
            }
        };
        // Memory has what the disk missed while the history was paused.
        let span = past.counts.span;
        let remembered = self.incidents(&naming, span, 0).into_iter();
        past.incidents.extend(remembered.filter(|incident| incident.overlaps(span)));
        incident::merge(&mut past.incidents);
        let missed =
            |event: &Event| span.overlaps(Span::at(event.at)) && !past.events.contains(event);
        let missed = Vec::from_iter(self.events().into_iter().filter(missed));
        past.events.extend(missed);
        past.events.sort_by_key(|event| std::cmp::Reverse(event.at));
        if past.sample_name.is_empty() {
            past.sample_name = naming.sample();
        } else if past.sample_name != naming.sample() {
            past.note(past::OTHER_MASKING);
        }
        Ok(past)
    }

    /// The totals and marks of the `window` up to `at`, as far as the history goes.
    pub async fn timeline(&self, at: Moment, window: Duration) -> Result<Timeline> {
        let disk = self.disk.as_ref().ok_or_else(|| anyhow!(OutOfRange::NoDataDirectory))?;
        disk.read(move |store| store.timeline(at, window)).await
    }
}
