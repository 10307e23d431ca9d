//! Applies a rule's `rate_over` to a request.
//!
//! The rule's `rate_per` picks the bucket, and its action says what the rate means: a limit, a queue,
//! or the threshold of a hot key. Buckets go by the rule's name alone, so they survive any other
//! change to the rule.

use std::sync::Arc;
use std::time::Duration;

use siphasher::sip::SipHasher13;

use super::action::RateUse;
use super::definition::RatePer;
use super::{ConnectionRates, Definition};
use crate::clock::Moment;
use crate::key::shorten;
use crate::key_table::KeyTable;
use crate::rate::{Bucket, Heat, Rate};

/// The state for each key, which all rules share.
#[derive(Debug, Default)]
struct KeyTables {
    buckets: KeyTable<Bucket>,
    heat: KeyTable<Heat>,
}

/// Makes the limiters of one policy after another.
#[derive(Debug, Default)]
pub(super) struct Limiters {
    tables: Arc<KeyTables>,
}

impl Limiters {
    /// `previous` is the limiter of the rule with this name before a reload.
    pub fn for_rule(&self, name: &str, previous: Option<&Limiter>) -> Limiter {
        previous.cloned().unwrap_or_else(|| Limiter {
            name_hash: SipHasher13::new().hash(name.as_bytes()),
            bucket: Arc::default(),
            tables: Arc::clone(&self.tables),
        })
    }
}

/// How a request is over a rule's rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Overrun {
    /// With the rate that was measured.
    Exceeded(Rate),
    /// All of its keys are hot.
    Hot,
    /// It has a place in the queue, after this wait.
    Waits(Duration),
    /// Its wait would be longer than `max_wait`.
    QueueFull,
}

#[derive(Clone, Debug)]
pub(super) struct Limiter {
    pub name_hash: u64,
    bucket: Arc<Bucket>,
    tables: Arc<KeyTables>,
}

impl Limiter {
    /// Counts a request. If it is over the rate, returns how, and for which key if each has a rate.
    pub fn spend<'k>(
        &self,
        rule: &Definition,
        (now, db): (Moment, u32),
        keys: impl Iterator<Item = &'k [u8]>,
        rates: &mut ConnectionRates,
    ) -> Option<(Overrun, Option<&'k [u8]>)> {
        let (rate, per) = rule.rate_over?;
        let rate_use = rule.action.rate_use();
        let spend = |bucket: &Bucket| match rate_use {
            RateUse::Queue => match bucket.reserve(rate, rule.max_wait, now) {
                Some(until) => (until > now).then(|| Overrun::Waits(until.since(now))),
                None => Some(Overrun::QueueFull),
            },
            RateUse::Excess | RateUse::Heat | RateUse::Rejected => {
                bucket.take(rate, now).err().map(Overrun::Exceeded)
            }
        };
        let id = |key| (self.name_hash, db, shorten(key));
        match (per, rate_use) {
            (RatePer::Rule, _) => Some((spend(&self.bucket)?, None)),
            (RatePer::Connection, _) => Some((spend(rates.bucket(self.name_hash, now))?, None)),
            (RatePer::Key, RateUse::Heat) => {
                // Every key is counted, also after a cold one.
                let cold = keys.filter(|key| !self.tables.heat.slot(id(key)).record(rate, now));
                (cold.count() == 0).then_some((Overrun::Hot, None))
            }
            (RatePer::Key, RateUse::Queue | RateUse::Excess | RateUse::Rejected) => {
                // The request waits for the slowest of its keys. Once one key has put it over the
                // limit for good, the others are not charged.
                let mut longest: Option<(Duration, &[u8])> = None;
                for key in keys {
                    match spend(self.tables.buckets.slot(id(key))) {
                        None => {}
                        Some(Overrun::Waits(wait)) => longest = longest.max(Some((wait, key))),
                        Some(overrun) => return Some((overrun, Some(key))),
                    }
                }
                longest.map(|(wait, key)| (Overrun::Waits(wait), Some(key)))
            }
        }
    }
}
