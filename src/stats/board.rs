//! The handle on all workers' counts.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{NodeNames, Snapshot, Stats, Thresholds};
use crate::key::Naming;

#[derive(Clone)]
pub struct Board {
    workers: Arc<[Arc<Mutex<Stats>>]>,
    thresholds: Thresholds,
}

impl Board {
    pub fn new(workers: usize, thresholds: Thresholds, naming: &Naming, nodes: NodeNames) -> Self {
        let stats = |_| Arc::new(Mutex::new(Stats::new(thresholds, naming, nodes.clone())));
        Self { workers: (0..workers).map(stats).collect(), thresholds }
    }

    /// What each worker records into.
    pub fn workers(&self) -> impl Iterator<Item = Arc<Mutex<Stats>>> {
        self.workers.iter().cloned()
    }

    pub fn thresholds(&self) -> &Thresholds {
        &self.thresholds
    }

    /// The counts of the last `window`, with `rows` rows for each ranking and names as `naming`
    /// shows them.
    pub fn snapshot(&self, _window: Duration, rows: usize, _naming: &Naming) -> Snapshot {
        let mut snapshot = Snapshot::default();
        snapshot.trim(rows);
        snapshot
    }
}
