//! The handle on all workers' counts.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{LOOK_BACK, NodeNames, Snapshot, Span, Stats, Thresholds};
use crate::clock::Moment;
use crate::key::Naming;

#[derive(Clone)]
pub struct StatsRegistry {
    workers: Arc<[Arc<Mutex<Stats>>]>,
    thresholds: Thresholds,
}

impl StatsRegistry {
    pub fn new(workers: usize, thresholds: Thresholds, naming: &Naming, nodes: NodeNames) -> Self {
        let stats = Stats::for_workers(Moment::now(), thresholds, naming, nodes).take(workers);
        Self { workers: stats.map(|stats| Arc::new(Mutex::new(stats))).collect(), thresholds }
    }

    /// What each worker records into.
    pub fn workers(&self) -> impl Iterator<Item = Arc<Mutex<Stats>>> {
        self.workers.iter().cloned()
    }

    pub fn thresholds(&self) -> &Thresholds {
        &self.thresholds
    }

    /// The counts of the last `window`, with `rows` rows for each ranking and names as `naming`
    /// shows them. It holds each worker's lock only to copy the running slice.
    pub fn snapshot(&self, window: Duration, rows: usize, naming: &Naming) -> Snapshot {
        // A key that leads overall need not lead in every worker.
        let each = if self.workers.len() > 1 { Snapshot::MAX_ROWS } else { rows };
        let snapshots = self.workers.iter().map(|stats| {
            let (now, capture) = {
                let mut stats = stats.lock();
                let now = Moment::now();
                stats.settle(now);
                (now, stats.capture(now))
            };
            capture.into_snapshot(now, window.min(LOOK_BACK), each)
        });
        sum(snapshots).shown(rows, naming, &self.thresholds)
    }

    /// The minute up to the end of `recent`, once for each way of showing names. `recent` is made of
    /// whole slices, so this costs the workers far less than [`StatsRegistry::snapshot`].
    pub fn closed_snapshots<const N: usize>(
        &self,
        recent: Span,
        namings: &[Naming; N],
    ) -> [Snapshot; N] {
        let sum = sum(self.workers.iter().map(|stats| {
            let capture = stats.lock().capture_closed(recent.last);
            capture.into_closed_snapshot(recent)
        }));
        namings.each_ref().map(|naming| sum.clone().shown(0, naming, &self.thresholds))
    }
}

fn sum(snapshots: impl Iterator<Item = Snapshot>) -> Snapshot {
    let sum = snapshots.reduce(|mut sum, next| {
        sum.merge(&next);
        sum
    });
    sum.unwrap_or_default()
}
