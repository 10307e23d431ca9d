//! Tells the statistics what became of each request, exactly once.
//!
//! A request is described when it is sent, and recorded when its reply has come or it is clear that
//! none will be seen. Recording also finishes the dry-run rules that were waiting for its size.

use std::iter::once;
use std::sync::Arc;

use super::call::Call;
use super::handshake::{Handshake, HandshakeCall};
use super::key_queue::{KeyNote, KeyQueue, Keys};
use super::shared::BatchContext;
use super::size_cache::Age;
use crate::clock::Moment;
use crate::command::{Bounds, Command};
use crate::policy::{CompletedRequest, ConnectionRates, Rule};
use crate::protocol::{CommandFlags, Completed, ConnectionState, Login, Sent};
use crate::resp::{Request, Shape, SimpleReplies};
use crate::stats::{self, Intent, KeyUse, Reply, RunItem, Stats};

pub(super) const PREFETCHED_KEYS: usize = 32;
/// This many keys in flight are prefetched together when their replies come. Fewer would gain little
/// by that, so they are prefetched when they are sent.
const MIN_PREFETCHED_KEYS: usize = 4;

/// Which queue has a call's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    InFlight,
    Transaction,
    /// The call is recorded right after it was described.
    Scratch,
}

/// What recording a call needs beside the call itself.
pub(super) struct Recording<'a, 'c> {
    pub state: &'a ConnectionState,
    pub rates: &'a mut ConnectionRates,
    pub ctx: &'a mut BatchContext<'c>,
}

#[derive(Default)]
pub(super) struct Recorder {
    /// By [`Place`].
    queues: [KeyQueue; 3],
    /// The items so far of the reply to an MGET.
    items: Vec<Shape>,
    /// When a blocking command last got its reply.
    unblocked_at: Moment,
    /// Whether the client's socket has been full since the last read from Redis.
    is_congested: bool,
    /// When Redis was last read after such a pause.
    congested_until: Moment,
    handshake: Handshake,
}

impl Recorder {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.queues[Place::InFlight as usize].is_full()
    }

    #[inline]
    pub fn is_past_handshake(&self) -> bool {
        self.handshake.is_over()
    }

    #[inline]
    pub fn allocated(&self) -> usize {
        let [in_flight, transaction, _] = &self.queues;
        in_flight.allocated() + transaction.allocated()
    }

    /// Notes what must be remembered of a request that has waited in keyweir for `waited_micros`.
    #[inline(always)]
    pub fn describe(
        &mut self,
        command: Command,
        request: &Request,
        waited_micros: u32,
        place: Place,
    ) -> Call {
        let queue = &mut self.queues[place as usize];
        let has_subject =
            CommandFlags::of(command).has_subject && push_subject(command, request, queue);
        let (keys, unshared_bytes) = queue.push_keys(command, request);
        let intent = Intent::of(command, request);
        Call { intent, waited_micros, unshared_bytes, keys, has_subject, ..Call::new(command) }
    }

    /// Notes a request that is like the one described last in [`Place::InFlight`], and so needs no
    /// [`Call`] of its own. Returns false, and notes nothing, unless the command has a sole key.
    #[inline(always)]
    pub fn describe_repeat(&mut self, command: Command, request: &Request) -> bool {
        self.queues[Place::InFlight as usize].push_sole_key(command, request)
    }

    /// Adds dry-run rules to the call that was described last.
    pub fn defer(
        &mut self,
        call: &mut Call,
        request: &Request,
        rules: impl Iterator<Item = Arc<Rule>>,
        place: Place,
    ) {
        call.deferred_rules = self.queues[place as usize].push_rules(rules);
        call.is_probed = call.deferred_rules > 0 && !call.command.is_measured_by_reply(request);
    }

    /// The keys of the first `calls` calls of `place`, which are like `call`.
    #[inline]
    pub fn keys(
        &self,
        call: &Call,
        calls: usize,
        place: Place,
    ) -> impl Iterator<Item = (&[u8], &KeyNote)> + Clone + use<'_> {
        let count = if call.is_recorded { 0 } else { calls * call.keys as usize };
        self.queues[place as usize].iter().skip(call.has_subject.into()).take(count)
    }

    #[inline]
    pub fn prefetch_queue(&self) {
        self.queues[Place::InFlight as usize].prefetch();
    }

    /// Prepares the statistics for the next [`PREFETCHED_KEYS`] keys.
    #[inline]
    pub fn prefetch(&self, db: u32, stats: &Stats) {
        let notes = self.queues[Place::InFlight as usize].notes();
        if notes.len() >= MIN_PREFETCHED_KEYS {
            stats.prefetch(db, notes.iter().take(PREFETCHED_KEYS).map(|note| note.hash));
        }
    }

    /// Prepares the statistics for keys in flight that are too few for [`Recorder::prefetch`].
    #[inline]
    pub fn prefetch_few_keys(&self, db: u32, stats: &mut Stats) {
        let notes = self.queues[Place::InFlight as usize].notes();
        if notes.len() < MIN_PREFETCHED_KEYS {
            notes.iter().for_each(|note| stats.prefetch_sent_key(db, note.hash));
        }
    }

    /// Drops the call at the front uncounted, because its request will be sent again.
    pub fn discard(&mut self, call: &Call) {
        self.queues[Place::InFlight as usize].pop(call);
    }

    /// Notes one item of the reply to an MGET.
    pub fn on_item(&mut self, shape: Shape) {
        self.items.push(shape);
    }

    pub fn on_congestion(&mut self) {
        self.is_congested = true;
    }

    /// Call this before recording the replies of a read from Redis.
    #[inline]
    pub fn on_read(&mut self, now: Moment) {
        if std::mem::take(&mut self.is_congested) {
            self.congested_until = now;
        }
    }

    /// The reply to the call at the front has begun, and the rest of it will come in later reads.
    pub fn on_reply_start(&self, call: &Call, sent_at: Moment, shape: Shape, to: Recording) {
        if call.is_recorded {
            return;
        }
        let queue = &self.queues[Place::InFlight as usize];
        let reply = self.reply(call, sent_at, shape, to.ctx.now);
        let observed =
            stats::Call { subject: subject(queue, call), ..observe(call, Some(reply), &to) };
        to.ctx.stats.record_reply_start(&observed, queue.keys(call).next().map(|(name, _)| name));
    }

    /// Redis has queued the call at the front in a transaction.
    pub fn on_queued(&mut self, call: &mut Call, to: Recording) {
        let [in_flight, transaction, _] = &mut self.queues;
        if transaction.is_full() {
            self.record_unanswered(call, Place::InFlight, false, to);
        } else if !call.is_recorded {
            in_flight.move_to(call, transaction);
        }
    }

    /// Records plain requests that are like `sent`, on a connection that is past its handshake. It
    /// takes one for each of the `replies`, and returns how many those were. None of the replies may
    /// be an error. [`Recorder::drop_plain`] must follow.
    #[inline(always)]
    pub fn record_plain(
        &self,
        Sent { call, sent_at, .. }: &Sent<Call>,
        mut replies: SimpleReplies,
        mut to: Recording,
    ) -> usize {
        let reply = self.reply(call, *sent_at, Shape::default(), to.ctx.now);
        if !can_be_run(call, to.ctx) {
            let Some(shape) = replies.next() else { return 0 };
            if !call.is_recorded {
                self.report(call, Place::InFlight, Some(Reply { shape, ..reply }), false, &mut to);
            }
            return 1;
        }
        let items = RunItems { keys: self.queues[Place::InFlight as usize].iter(), replies };
        to.ctx.stats.record_run(&observe(call, Some(reply), &to), items)
    }

    /// Drops the `count` calls that [`Recorder::record_plain`] has recorded.
    #[inline(always)]
    pub fn drop_plain(&mut self, call: &Call, count: usize) {
        let queue = &mut self.queues[Place::InFlight as usize];
        if call.has_only_a_key() {
            queue.pop_keys(count);
        } else if !call.is_recorded {
            queue.pop(call);
        }
    }

    /// Records a request with its reply. `error_code` is the first word of an error.
    pub fn record_completed(
        &mut self,
        completed: Completed<Call>,
        error_code: Option<&[u8]>,
        mut to: Recording,
    ) {
        let Completed { sent, shape, in_transaction } = completed;
        let (effect, call, now) = (sent.expected.effect(), sent.call, to.ctx.now);
        let mut reply = self.reply(&call, sent.sent_at, shape, now);
        // In a transaction, the latency is EXEC's.
        reply.latency = reply.latency.filter(|_| !in_transaction && !effect.blocks());
        if effect.blocks() {
            self.unblocked_at = now;
        }
        if self.handshake.takes(&call, effect) {
            return self.handshake.push(HandshakeCall::new(call, reply, error_code, now));
        }
        self.end_handshake(&mut to);
        let place = if in_transaction { Place::Transaction } else { Place::InFlight };
        self.record(&call, place, Some(Reply { error_code, ..reply }), false, to);
        if !self.items.is_empty() {
            self.items.clear();
            self.items.shrink_to(32);
        }
    }

    /// Records a request that was described in [`Place::Scratch`], with a reply that keyweir made.
    /// The client has sent it this many `times` in a row. See [`Reply::scan_micros`].
    #[inline]
    pub fn record_local(
        &mut self,
        call: &Call,
        shape: Shape,
        scan_micros: u32,
        times: usize,
        mut to: Recording,
    ) {
        self.end_handshake(&mut to);
        let reply = Reply { scan_micros, ..self.reply(call, to.ctx.now, shape, to.ctx.now) };
        let key = self.queues[Place::Scratch as usize].iter().next();
        match key.filter(|_| can_be_run(call, to.ctx)) {
            Some(key) => {
                let items = once(RunItem { times: times as u64, ..run_item((key, shape)) });
                to.ctx.stats.record_run(&observe(call, Some(reply), &to), items);
            }
            None => (0..times)
                .for_each(|_| self.report(call, Place::Scratch, Some(reply), false, &mut to)),
        }
        let queue = &mut self.queues[Place::Scratch as usize];
        queue.pop(call);
        queue.shrink();
    }

    /// Records a request whose reply will not be seen. `aborted` says that it never ran.
    pub fn record_unanswered(
        &mut self,
        call: &mut Call,
        place: Place,
        aborted: bool,
        to: Recording,
    ) {
        self.record(call, place, None, aborted, to);
        call.is_recorded = true;
        self.queues[place as usize].shrink();
    }

    /// Records the handshake of a client that has sent nothing else for a while.
    pub fn expire_handshake(&mut self, mut to: Recording) {
        if self.handshake.has_timed_out(to.ctx.now) {
            self.end_handshake(&mut to);
        }
    }

    #[inline]
    pub fn end_handshake(&mut self, Recording { state, rates, ctx }: &mut Recording) {
        for kept in self.handshake.end() {
            let to = Recording { state, rates, ctx };
            self.record(&kept.call, Place::Scratch, Some(kept.reply()), false, to);
        }
    }

    /// Gives back the memory of a burst that is over.
    #[inline]
    pub fn shrink(&mut self) {
        let [in_flight, transaction, _] = &mut self.queues;
        in_flight.shrink();
        transaction.shrink();
    }

    /// The reply has no latency if the request waited behind a command that blocks on purpose.
    #[inline(always)]
    fn reply(&self, call: &Call, sent_at: Moment, shape: Shape, now: Moment) -> Reply<'static> {
        let arrived = Moment(sent_at.0.saturating_sub(call.waited_micros.into()));
        let latency = (arrived > self.unblocked_at).then(|| now.since(arrived));
        let waited_for_client = sent_at < self.congested_until;
        let held = sent_at.since(arrived);
        Reply { shape, latency, held, waited_for_client, scan_micros: 0, error_code: None }
    }

    #[inline(always)]
    fn record(
        &mut self,
        call: &Call,
        place: Place,
        reply: Option<Reply>,
        aborted: bool,
        mut to: Recording,
    ) {
        if !call.is_recorded {
            self.report(call, place, reply, aborted, &mut to);
            self.queues[place as usize].pop(call);
        }
    }

    /// Tells the statistics of the call at the front of `place`, and leaves it there.
    #[inline(never)]
    fn report(
        &self,
        call: &Call,
        place: Place,
        reply: Option<Reply>,
        aborted: bool,
        to: &mut Recording,
    ) {
        let (queue, state) = (&self.queues[place as usize], to.state);
        let front = queue.iter().next();
        let shares = queue.keys(call).map(|(_, note)| u64::from(note.bytes_in));
        let observed = stats::Call {
            subject: subject(queue, call),
            aborted,
            bytes_in: call.unshared_bytes + shares.sum::<u64>(),
            ..observe(call, reply, to)
        };
        let shape = reply.map(|reply| reply.shape);
        // A client that may not touch a key must not be able to put it in the rankings.
        let is_admitted = match reply {
            Some(reply) => state.login == Login::Accepted && reply.error_code != Some(b"NOPERM"),
            None => state.login != Login::Demanded,
        };
        let items = if reply.is_some() && place != Place::Scratch { &self.items[..] } else { &[] };
        match front.zip(shape) {
            Some(item) if is_admitted && call.has_only_a_key() && items.is_empty() => {
                to.ctx.stats.record_run(&observed, once(run_item(item)));
            }
            _ => {
                if is_admitted {
                    record_keys(queue, call, &observed, items, to.ctx);
                }
                to.ctx.stats.record_call(&observed);
            }
        }
        if call.deferred_rules > 0 || (is_admitted && to.ctx.policy.uses_sizes()) {
            learn_size(queue, call, shape, to);
        }
    }
}

/// Whether calls like this one need nothing but [`Stats::record_run`]. The size cache learns from
/// replies such as LLEN's, and takes them one at a time.
#[inline(always)]
fn can_be_run(call: &Call, ctx: &BatchContext) -> bool {
    call.has_only_a_key() && !(ctx.policy.uses_sizes() && call.command.may_show_length())
}

/// The script or pattern of the call at the front of `queue`. Empty if it has none.
#[inline(always)]
fn subject<'q>(queue: &'q KeyQueue, call: &Call) -> &'q [u8] {
    queue.iter().next().filter(|_| call.has_subject).map_or(&[], |(subject, _)| subject)
}

/// What the statistics are told of a call, but for its size and its subject.
#[inline(always)]
fn observe<'a>(call: &Call, reply: Option<Reply<'a>>, to: &Recording<'a, '_>) -> stats::Call<'a> {
    let Recording { state, ctx, .. } = to;
    stats::Call {
        at: ctx.now,
        client: &state.client,
        node: ctx.node,
        db: state.db,
        resp3: state.resp3,
        command: call.command,
        intent: call.intent,
        handling: call.handling,
        subject: &[],
        aborted: false,
        bytes_in: 0,
        reply,
    }
}

/// The same as `keys.zip(replies).map(run_item)`, which the compiler does not inline.
struct RunItems<'k, 'a, 'i> {
    keys: Keys<'k>,
    replies: SimpleReplies<'a, 'i>,
}

impl<'k> Iterator for RunItems<'k, '_, '_> {
    type Item = RunItem<'k>;

    #[inline(always)]
    fn next(&mut self) -> Option<RunItem<'k>> {
        Some(run_item((self.keys.next()?, self.replies.next()?)))
    }
}

#[inline(always)]
fn run_item<'a>(((name, note), reply): ((&'a [u8], &KeyNote), Shape)) -> RunItem<'a> {
    let (bytes_in, value_bytes) = (note.bytes_in.into(), note.value_bytes.into());
    RunItem {
        name,
        name_hash: note.hash,
        write: note.write,
        bytes_in,
        value_bytes,
        reply,
        times: 1,
    }
}

/// Returns whether the request has a subject.
#[inline(never)]
fn push_subject(command: Command, request: &Request, queue: &mut KeyQueue) -> bool {
    let script = command.script(request);
    let subject = if command.runs_script() {
        script.as_ref().map(|name| name.as_bytes())
    } else {
        request.arg(1)
    };
    subject.inspect(|subject| queue.push_subject(subject)).is_some()
}

/// Each key gets its own item of the reply if it has one, and otherwise an even share.
#[inline(never)]
fn record_keys(
    queue: &KeyQueue,
    call: &Call,
    observed: &stats::Call,
    items: &[Shape],
    ctx: &mut BatchContext,
) {
    let whole = observed.reply.map(|reply| reply.shape);
    for (index, (name, note)) in queue.keys(call).enumerate() {
        let part = items.get(index).copied().or(whole.filter(|_| call.keys == 1));
        let even_share =
            (whole.map_or(0, |shape| shape.bytes) + index as u64) / u64::from(call.keys);
        let bytes_out = part.map_or(even_share, |part| part.bytes);
        let (bytes_in, value_bytes) = (note.bytes_in.into(), note.value_bytes.into());
        let used = KeyUse { name, write: note.write, bytes_in, value_bytes, bytes_out, part };
        ctx.stats.record_key(observed, &used);
    }
}

/// Finishes the call's dry-run rules, and keeps a length that its reply shows.
#[inline(never)]
fn learn_size(queue: &KeyQueue, call: &Call, shape: Option<Shape>, to: &mut Recording) {
    let (command, Recording { state, rates, ctx }) = (call.command, to);
    let length = shape.and_then(|shape| command.length_in_reply(&shape));
    if length.is_none() && call.deferred_rules == 0 {
        return;
    }
    let (sizes, key) = (ctx.sizes(state), queue.keys(call).next().map(|(name, _)| name));
    if call.deferred_rules > 0 && state.login != Login::Demanded {
        let cached = |name: Option<&[u8]>| {
            let id = name.map_or_else(|| sizes.database(), |name| sizes.key(name));
            sizes.get(id, None, Age::Recent).unwrap_or(Bounds::UNKNOWN)
        };
        let keys = queue.keys(call).map(|(name, note)| (name, note.write));
        let probed = call.is_probed.then(|| command.measure_by_lengths(keys, cached)).flatten();
        let limits = ctx.policy.element_limits_for(command);
        let probed = probed.filter(|size| !limits.iter().any(|&limit| size.straddles(limit)));
        let is_paired = call.intent.is_paired(state.resp3);
        let elements =
            probed.map(|size| size.low).or_else(|| command.measure_by_reply(&shape?, is_paired));
        let (client, db) = (&state.client, state.db);
        let completed = CompletedRequest { now: ctx.now, command, key, client, db, elements };
        queue.rules(call).for_each(|rule| rule.evaluate_deferred(&completed, rates));
    }
    if let Some((key, length)) = key.zip(length) {
        sizes.insert_observed(sizes.key(key), length);
    }
}
