//! Prometheus metrics, made afresh from a snapshot for each scrape.
//!
//! No traffic can make the number of series grow without bound, and names are always shown as the
//! network may see them: whoever scrapes, the result ends up on dashboards.

mod admission;
mod catalog;
mod collect;
mod families;
mod process;
mod rankings;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{Registry, TextEncoder};

pub use catalog::{CATALOG, PREFIX, Spec};

use crate::overview::Sources;
use crate::stats::DEFAULT_WINDOW;
use families::Families;
use rankings::Rankings;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Exporter(Registry);

impl Exporter {
    pub fn new(sources: Arc<Sources>) -> prometheus::Result<Self> {
        let describe = |spec: &Spec| {
            let labels = spec.labels.iter().map(ToString::to_string).collect();
            Desc::new(format!("{PREFIX}{}", spec.name), spec.help.into(), labels, HashMap::new())
        };
        let descriptions = CATALOG.iter().map(describe).collect::<Result<_, _>>()?;
        let registry = Registry::new();
        let collector = SnapshotCollector { sources, descriptions, rankings: Mutex::default() };
        registry.register(Box::new(collector))?;
        Ok(Self(registry))
    }

    pub fn scrape(&self) -> prometheus::Result<String> {
        TextEncoder.encode_to_string(&self.0.gather())
    }
}

struct SnapshotCollector {
    sources: Arc<Sources>,
    descriptions: Vec<Desc>,
    rankings: Mutex<Rankings>,
}

impl Collector for SnapshotCollector {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let Sources { health, policy, naming, started, .. } = &*self.sources;
        let snapshot = self.sources.snapshot(DEFAULT_WINDOW, admission::TOP, naming);
        let (counts, context) = (&snapshot.counts, &snapshot.context);
        let mut families = Families::new();
        self.rankings.lock().collect(&counts.window, context, &mut families);
        families.traffic(counts);
        families.groups(counts, context);
        families.findings(&snapshot.findings());
        families.policy(&policy.report());
        families.health(health);
        families.history(self.sources.history.disk_status());
        families.process(*started);
        families.into_inner()
    }
}
