//! The four gauges that carry key names.

use super::admission::{Admission, Ranked};
use super::catalog::Name;
use super::families::Families;
use crate::sketch::Weight;
use crate::stats::{BigKey, Counts};

#[derive(Debug, Default)]
pub(super) struct KeyGauges([Admission; 4]);

impl KeyGauges {
    pub fn collect(&mut self, counts: &Counts, families: &mut Families) {
        let rankings = [
            (Name::HotKeyRequests, hot(counts, |weight| weight.requests)),
            (Name::HotKeyBytes, hot(counts, |weight| weight.bytes)),
            (Name::BigKeyBytes, big(counts, |big| big.bytes)),
            (Name::BigKeyElements, big(counts, |big| big.elements)),
        ];
        let mut withheld = 0;
        for ((name, mut ranking), admission) in rankings.into_iter().zip(&mut self.0) {
            // Ties fall the same way each time, or they would spend the allowance for nothing.
            ranking.sort_by(|a, b| b.2.total_cmp(&a.2).then((a.0, a.1).cmp(&(b.0, b.1))));
            withheld += admission.admit(counts.span.last, &mut ranking);
            for (db, key, value) in ranking {
                families.value(name, &[&db.to_string(), key], value);
            }
        }
        families.count(Name::Withheld, &[], withheld as u64);
    }
}

/// The keys of which more was seen than may have been missed. In uniform traffic there are none.
fn hot(counts: &Counts, by: fn(Weight) -> u64) -> Vec<Ranked<'_>> {
    let ranked = counts.hot_keys.iter().filter_map(|hot| {
        let seen = by(hot.tally.weight());
        (seen > by(hot.error)).then(|| (hot.key.db, &*hot.key.name, counts.span.per_second(seen)))
    });
    ranked.collect()
}

fn big(counts: &Counts, by: fn(&BigKey) -> Option<u64>) -> Vec<Ranked<'_>> {
    let ranked = counts.big_keys.iter();
    ranked.filter_map(|big| Some((big.key.db, &*big.key.name, by(big)? as f64))).collect()
}
