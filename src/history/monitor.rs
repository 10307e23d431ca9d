//! The thread that updates the history each time the workers have closed a slice.
//!
//! It reads only closed slices, which never change. So it holds a worker's lock just long enough to
//! copy some pointers, and does all its adding up afterwards.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use arc_swap::ArcSwap;

use super::disk::Disk;
use super::event::Event;
use super::memory::Memory;
use super::store::Batch;
use crate::advice::{Context, Mute};
use crate::clock::Moment;
use crate::incident::IncidentLog;
use crate::key::{Naming, Style};
use crate::policy::{LivePolicy, PolicyReport};
use crate::stats::{DEFAULT_WINDOW, Health, SLICE, Span, StatsRegistry};
use crate::threads;

/// The monitor wakes this long after a slice has ended. By then a busy worker has closed it.
const DELAY: Duration = Duration::from_millis(100);

/// The parts of a proxy that the history follows.
pub struct Watched {
    pub stats: StatsRegistry,
    pub health: Arc<Health>,
    pub policy: Arc<LivePolicy>,
    pub mutes: Vec<Mute>,
    /// Shows names as the log may see them.
    pub naming: Naming,
    pub upstream: String,
}

pub(super) struct Monitor {
    proxy: Watched,
    memory: Arc<ArcSwap<Memory>>,
    disk: Option<Disk>,
    log: IncidentLog,
    policy: PolicyReport,
    /// The end of the last slice that was read.
    read_until: Moment,
}

/// Stops the monitor. It sends a channel, which is dropped when all has been stored.
pub(super) struct Handle(Sender<Sender<()>>);

impl Handle {
    pub fn stop(self, timeout: Duration) {
        let (done, stored) = mpsc::channel();
        if self.0.send(done).is_ok() {
            let _ = stored.recv_timeout(timeout);
        }
    }
}

impl Monitor {
    pub fn new(proxy: Watched, memory: Arc<ArcSwap<Memory>>, disk: Option<Disk>) -> Self {
        let (policy, now) = (proxy.policy.report(), Moment::now());
        let mut first = Memory::clone(&memory.load());
        first.add_events(vec![Event::start(now, &policy)], now);
        memory.store(Arc::new(first));
        Self {
            proxy,
            memory,
            disk,
            log: IncidentLog::default(),
            policy,
            read_until: now.floor(SLICE),
        }
    }

    pub fn start(self) -> io::Result<Handle> {
        let (handle, stop) = mpsc::channel();
        threads::start("incidents", move || self.run(&stop))?;
        Ok(Handle(handle))
    }

    fn run(mut self, stop: &Receiver<Sender<()>>) {
        let done = loop {
            let due = self.read_until + SLICE + DELAY;
            match stop.recv_timeout(due.since(Moment::now())) {
                Err(RecvTimeoutError::Timeout) => self.update(Moment::now().floor(SLICE), None),
                Err(RecvTimeoutError::Disconnected) => return,
                Ok(done) => break done,
            }
        };
        let now = Moment::now();
        self.update(now, Some(Event::stop(now)));
        if let Some(disk) = &self.disk {
            disk.drop_when_idle(done);
        }
    }

    /// Reads the counts from the last update up to `now`.
    fn update(&mut self, now: Moment, event: Option<Event>) {
        let Watched { stats, health, policy, mutes, naming, upstream } = &self.proxy;
        let recent = Span { first: self.read_until.max(now - DEFAULT_WINDOW), last: now };
        self.read_until = now;
        let namings = [naming.local(), naming.masked()];
        let [plain, masked] = stats.closed_snapshots(recent, &namings);

        let mut memory = Memory::clone(&self.memory.load());
        let policy = policy.report();
        let mut events = Event::between(now, &self.policy, &policy);
        events.extend(event);
        memory.add_events(events, now);

        let context = |naming| Context::of_proxy(health, upstream, &policy, mutes, naming);
        let plain_changes = memory.plain.observe(&plain, stats.thresholds(), &context(&namings[0]));
        let changes = memory.masked.observe(&masked, stats.thresholds(), &context(&namings[1]));
        let memory = Arc::new(memory);
        self.memory.store(Arc::clone(&memory));
        self.log.write(if naming.style() == Style::Plain { &plain_changes } else { &changes }, now);
        self.policy = policy;

        if let Some((disk, counts)) = self.disk.as_ref().zip(masked.recent) {
            // What could not be stored earlier is sent again.
            let stored = disk.stored_until();
            disk.write(Batch {
                counts,
                sample_name: namings[1].sample(),
                incidents: memory.masked.updated_after(stored),
                events: memory.events.iter().filter(|event| event.at > stored).cloned().collect(),
            });
        }
    }
}
