//! The way of a reply: from Redis's bytes, through the tracker, to its owner.
//!
//! The tracker says at the first byte whose reply it is. The client's is passed on and recorded.
//! It is held until it is whole only if the tracker must read it, or keyweir may replace or cache it.
//! The proxy's own is captured and given to the part that asked for it.

use std::sync::atomic::Ordering::Relaxed;

use tracing::debug;

use super::call::{Call, Purpose, ReplyEdit};
use super::decision::{Until, Wait};
use super::recorder::{PREFETCHED_KEYS, Place, Recording};
use super::reply_editor::is_redirect;
use super::view::View;
use super::waits::ClientSide;
use super::{BatchContext, Front, Lifecycle, Session};
use crate::cache::Impact;
use crate::clock::Moment;
use crate::protocol::{
    Completed, Frame, NextReply, OpaqueReason, ReadMode, Received, Settled, Splice,
};
use crate::resp::{Pipeline, ReplyScanner, Shape, SimpleReplies, error_code, write_header};
use crate::stats::ProbedSize;
use crate::topology::Ends;

/// A held reply that outgrows its limit is passed on as it is.
const HELD_FRAME: usize = 64 << 10;
const HELD_LISTING: usize = 32 << 20;
/// How much of the start of a reply to the proxy's own request is kept. INFO memory needs the most.
const CAPTURED_HEAD: usize = 2048;

impl Session {
    /// Takes bytes from the client's own upstream connection. The driver must then write
    /// [`Session::to_client`] to the client, and after it the returned slice of `input`.
    pub fn on_upstream<'i>(&mut self, input: &'i [u8], ctx: &mut BatchContext) -> &'i [u8] {
        let sent_at = self.tracker.oldest_request().map(|(sent_at, _)| sent_at);
        let received = self.tracker.received();
        let passed = self.take_replies(input, u64::MAX, ctx).passed();
        // The input may have been only a push, which says nothing of the round trip.
        if let Some(sent_at) = sent_at.filter(|_| self.tracker.received() > received) {
            self.pacer.on_reply(sent_at, ctx.now);
        }
        passed
    }

    /// The same for a shared connection. It stops once [`Session::received`] has reached `last`,
    /// because the rest is another client's. It also returns how many bytes it took.
    #[inline]
    pub fn on_shared_upstream<'i>(
        &mut self,
        input: &'i [u8],
        last: u64,
        ctx: &mut BatchContext,
    ) -> (usize, &'i [u8]) {
        let input = self.take_replies(input, last, ctx);
        if let Some(router) = &mut self.router {
            let is_waiting =
                matches!(self.front, Front::Waiting(Wait { until: Until::Window, .. }));
            router.on_shared_replies(input.used(), self.tracker.in_flight(), is_waiting);
        }
        (input.used(), input.passed())
    }

    /// The client's socket has not taken all of [`Session::to_client`]. Redis is not read meanwhile,
    /// so the replies that are due will say nothing of how long Redis took.
    pub fn on_client_congested(&mut self) {
        self.recorder.on_congestion();
    }

    #[inline]
    fn take_replies<'i>(
        &mut self,
        input: &'i [u8],
        last: u64,
        ctx: &mut BatchContext,
    ) -> Splice<'i> {
        let (mut input, was_opaque) = (Splice::new(input), self.is_opaque());
        let unfinished = self.unfinished_reply();
        self.recorder.on_read(ctx.now);
        while !self.is_opaque() {
            self.pass_plain_replies(&mut input, last, ctx);
            if let Some(reply) = self.tracker.take_local() {
                input.cut(0, &mut self.to_client);
                self.to_client.push_shared(&reply, 1);
                continue;
            }
            if input.rest().is_empty() || self.tracker.received() >= last {
                break;
            }
            if let Err(reason) = self.take_reply(&mut input, ctx) {
                self.tracker.go_opaque(reason);
                self.replies.release(&mut input, &mut self.to_client);
            }
        }
        if self.unfinished_reply().is_some_and(|number| Some(number) != unfinished) {
            self.record_reply_start(ctx);
        }
        if self.tracker.in_flight() == 0 && self.is_between_replies() {
            self.tracker.end_batch();
            self.recorder.shrink();
            if !self.is_waiting() {
                self.waits.stop_skipping();
            }
        }
        if let Some(reason) = self.tracker.opaque_reason() {
            if !was_opaque {
                self.on_opaque(reason, ctx);
            }
            if !matches!(self.lifecycle, Lifecycle::Aborted) {
                input.pass(input.rest().len());
            }
        }
        self.planner.remedies().reads().on_replies(View { tracker: &self.tracker, ctx });
        if self.memory.is_some() || !self.replies.is_between_replies() {
            self.charge_memory(ctx);
        }
        input
    }

    /// The fast path for small, whole replies to plain requests.
    #[inline(never)]
    fn pass_plain_replies(&mut self, input: &mut Splice, last: u64, ctx: &mut BatchContext) {
        if !(self.uses_fast_path
            && self.replies.is_between_replies()
            && self.tracker.accepts_plain_replies()
            && self.recorder.is_past_handshake()
            && self.byte_sent_ahead.is_none()
            && !self.planner.remedies().has_leased_get())
        {
            return;
        }
        let (mut rest, mut prefetched) = (input.rest(), 0);
        while self.tracker.received() < last
            && Shape::of_simple_reply(rest).is_some()
            && let Some((sent, alike)) = self.tracker.next_plain()
        {
            let (state, rates) = (self.tracker.state(), self.planner.rates());
            if prefetched == 0 {
                self.recorder.prefetch(state.db, ctx.stats);
                prefetched = PREFETCHED_KEYS;
            }
            let most = (last - self.tracker.received()).min(alike.min(prefetched) as u64);
            let replies = SimpleReplies { input: &mut rest, most };
            let count = self.recorder.record_plain(sent, replies, Recording { state, rates, ctx });
            if count == 0 {
                debug_assert!(false, "the recorder lacks the key of a request in flight");
                break;
            }
            if ctx.policy.follows_writes() {
                let keys = self.recorder.keys(&sent.call, count, Place::InFlight);
                let view = View { tracker: &self.tracker, ctx };
                self.planner.remedies().on_completed(&sent.call, keys, view);
            }
            self.recorder.drop_plain(&sent.call, count);
            self.tracker.receive_plain(count);
            prefetched -= count;
        }
        input.pass(input.rest().len() - rest.len());
    }

    /// Reads on to the end of one reply, or of the input.
    fn take_reply(
        &mut self,
        input: &mut Splice,
        ctx: &mut BatchContext,
    ) -> Result<(), OpaqueReason> {
        if self.replies.is_between_replies() {
            let mode = self.choose_mode(input.rest()[0], ctx)?;
            self.replies.begin(mode);
            if !matches!(mode, ReadMode::Capture(_))
                && let Some(byte) = self.byte_sent_ahead.take()
            {
                return self.skip_byte_sent_ahead(byte, input);
            }
        }
        let before = input.rest();
        let frame =
            self.replies.read(input, &mut self.to_client).or(Err(OpaqueReason::MalformedReply))?;
        if let Front::Exchange(exchange) = &mut self.front
            && matches!(self.replies.mode(), ReadMode::Capture(_))
        {
            exchange.on_bytes(&before[..before.len() - input.rest().len()]);
        }
        if let Some(frame) = frame {
            if self.replies.mode() == ReadMode::OpenWithoutHeader {
                self.write_exec_header(frame.shape);
            }
            let replacement = self.on_frame(&frame, ctx);
            self.replies.finish(frame, replacement.as_deref(), &mut self.to_client);
            self.record_settled(ctx);
        }
        Ok(())
    }

    /// The number of the reply that has begun and not ended, if there is one.
    #[inline]
    fn unfinished_reply(&self) -> Option<u64> {
        (!self.is_between_replies()).then(|| self.tracker.received())
    }

    /// Redis's work on a request ends with the first byte of its reply, however long the rest takes.
    fn record_reply_start(&mut self, ctx: &mut BatchContext) {
        let Some((sent_at, Some(call))) = self.tracker.oldest_request() else { return };
        // Inside the reply to MGET or EXEC, the reader knows only of the current item.
        let shape = match self.tracker.is_inside_array() {
            true => Shape { kind: b'*', number: call.keys.into(), bytes: 0 },
            false => self.replies.shape_so_far(),
        };
        if shape.kind != b'>' {
            let (state, rates) = (self.tracker.state(), self.planner.rates());
            self.recorder.on_reply_start(call, sent_at, shape, Recording { state, rates, ctx });
        }
    }

    /// Says how to read the reply that starts with the byte `first`.
    fn choose_mode(&mut self, first: u8, ctx: &BatchContext) -> Result<ReadMode, OpaqueReason> {
        let may_be_leased_nil = self.planner.remedies().has_leased_get();
        Ok(match self.tracker.next_reply(first)? {
            NextReply::PubSub => ReadMode::Hold(HELD_FRAME),
            NextReply::Array { own_items: 1.. } if first == b'*' => ReadMode::OpenWithoutHeader,
            // The items of EXEC's or MGET's reply are read one by one, to count each with its key.
            NextReply::Array { .. } => ReadMode::Open,
            NextReply::Proxy(Purpose::Wrapper(_)) => ReadMode::Capture(HELD_FRAME),
            NextReply::Proxy(_) => ReadMode::Capture(CAPTURED_HEAD),
            NextReply::Client { call, needs_bytes } => match call
                .and_then(|call| call.reply_edit.as_deref())
            {
                Some(ReplyEdit::Listing(_) | ReplyEdit::Unwrap) => ReadMode::Hold(HELD_LISTING),
                _ if needs_bytes => ReadMode::Hold(HELD_FRAME),
                Some(ReplyEdit::Share(_)) => {
                    let limit = ctx.shared.cache.limits.max_reply;
                    let is_short_of_memory = ctx.shared.request_memory.is_exhausted();
                    ReadMode::Hold(if is_short_of_memory { limit.min(HELD_FRAME) } else { limit })
                }
                None if may_be_leased_nil => ReadMode::Hold(b"$-1\r\n".len()),
                // The reply to a refusal is an error, and `needs_bytes` is true of every error.
                Some(ReplyEdit::Refusal(_)) | None => ReadMode::Pass,
            },
        })
    }

    /// Writes the header of EXEC's reply without the items that answer the proxy's own requests.
    fn write_exec_header(&mut self, shape: Shape) {
        match shape.items() {
            Some(items) => {
                let items = items.saturating_sub(self.tracker.own_in_transaction());
                write_header(self.to_client.writer(), b'*', items as usize);
            }
            None => self.to_client.push(b"*-1\r\n"),
        }
    }

    /// Leaves out the first byte of a reply, which the client has had. If Redis answers with another
    /// type than that byte says, the client is closed, because no correct reply can follow that byte.
    fn skip_byte_sent_ahead(&mut self, byte: u8, input: &mut Splice) -> Result<(), OpaqueReason> {
        if input.rest()[0] != byte {
            self.lifecycle = Lifecycle::Aborted;
            return Err(OpaqueReason::UnexpectedReply);
        }
        input.cut(1, &mut self.to_client);
        self.replies
            .read(&mut Splice::new(&[byte]), &mut self.to_client)
            .map(drop)
            .or(Err(OpaqueReason::MalformedReply))
    }

    /// Gives a whole reply to its owner. Returns what the client gets in place of a held one.
    fn on_frame(&mut self, frame: &Frame, ctx: &mut BatchContext) -> Option<Vec<u8>> {
        let Frame { shape, bytes, is_held } = frame;
        if *is_held && let Some(login) = self.tracker.take_unanswered_login(bytes, *shape) {
            self.complete(login, Some(b"WRONGPASS"), ctx);
        }
        let ends = Ends { node: ctx.node, client: self.tracker.state().client.address };
        let (topology, whole) = (&ctx.shared.topology, is_held.then_some(&bytes[..]));
        match self.tracker.receive(bytes, *shape) {
            Received::Message if topology.is_sentinel(ends.node) => {
                return topology.translate_message(ends, whole?);
            }
            Received::Message => {}
            Received::Other => {
                return topology.translate_redirect(
                    ends,
                    whole.filter(|frame| is_redirect(frame))?,
                    false,
                );
            }
            Received::Item => self.recorder.on_item(*shape),
            Received::Queued => {
                let (state, Some(call)) = self.tracker.last_queued() else { return None };
                self.recorder
                    .on_queued(call, Recording { state, rates: self.planner.rates(), ctx });
            }
            Received::Forgotten(mut call) => {
                self.record_without_reply(&mut call, Place::InFlight, false, ctx)
            }
            Received::Completed(completed) => {
                return self.on_client_reply(completed, frame, ends, ctx);
            }
            Received::Proxy { purpose, sent_at } => {
                self.on_own_reply(purpose, frame, sent_at, ctx);
                // The PING behind a login is held, because it could have been the login's reply.
                return is_held.then(Vec::new);
            }
        }
        None
    }

    /// Takes the reply to a client's request. Returns what the client gets in place of a held one.
    fn on_client_reply(
        &mut self,
        mut completed: Completed<Call>,
        frame: &Frame,
        ends: Ends,
        ctx: &mut BatchContext,
    ) -> Option<Vec<u8>> {
        if self.planner.remedies().has_leased_get()
            && self.holds_for_lease(&completed, frame.is_held, ctx)
        {
            return Some(Vec::new());
        }
        let (whole, call) = (frame.is_held.then_some(&frame.bytes[..]), &mut completed.sent.call);
        let edit = match call.reply_edit.take().map(|edit| *edit) {
            Some(ReplyEdit::Share(lead)) => {
                call.is_shared = ctx.reads.borrow_mut().complete(lead, whole, frame.shape, ctx.now);
                None
            }
            edit => edit,
        };
        let replacement =
            whole.and_then(|whole| self.editor.edit(whole, edit, call.command, ends, ctx.shared));
        if let Some(Ok((_, Some(shape)))) =
            replacement.as_ref().map(|new| ReplyScanner::default().scan(new, false))
        {
            completed.shape = shape;
        }
        self.complete(completed, error_code(replacement.as_deref().unwrap_or(&frame.bytes)), ctx);
        replacement
    }

    /// Takes the reply to a GET under a `lease` rule. If another client is rebuilding the value, this
    /// drops the nil, and puts the GET back at the front of the input to wait.
    fn holds_for_lease(
        &mut self,
        Completed { sent, shape, .. }: &Completed<Call>,
        is_held: bool,
        ctx: &BatchContext,
    ) -> bool {
        let is_alone = self.tracker.in_flight() == 0
            && self.requests.held().is_empty()
            && matches!(self.front, Front::Ready);
        let can_wait = is_alone
            && is_held
            && self.is_open()
            && !self.is_shutting_down
            && self.waits.client() == ClientSide::Open;
        let key =
            self.recorder.keys(&sent.call, 1, Place::InFlight).next().filter(|_| shape.is_null());
        let (missed, view) =
            (key.map(|(name, _)| (name, sent.sent_at)), View { tracker: &self.tracker, ctx });
        let Some((wait, get)) =
            self.planner.remedies().on_leased_reply(missed, can_wait, &self.waits, view)
        else {
            return false;
        };
        self.recorder.discard(&sent.call);
        self.hold(get.encoded(), ctx);
        self.front = Front::Waiting(wait);
        true
    }

    /// Learns from the reply to a client's request, and records it.
    fn complete(
        &mut self,
        completed: Completed<Call>,
        error_code: Option<&[u8]>,
        ctx: &mut BatchContext,
    ) {
        if ctx.policy.follows_writes() {
            let place = if completed.in_transaction { Place::Transaction } else { Place::InFlight };
            let (call, view) = (&completed.sent.call, View { tracker: &self.tracker, ctx });
            self.planner.remedies().on_completed(call, self.recorder.keys(call, 1, place), view);
        }
        let (expected, state) = (&completed.sent.expected, self.tracker.state());
        if expected.effect().changes_identity() {
            self.planner.forget_sizes();
        }
        if let Some(router) = &mut self.router
            && expected.effect().changes_state()
        {
            match completed.shape.is_error() {
                false => router.on_accepted(expected.change(), state.db),
                true => router.on_refused(state),
            }
        }
        self.recorder.record_completed(
            completed,
            error_code,
            Recording { state, rates: self.planner.rates(), ctx },
        );
    }

    fn on_own_reply(
        &mut self,
        purpose: Purpose,
        frame: &Frame,
        sent_at: Moment,
        ctx: &mut BatchContext,
    ) {
        let (head, shape, view) =
            (&frame.bytes[..], frame.shape, View { tracker: &self.tracker, ctx });
        match (purpose, &mut self.front) {
            (Purpose::Login, _) => self.planner.on_login_reply(),
            (Purpose::Wrapper(step), _) => self.editor.on_wrapper_reply(step, head),
            (Purpose::Probe(probe), _) => {
                let Some((collection, elements)) =
                    self.planner.on_probe_reply(&probe, head, shape, view)
                else {
                    return;
                };
                let (state, key) = (self.tracker.state(), &probe.key);
                let (client, db) = (&state.client, state.db);
                ctx.stats.record_size(&ProbedSize {
                    at: ctx.now,
                    client,
                    node: ctx.node,
                    db,
                    key,
                    collection,
                    elements,
                });
            }
            (Purpose::Exchange, Front::Exchange(exchange)) if exchange.is_running() => {
                let mut requests = Pipeline::default();
                if let Some(end) = exchange.on_reply(head, shape, sent_at, view, &mut requests) {
                    self.front = Front::Concluding(Box::new(end));
                }
                self.send_for_exchange(&requests, &mut Splice::new(&[]), ctx);
            }
            // The exchange was cancelled.
            (Purpose::Exchange, _) => {}
            (Purpose::Expire, _) if shape.is_error() => ctx.shared.recent.clear(),
            (Purpose::Expire, _) => {}
        }
    }

    /// Records the requests that the last frame, or going opaque, has ended.
    pub(super) fn record_settled(&mut self, ctx: &mut BatchContext) {
        while let Some(settled) = self.tracker.take_settled() {
            match settled {
                Settled::Completed(completed) => self.complete(completed, None, ctx),
                Settled::Queued { mut call, aborted } => {
                    self.record_without_reply(&mut call, Place::Transaction, aborted, ctx)
                }
                Settled::Unanswered(mut call) => {
                    self.record_without_reply(&mut call, Place::InFlight, false, ctx)
                }
                Settled::UnansweredProxy => {
                    (self.lifecycle, self.front) = (Lifecycle::Aborted, Front::Ready)
                }
            }
        }
    }

    fn record_without_reply(
        &mut self,
        call: &mut Call,
        place: Place,
        aborted: bool,
        ctx: &mut BatchContext,
    ) {
        if !aborted {
            self.planner.remedies().reads().note_unmatched(Impact::of(call.command));
        }
        let (state, rates) = (self.tracker.state(), self.planner.rates());
        self.recorder.record_unanswered(call, place, aborted, Recording { state, rates, ctx });
    }

    fn on_opaque(&mut self, reason: OpaqueReason, ctx: &mut BatchContext) {
        ctx.shared.health.opaque_connections_total[reason as usize].fetch_add(1, Relaxed);
        let client = self.tracker.state().client.address.map(tracing::field::display);
        debug!(
            client,
            reason = reason.as_str(),
            "a connection's replies can no longer be matched to its requests"
        );
        self.record_settled(ctx);
    }
}
