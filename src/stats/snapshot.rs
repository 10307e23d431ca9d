//! All that is known at one moment, of one worker, one proxy or a fleet.

use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::summary::{CommandCounts, Counts, KeyTraffic, Row, RowLimits, Step, merge_rows};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The window that was asked for, rounded up to whole slices, or as much of it as there is.
    pub window: Counts,
    /// The leaders of the last 5 to 10 seconds, in which a new problem is not yet diluted.
    /// `None` for a recorded log, which has no present.
    pub recent: Option<Counts>,
    pub lifetime: Lifetime,
    /// One step for each slice that had traffic, oldest first, over the whole look-back. A log has
    /// none.
    pub series: Vec<Step>,
}

/// Counts since the start. They never go down.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lifetime {
    pub commands: Vec<CommandCounts>,
    pub groups: Vec<GroupTotal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupTotal {
    pub name: Arc<str>,
    pub tally: KeyTraffic,
}

impl Row for GroupTotal {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.name.clone()
    }

    fn absorb(&mut self, other: &Self) {
        self.tally = self.tally.plus(other.tally);
    }
}

impl Snapshot {
    /// Changes whenever snapshots of two releases cannot be merged.
    pub const VERSION: u32 = 2;

    /// The most rows that a ranking can have.
    pub const MAX_ROWS: usize = 1_000;

    /// Adds another worker's or proxy's counts. Both must show names in the same way.
    pub fn merge(&mut self, other: &Self) {
        self.window.merge(&other.window);
        if let Some(recent) = &other.recent {
            self.recent.get_or_insert_default().merge(recent);
        }
        merge_rows(&mut self.lifetime.commands, &other.lifetime.commands);
        merge_rows(&mut self.lifetime.groups, &other.lifetime.groups);
        merge_rows(&mut self.series, &other.series);
        self.series.sort_by_key(|step| step.span.first);
        self.trim(Self::MAX_ROWS);
    }

    /// Names the host of the proxy in each of its local clients, whose address is the same on every
    /// host. A fleet does this before it merges snapshots.
    pub fn set_host(&mut self, host: &str) {
        for counts in self.recent.iter_mut().chain([&mut self.window]) {
            let mut is_sidecar = false;
            counts.for_each_client(|client| {
                if client.is_local() {
                    is_sidecar = true;
                    host.clone_into(&mut Arc::make_mut(client).host);
                }
            });
            let sets = (counts.hot_keys.iter_mut().map(|row| &mut row.clients))
                .chain(counts.groups.iter_mut().map(|row| &mut row.clients))
                .chain(counts.scripts.iter_mut().map(|row| &mut row.clients));
            sets.filter(|_| is_sidecar).for_each(|set| *set = set.on_host(host));
        }
    }

    /// Whether no list is far longer than keyweir makes it. Findings compare rows in pairs, so a
    /// snapshot from elsewhere has to pass this first.
    pub fn is_bounded(&self) -> bool {
        self.recent.iter().chain([&self.window]).all(Counts::is_bounded)
    }

    /// Keeps `rows` of each ranking, and at least as many as findings need.
    pub(super) fn trim(&mut self, rows: usize) {
        self.window.trim(Self::limits(rows));
        if let Some(recent) = &mut self.recent {
            recent.trim(Self::limits(0));
        }
    }

    pub(super) fn limits(rows: usize) -> RowLimits {
        let rows = rows.clamp(32, Self::MAX_ROWS);
        RowLimits {
            by_requests: rows,
            by_bytes: rows,
            by_time: rows,
            groups: rows.max(300),
            clients: rows.max(200),
            rows,
        }
    }
}
