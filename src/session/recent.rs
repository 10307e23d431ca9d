//! How the proxy's own conversations with Redis have lately ended, so that no session repeats one
//! whose result is known. The table is bounded, and forgetting a result only costs another try.

use std::time::Duration;

use dashmap::DashMap;

use crate::clock::Moment;
use crate::rewrite::UnlinkVerdict;

const MAX_RESULTS: usize = 4096;
/// How long a user's rights and Redis's free memory are taken to allow, or not to allow, UNLINK.
const UNLINK_TTL: Duration = Duration::from_secs(5);
/// The same for the rights that a `ttl` rule needs for an MSET.
const EXPIRE_TTL: Duration = Duration::from_secs(30);
/// How long a refused command is not tried again. Each try leaves an entry in Redis's ACL LOG.
const DENIAL_TTL: Duration = Duration::from_secs(60);
/// A key whose scans keep failing is left alone for this long, doubling up to the maximum.
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// Something that the proxy does on a user's behalf, and that the ACL may refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Ability {
    /// MULTI and the SCAN command for this command, given by its index.
    Scan(usize),
    Discard,
    /// The script that measures a key of unknown type.
    SizeScript,
}

/// One user on one server.
pub(super) type UserId<'a> = (u16, &'a [u8]);

#[derive(Clone, Copy, Debug)]
struct Recorded {
    value: u8,
    at: Moment,
}

#[derive(Debug, Default)]
pub(super) struct RecentResults {
    results: DashMap<u64, Recorded, ahash::RandomState>,
}

impl RecentResults {
    pub fn is_denied(&self, user: UserId, ability: Ability, now: Moment) -> bool {
        self.get(("denied", user, ability), now, DENIAL_TTL).is_some()
    }

    pub fn note_denied(&self, user: UserId, ability: Ability, now: Moment) {
        self.insert(("denied", user, ability), 0, now);
    }

    /// `command` is the index of DEL, FLUSHDB or FLUSHALL. `None` if Redis must be asked.
    pub fn may_unlink(&self, user: UserId, command: usize, now: Moment) -> Option<UnlinkVerdict> {
        self.get(("unlink", user, command), now, UNLINK_TTL).map(|result| match result.value {
            0 => UnlinkVerdict::NotAllowed,
            value => UnlinkVerdict::Allowed { has_maxmemory: value == 2 },
        })
    }

    pub fn note_unlink(&self, user: UserId, command: usize, verdict: UnlinkVerdict, now: Moment) {
        let value = match verdict {
            UnlinkVerdict::Allowed { has_maxmemory } => 1 + u8::from(has_maxmemory),
            UnlinkVerdict::NotAllowed | UnlinkVerdict::OriginalRefused => 0,
        };
        self.insert(("unlink", user, command), value, now);
    }

    /// Whether the user may run PEXPIRE in a transaction. `None` if Redis must be asked.
    pub fn may_expire(&self, user: UserId, now: Moment) -> Option<bool> {
        self.get(("expire", user), now, EXPIRE_TTL).map(|result| result.value == 1)
    }

    pub fn note_expire(&self, user: UserId, is_allowed: bool, now: Moment) {
        self.insert(("expire", user), is_allowed.into(), now);
    }

    /// Whether scans of this key are paused. One failure can be bad luck, so it takes two in a row.
    pub fn is_scan_paused(&self, key: u64, now: Moment) -> bool {
        self.get(("scan", key), now, MAX_BACKOFF).is_some_and(|failures| {
            let doublings = failures.value.checked_sub(2);
            doublings
                .is_some_and(|times| now.since(failures.at) < FIRST_BACKOFF * (1 << times.min(4)))
        })
    }

    pub fn note_scan(&self, key: u64, has_failed: bool, now: Moment) {
        let before = self.get(("scan", key), now, 2 * MAX_BACKOFF).map_or(0, |result| result.value);
        if has_failed || before > 0 {
            self.insert(("scan", key), if has_failed { before.saturating_add(1) } else { 0 }, now);
        }
    }

    /// Forgets every result, because one has turned out to be wrong.
    pub fn clear(&self) {
        self.results.clear();
    }

    fn get(&self, id: impl std::hash::Hash, now: Moment, ttl: Duration) -> Option<Recorded> {
        let result = *self.results.get(&self.results.hasher().hash_one(id))?;
        (now.since(result.at) < ttl).then_some(result)
    }

    fn insert(&self, id: impl std::hash::Hash, value: u8, at: Moment) {
        if self.results.len() >= MAX_RESULTS {
            self.results.clear();
        }
        self.results.insert(self.results.hasher().hash_one(id), Recorded { value, at });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scans_pause_after_two_failures_in_a_row_and_for_longer_after_more() {
        let (recent, at) = (RecentResults::default(), |seconds: u64| Moment(seconds * 1_000_000));
        let paused = |seconds| recent.is_scan_paused(7, at(seconds));
        recent.note_scan(7, true, at(0));
        assert!(!paused(0));
        recent.note_scan(7, true, at(0));
        assert_eq!([paused(4), paused(5), recent.is_scan_paused(8, at(0))], [true, false, false]);
        recent.note_scan(7, true, at(5));
        assert_eq!([paused(14), paused(15)], [true, false]);
        recent.note_scan(7, false, at(15));
        recent.note_scan(7, true, at(15));
        assert!(!paused(15));
    }
}
