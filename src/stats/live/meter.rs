//! Feeds calls to the estimator of Redis's time, and keeps each until its time is known.
//!
//! The commands of a transaction have no latency of their own. They are recorded just before their
//! EXEC, so those that can be slow are kept until then and take its place as suspects.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::callers::CallerId;
use super::groups::Groups;
use super::labels::KeyRef;
use super::long_replies::{LongReplies, ReplyId};
use super::slow::TimedCall;
use crate::client::Client;
use crate::clock::Moment;
use crate::hash;
use crate::stats::profile::{Cost, Kind, Profile};
use crate::stats::timing::{
    self, ExpectedCost, Outcome, Signature, Suspect, Timeline, Timing, Work,
};
use crate::stats::{Call, Span, Stall};

/// Of a transaction's commands that can be slow, and of the unexplained stalls of a slice.
const CAPACITY: usize = 32;
/// What adding an element to a collection typically takes, on top of its nominal time.
const ADDED_ELEMENT_NANOS: u64 = 300;

/// What is charged with a suspect's time.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for each call")]
pub(super) enum Charged {
    Call(TimedCall),
    /// The call that has this ticket in [`LongReplies`].
    LongReply(u64),
}

#[derive(Debug)]
pub(super) struct Meter {
    pub timing: Timing<Charged>,
    /// The call that is being recorded, if it can be slow.
    pub current: TimedCall,
    spare: Vec<TimedCall>,
    long_replies: LongReplies<TimedCall>,
    /// The transaction whose replies are being recorded, each with the time of its reply.
    queued: Vec<(Moment, Suspect<TimedCall>)>,
    queued_by: Weak<Client>,
    unexplained: Vec<Stall>,
}

impl Meter {
    pub fn new(timeline: Arc<Mutex<Timeline>>) -> Self {
        Self {
            timing: Timing::new(timeline),
            current: TimedCall::default(),
            spare: Vec::new(),
            long_replies: LongReplies::default(),
            queued: Vec::new(),
            queued_by: Weak::new(),
            unexplained: Vec::new(),
        }
    }

    /// Returns whether it is time to call [`Meter::settle`].
    #[inline]
    pub fn start_read(&mut self, call: &Call, profile: &Profile, can_be_slow: bool) -> bool {
        let is_cheap = !can_be_slow || profile.kind == Kind::Exec && self.queued.is_empty();
        self.timing.start_read(call, is_cheap);
        self.timing.is_due(call.at)
    }

    /// Completes `current`, whose keys have been added.
    pub fn describe(&mut self, call: &Call, profile: &Profile, caller: CallerId, nanos: u64) {
        let current = &mut self.current;
        (current.caller, current.db, current.nominal_nanos) = (caller, call.db, nanos);
        current.script.clear();
        current.script_hash = 0;
        if let Some(name) = script_name(call, profile) {
            current.script.extend_from_slice(name);
            current.script_hash = hash::of(name);
        }
    }

    /// Times a call whose reply has only begun. `key` is its first.
    pub fn record_reply_start(
        &mut self,
        call: &Call,
        profile: &Profile,
        key: Option<KeyRef>,
        groups: &Groups,
    ) {
        if let Some(waited) = self.timing.measurable_wait(call)
            && self.timing.has_space()
        {
            let nanos = self.timing.nominal_nanos(call, profile);
            let cost = expected_cost(call, profile, key, nanos, groups);
            let payload = Charged::LongReply(self.long_replies.begin(ReplyId::of(call)));
            self.timing.add_suspect(call.node, waited, Suspect { payload, cost });
        }
    }

    /// Whether the call was timed when its reply began, and keyweir will not see that reply's end.
    #[inline]
    pub fn is_abandoned(&self, call: &Call) -> bool {
        call.reply.is_none() && self.long_replies.is_open(ReplyId::of(call))
    }

    /// Hands `current` to the estimator, and starts the next.
    pub fn record(&mut self, call: &Call, profile: &Profile, groups: &Groups) {
        let is_queued = call.reply.is_some_and(|reply| reply.latency.is_none());
        let cost = |current: &TimedCall| {
            let key = current.first_key().map(|key| key.view());
            expected_cost(call, profile, key, current.nominal_nanos, groups)
        };
        if profile.kind == Kind::Exec {
            self.record_exec(call);
        } else if is_queued {
            self.queue(call, cost(&self.current));
        } else if self.long_replies.is_open(ReplyId::of(call)) {
            let ended = vec![self.take_current()];
            self.long_replies.end(ReplyId::of(call), ended);
        } else if let Some(waited) = self.timing.measurable_wait(call) {
            if self.timing.has_space() {
                let (cost, payload) = (cost(&self.current), Charged::Call(self.take_current()));
                self.timing.add_suspect(call.node, waited, Suspect { payload, cost });
            }
        } else {
            self.timing.record_quick(call, cost(&self.current));
        }
        self.current.key_count = 0;
    }

    fn take_current(&mut self) -> TimedCall {
        std::mem::replace(&mut self.current, self.spare.pop().unwrap_or_default())
    }

    /// A command that waited behind BLPOP has no latency either. It is dropped at the next EXEC.
    fn queue(&mut self, call: &Call, cost: ExpectedCost) {
        if self.queued_by.as_ptr() != Arc::as_ptr(call.client) {
            self.drop_queued();
            self.queued_by = Arc::downgrade(call.client);
        }
        if self.queued.len() == CAPACITY {
            self.spare.push(self.queued.remove(0).1.payload);
        }
        let payload = self.take_current();
        self.queued.push((call.at, Suspect { payload, cost }));
    }

    fn record_exec(&mut self, exec: &Call) {
        let (is_ours, id) =
            (self.queued_by.as_ptr() == Arc::as_ptr(exec.client), ReplyId::of(exec));
        if self.long_replies.is_open(id) {
            let sent = timing::sent(exec).unwrap_or_default();
            let queued = self.queued.extract_if(.., |(at, _)| is_ours && *at >= sent);
            return self.long_replies.end(id, queued.map(|(_, it)| it.payload).collect());
        }
        let Some(sent) = timing::sent(exec).filter(|_| is_ours) else { return };
        let wait = self.timing.measurable_wait(exec);
        for (at, suspect) in self.queued.drain(..) {
            match wait {
                _ if at < sent => {}
                Some(waited) if self.timing.has_space() => {
                    let (payload, cost) = (Charged::Call(suspect.payload), suspect.cost);
                    self.timing.add_suspect(exec.node, waited, Suspect { payload, cost });
                    continue;
                }
                Some(_) => {}
                None => self.timing.record_quick(exec, suspect.cost),
            }
            self.spare.push(suspect.payload);
        }
    }

    fn drop_queued(&mut self) {
        self.spare.extend(self.queued.drain(..).map(|(_, suspect)| suspect.payload));
    }

    /// Calls `charge` with each call whose time is now known. See [`Timing::settle`].
    pub fn settle(&mut self, now: Moment, finish: bool, mut charge: impl FnMut(&TimedCall, Work)) {
        let mut finish_call = |mut call: TimedCall, work| {
            charge(&call, work);
            call.key_count = 0;
            self.spare.push(call);
        };
        for outcome in self.timing.settle(now, finish) {
            match outcome {
                Outcome::Worked(Charged::Call(call), work) => finish_call(call, work),
                Outcome::Worked(Charged::LongReply(ticket), work) => {
                    self.long_replies.set_work(ticket, work);
                }
                Outcome::Unexplained(stall) => {
                    self.unexplained.push(stall);
                    self.unexplained.sort_by_key(|stall| std::cmp::Reverse(stall.longest_wait));
                    self.unexplained.truncate(CAPACITY);
                }
            }
        }
        for (calls, work) in self.long_replies.take_complete() {
            divide(calls, work).for_each(|(call, work)| finish_call(call, work));
        }
    }

    pub fn unexplained(&self) -> &[Stall] {
        &self.unexplained
    }

    pub fn next_slice(&mut self) {
        self.drop_queued();
        self.unexplained.clear();
    }
}

/// `key` is the call's first, and `nanos` its nominal time.
fn expected_cost(
    call: &Call,
    profile: &Profile,
    key: Option<KeyRef>,
    nanos: u64,
    groups: &Groups,
) -> ExpectedCost {
    if profile.cost < Cost::Varies {
        let adding = u64::from(call.intent.elements) * ADDED_ELEMENT_NANOS;
        return ExpectedCost::BySize((nanos + adding) / 1000);
    }
    let script = script_name(call, profile);
    let is_script = script.is_some();
    // The workers compare signatures, and each has its own numbers for the groups.
    let group = key.filter(|_| !is_script).map(|key| groups.raw_name(key.group));
    let command = (!is_script).then(|| call.command.index());
    // LRANGE 0 9 and LRANGE 0 -1 of one key differ only in the size of their replies.
    let size = timing::elements(call).max(1).ilog2() / 3;
    let family = hash::of((script, command, group, size));
    let exact = hash::of((family, key.map(|key| key.hash)));
    ExpectedCost::Learned(Signature { exact, family, is_script })
}

/// Divides the time of one reply among its calls by their nominal times. For several, that is a guess.
fn divide(calls: Vec<TimedCall>, work: Work) -> impl Iterator<Item = (TimedCall, Work)> {
    let weight = |call: &TimedCall| call.nominal_nanos.max(1) as f64;
    let (total, is_guess) =
        (calls.iter().map(weight).sum::<f64>(), work.is_guess || calls.len() > 1);
    calls.into_iter().map(move |call| {
        let Span { first, last } = work.span;
        let micros = ((last.0 - first.0) as f64 * (weight(&call) / total)) as u64;
        (call, Work { span: Span { first: Moment(last.0 - micros), last }, is_guess })
    })
}

fn script_name<'a>(call: &Call<'a>, profile: &Profile) -> Option<&'a [u8]> {
    Some(call.subject).filter(|name| profile.kind == Kind::Script && !name.is_empty())
}
