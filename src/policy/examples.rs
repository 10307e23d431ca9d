//! Recent requests that a rule matched, for the API and the log.
//!
//! Only a few matches each second become examples, and fewer are logged, so a rule that matches
//! every request takes no lock for most of them.
//!
//! A key that is used once may be a secret, such as a password-reset token, whatever it looks like.
//! So where names are masked, an example names its key only if the key is big, or if the rule has
//! matched it many times.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Action, Definition};
use crate::client::Client;
use crate::clock::Moment;
use crate::command::Command;
use crate::hash;
use crate::key::{Naming, Style, escape, is_general};
use crate::rate::{Bucket, Rate};

const EXAMPLES: usize = 10;
const EXAMPLE_RATE: Rate = Rate::new(20, Duration::from_secs(1));
const LOG_RATE: Rate = Rate::new(5, Duration::from_secs(60));

/// How many matches show that a key is in repeated use. The rankings have the same floor.
pub(super) const REPEATED_USE: u64 = 10;
/// The sizes from which a key is big. They are the defaults of `[findings]`.
pub(super) const BIG_BYTES: usize = 10 << 10;
pub(super) const BIG_ELEMENTS: u64 = 5_000;

/// A request that matched. Its names are raw bytes: show them through [`Naming`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Example {
    pub at: Moment,
    pub db: u32,
    pub command: String,
    /// The key that matched, shortened, or the pattern of KEYS. See [`Example::shown_key`].
    pub key: Option<Vec<u8>>,
    /// Whether the key is neither big nor in repeated use, so that it could be a one-time secret.
    pub is_rare: bool,
    /// The SHA-1 of the script, or the name of the function, that the request runs.
    pub script: Option<Vec<u8>>,
    pub client: Arc<Client>,
    /// The size or rate with its limit, or why a scan fell back.
    pub measured: Option<String>,
}

impl Example {
    /// The key as `naming` shows it. A rare key is left out, unless names are shown plainly.
    pub fn shown_key(&self, naming: &Naming) -> Option<String> {
        let key = self.key.as_ref().filter(|_| !self.is_rare || naming.style() == Style::Plain)?;
        Some(naming.key(key))
    }

    fn repeats(&self, other: &Self) -> bool {
        (self.db, &self.command, &self.key, &self.script, &self.client)
            == (other.db, &other.command, &other.key, &other.script, &other.client)
    }
}

/// What an example shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    Match,
    /// A scan gave up, or a `delay` had to refuse.
    Fallback,
}

/// How many more examples of one kind may be kept, and logged.
#[derive(Debug, Default)]
struct Limits {
    kept: Bucket,
    logged: Bucket,
}

/// The examples of one rule.
#[derive(Debug, Default)]
pub(super) struct Examples {
    /// Newest first.
    recent: Mutex<VecDeque<Example>>,
    /// By [`Event`], and by whether the key is rare. Separate limits keep a scan's many matches from
    /// crowding out its few fallbacks, and a hot key's first matches from using up the log before
    /// the key may be named.
    limits: [[Limits; 2]; 2],
    uses: KeyUses,
}

impl Examples {
    /// Counts a use of the key, and says whether it is neither big nor in repeated use. The size is
    /// that of the whole request, so it says nothing about one key among several.
    pub fn is_rare(
        &self,
        command: Command,
        key: &[u8],
        (elements, bytes): (Option<u64>, usize),
        has_one_key: impl FnOnce() -> bool,
    ) -> bool {
        if self.count_use(key) {
            return false;
        }
        if command.name() == "keys" {
            return !is_general(&String::from_utf8_lossy(key));
        }
        let is_big = elements >= Some(BIG_ELEMENTS) || (bytes >= BIG_BYTES && bytes > key.len());
        !(is_big && !command.runs_script() && has_one_key())
    }

    fn count_use(&self, key: &[u8]) -> bool {
        self.uses.count(key) >= REPEATED_USE
    }

    /// Whether there is room for another example of this kind. It takes that room.
    pub fn admits(&self, event: Event, is_rare: bool, now: Moment) -> bool {
        self.limits[event as usize][usize::from(is_rare)].kept.admits(EXAMPLE_RATE, now)
    }

    /// The same for a line in the log.
    pub fn admits_to_log(&self, event: Event, example: &Example) -> bool {
        self.limits[event as usize][usize::from(example.is_rare)]
            .logged
            .admits(LOG_RATE, example.at)
    }

    pub fn keep(&self, example: Example) {
        let mut recent = self.recent.lock();
        recent.retain(|earlier| !earlier.repeats(&example));
        recent.truncate(EXAMPLES - 1);
        recent.push_front(example);
    }

    pub fn list(&self) -> Vec<Example> {
        self.recent.lock().iter().cloned().collect()
    }
}

/// `matches` is the rule's count so far, which shows how many were not logged.
pub(super) fn log(
    event: Event,
    rule: &Definition,
    matches: u64,
    example: &Example,
    naming: &Naming,
) {
    let Client { address, user, name, .. } = &*example.client;
    macro_rules! log {
        ($level:ident, $message:literal) => {
            tracing::$level!(
                rule = rule.name.as_str(),
                action = rule.action.as_str(),
                dry_run = rule.dry_run,
                command = example.command.as_str(),
                db = example.db,
                key = example.shown_key(naming),
                script = example.script.as_deref().map(escape),
                user = naming.client(user),
                client_name = (!name.is_empty()).then(|| naming.client(name)),
                client_address = address.map(tracing::field::display),
                measured = example.measured.as_deref(),
                matches,
                $message
            )
        };
    }
    match (event, rule.action) {
        (Event::Fallback, Action::Delay) if rule.dry_run => log!(info, "dry run would refuse"),
        (Event::Fallback, Action::Delay) => {
            log!(warn, "request blocked; its wait would be too long")
        }
        (Event::Fallback, _) if rule.falls_back_to_block => {
            log!(warn, "scan fell back; blocked")
        }
        (Event::Fallback, _) => log!(info, "scan fell back; forwarded"),
        (Event::Match, Action::Allow) if rule.ends_search() => log!(debug, "rule matched"),
        (Event::Match, _) if rule.dry_run => log!(info, "dry run matched"),
        (Event::Match, Action::Delay) => log!(info, "request delayed"),
        (Event::Match, Action::Coalesce | Action::Cache | Action::Lease | Action::Ttl) => {
            log!(debug, "rule matched")
        }
        (Event::Match, Action::Block) => log!(warn, "request blocked"),
        (Event::Match, Action::Allow | Action::Scan | Action::Unlink) => {
            log!(info, "rule matched")
        }
    }
}

const SLOTS: usize = 256;
/// The low bits of a slot hold a count, and the rest hold a key's hash.
const COUNT_MASK: u64 = 0xff;

/// Counts the uses of frequent keys in a fixed table, without a lock. A count is never too high.
///
/// Each slot holds one key. A use of another key lowers its count, and takes the slot once that
/// count is zero. So a hot key keeps its slot, and keys that are used once pass through.
#[derive(Debug, Default)]
struct KeyUses {
    slots: OnceLock<Box<[AtomicU64]>>,
}

impl KeyUses {
    fn count(&self, key: &[u8]) -> u64 {
        let hash = hash::of(key);
        let slots = self.slots.get_or_init(|| (0..SLOTS).map(|_| AtomicU64::default()).collect());
        let (slot, owner) = (&slots[hash as usize % SLOTS], hash & !COUNT_MASK);
        let held = slot.load(Relaxed);
        let count = held & COUNT_MASK;
        let (next, uses) = match count {
            0 => (owner | 1, 1),
            _ if held & !COUNT_MASK != owner => (held - 1, 1),
            // A hot key's slot is only read from here on, so threads do not contend for it.
            _ if count >= 2 * REPEATED_USE => return count,
            _ => (held + 1, count + 1),
        };
        slot.store(next, Relaxed);
        uses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_key_is_counted_among_many_rare_ones_and_no_rare_one_is() {
        let examples = Examples::default();
        let named = (0..20_000u32).filter(|number| {
            assert!(!examples.count_use(&number.to_be_bytes()));
            examples.count_use(b"hot")
        });
        assert!(named.count() > 19_900);
    }
}
