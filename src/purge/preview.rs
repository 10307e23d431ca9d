//! Adds up the keys that a purge would change, from the pages of a survey.

use serde::Serialize;

use super::Change;
use crate::clock::Moment;
use crate::key::{Naming, Style};
use crate::overview::Group;
use crate::stats::Thresholds;
use crate::survey::{Page, Tally};

const EXAMPLES: usize = 10;

#[derive(Debug, Serialize)]
pub struct Preview {
    pub keys: u64,
    pub memory_bytes: Option<u64>,
    /// The largest first.
    pub groups: Vec<Group>,
    pub examples: Vec<String>,
    /// Whether the walk was cut short.
    pub partial: bool,
    pub notes: Vec<String>,
}

pub struct PreviewBuilder {
    change: Change,
    naming: Naming,
    tally: Tally,
    examples: Vec<String>,
}

impl PreviewBuilder {
    pub fn new(change: Change, naming: Naming) -> Self {
        let tally = Tally::new(Thresholds::default(), naming.clone(), 0);
        Self { change, naming, tally, examples: Vec::new() }
    }

    pub fn add(&mut self, mut page: Page) {
        let (change, now) = (self.change, Moment::now());
        page.samples.retain(|sample| {
            // A key whose TTL is unknown has vanished, or the user may not ask for it.
            !change.depends_on_ttl() || sample.ttl(now).is_some_and(|ttl| change.applies_to(ttl))
        });
        // A single key's name can hold a short token, which masking does not recognise.
        let wanted = if self.naming.style() == Style::Plain { EXAMPLES } else { 0 };
        for sample in page.samples.iter().take(wanted - self.examples.len()) {
            let name = self.naming.key(&sample.name);
            if !self.examples.contains(&name) {
                self.examples.push(name);
            }
        }
        self.tally.add(&page);
    }

    /// `partial` says why the walk did not reach its end.
    pub fn finish(self, partial: Option<&str>) -> Preview {
        let overview = self.tally.overview(partial);
        let keyspace = overview.keyspace.unwrap_or_default();
        Preview {
            keys: keyspace.keys,
            memory_bytes: keyspace.memory_bytes,
            groups: overview.groups,
            examples: self.examples,
            partial: keyspace.partial,
            notes: overview.notes,
        }
    }
}
