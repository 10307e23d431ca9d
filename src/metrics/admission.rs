//! Bounds how many series with the name of a key, script or client Prometheus has to store.
//!
//! Twenty series in a scrape are cheap, but twenty others in the next scrape, and so on all day,
//! are not. New series therefore draw on an allowance, which goes to the highest rank first.

use std::collections::HashMap;
use std::time::Duration;

use crate::clock::Moment;

/// The most series of one metric in a scrape.
pub(super) const TOP: usize = 20;
/// These ranks are shown whatever the allowance.
const NEVER_HIDDEN: usize = 3;
/// With one more for each [`REFILL`], that makes at most 100 new series in any hour.
const BURST: u32 = 40;
const REFILL: Duration = Duration::from_secs(60);
/// A series that has been away for longer counts as new.
const MEMORY: Duration = Duration::from_secs(3600);

/// The values of a series' labels, and its figure.
pub(super) type Ranked = (Vec<String>, f64);

/// The series of one metric.
#[derive(Debug, Default)]
pub(super) struct Admission {
    last_shown: HashMap<Vec<String>, Moment>,
    /// When the allowance will be whole again.
    refilled_at: Moment,
}

impl Admission {
    /// Keeps those of the first [`TOP`] that may be shown, and returns how many may not.
    pub fn admit(&mut self, now: Moment, ranking: &mut Vec<Ranked>) -> usize {
        self.last_shown.retain(|_, shown| now.since(*shown) < MEMORY);
        ranking.truncate(TOP);
        let wanted = ranking.len();
        let mut rank = 0;
        ranking.retain(|(series, _)| {
            rank += 1;
            let admitted = self.last_shown.contains_key(series) || self.spend(now);
            if admitted {
                self.last_shown.insert(series.clone(), now);
            }
            admitted || rank <= NEVER_HIDDEN
        });
        wanted - ranking.len()
    }

    fn spend(&mut self, now: Moment) -> bool {
        let refilled_at = self.refilled_at.max(now) + REFILL;
        let allowed = refilled_at.since(now) <= REFILL * BURST;
        if allowed {
            self.refilled_at = refilled_at;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn shown(admission: &mut Admission, second: u64, names: &[String]) -> Vec<String> {
        let mut ranking = names.iter().map(|name| (vec![name.clone()], 1.0)).collect();
        let withheld = admission.admit(Moment(0) + Duration::from_secs(second), &mut ranking);
        assert_eq!(withheld + ranking.len(), names.len().min(TOP));
        ranking.iter().map(|(labels, _)| labels[0].clone()).collect()
    }

    fn names(prefix: impl std::fmt::Display) -> Vec<String> {
        (0..30).map(|rank| format!("{prefix}:{rank}")).collect()
    }

    #[test]
    fn a_steady_top_twenty_is_always_shown() {
        let mut admission = Admission::default();
        for second in (0..10_000).step_by(15) {
            assert_eq!(shown(&mut admission, second, &names("a")), names("a")[..TOP]);
        }
    }

    #[test]
    fn churn_makes_few_series_and_never_hides_the_top_three() {
        let mut admission = Admission::default();
        let mut lower_ranks = HashSet::new();
        for second in (0..3600).step_by(15) {
            let shown = shown(&mut admission, second, &names(second));
            assert_eq!(shown[..3], names(second)[..3]);
            lower_ranks.extend(shown.into_iter().skip(3));
        }
        assert!(lower_ranks.len() <= 100, "{}", lower_ranks.len());
        assert!(admission.last_shown.len() <= 100);
    }

    #[test]
    fn a_spent_allowance_keeps_known_series_and_lets_one_in_each_minute() {
        let mut admission = Admission::default();
        shown(&mut admission, 0, &names("a"));
        shown(&mut admission, 0, &names("b"));
        assert_eq!(shown(&mut admission, 1, &names("c")).len(), 3);
        assert_eq!(shown(&mut admission, 2, &names("a")).len(), TOP);
        assert_eq!(shown(&mut admission, 5 * 60, &names("c")), names("c")[..5]);
    }
}
