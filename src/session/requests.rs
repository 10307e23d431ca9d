//! The way of a request: from the client's bytes, through a decision, to Redis.
//!
//! A request stays in the input until it has its final [`Action`]. If it must wait, its bytes and
//! those behind it are held, and [`Session::resume`] reads it again when the wait is over.

use std::iter::repeat_with;
use std::sync::atomic::Ordering::Relaxed;

use super::call::{Purpose, waited_micros};
use super::decision::{Action, Decision, Edit, Incoming, Until, WaitKind};
use super::exchange::{Exchange, ExchangeEnd};
use super::fast_path::FastPath;
use super::forwarder::Forwarder;
use super::router::refuse_wait;
use super::sizer::for_each_request;
use super::streaming::Streaming;
use super::view::View;
use super::waits::{ClientSide, Position, Skip};
use super::writer::{QueueEntry, UpstreamWriter};
use super::{BatchContext, Front, Session};
use crate::command::Command;
use crate::policy::{Fallback, Stage};
use crate::protocol::{CommandFlags, Framed, RequestReader, Splice};
use crate::resp::{Pipeline, error_reply, write_header};
use crate::stats::Handling;

impl Session {
    /// Takes bytes from the client. The driver must then write [`Session::to_upstream`] to Redis, and
    /// after it the returned slice. That slice is a part of `input`, so plain requests need no copy.
    pub fn on_client<'i>(&mut self, input: &'i [u8], ctx: &mut BatchContext) -> &'i [u8] {
        if !self.is_open() {
            return &[];
        }
        if !self.is_waiting() {
            // Any held bytes are an unfinished request, and a request arrives when its last byte does.
            self.arrived = ctx.now;
        }
        if !self.requests.held().is_empty() {
            self.hold(input, ctx);
            self.planner.look_further(self.requests.held(), View { tracker: &self.tracker, ctx });
            self.send_questions(&mut Splice::new(&[]), ctx);
            self.resume(ctx);
            return &[];
        }
        let mut input = Splice::new(input);
        self.take_requests(&mut input, ctx);
        self.hold(input.rest(), ctx);
        self.end_requests(ctx);
        input.passed()
    }

    /// Goes on with the held requests, if what they waited for has happened or their time is up.
    pub fn resume(&mut self, ctx: &mut BatchContext) {
        self.pacer.check_silence(ctx.now);
        // At shutdown, a request that waits behind BLPOP could wait for ever, and meanwhile Redis
        // could pop an item for a client that is about to be closed.
        let is_stuck = self.is_waiting() && self.tracker.may_be_blocked();
        if is_stuck && self.is_shutting_down && self.waits.client() == ClientSide::Open {
            self.close(Vec::new());
        }
        if self.waits.client() != ClientSide::Open {
            self.check_on_closed_client(&mut Splice::new(&[]), ctx);
        }
        if let Some(holdup) = self.holdup() {
            self.waits.update(holdup, ctx.now);
        }
        if self.advance_front(&mut Splice::new(&[]), ctx) {
            let held = self.requests.take_held();
            let mut input = Splice::new(&held);
            self.take_requests(&mut input, ctx);
            self.to_upstream.push(input.passed());
            let used = input.used();
            self.requests.restore_held(held, used);
            self.arrivals.consume(used);
        }
        self.end_requests(ctx);
    }

    /// The client has closed its side. Whether it has left or is still reading shows only when it is
    /// written to, so during a scan it gets the first byte of its reply ahead of the rest. If writing
    /// that fails, call [`Session::on_client_gone`] before resuming, which ends the scan.
    ///
    /// If a write waits behind the scan, the scan ends in any case. [`Session::resume`] then sends
    /// the write at once, before another client can write newer data.
    pub fn on_client_closed(&mut self, ctx: &mut BatchContext) {
        let (held, is_write) = (self.requests.held(), |command| CommandFlags::of(command).writes);
        let bytes_of_reads = for_each_request(held, |command, _| !is_write(command));
        let may_hold_write = bytes_of_reads != Some(held.len());
        self.waits.close_client(ClientSide::Closed, may_hold_write);
        self.check_on_closed_client(&mut Splice::new(&[]), ctx);
    }

    /// The client has closed its side while reading is paused. The requests that have not been read
    /// yet may be writes, so they are treated as writes.
    pub fn on_client_closing(&mut self) {
        self.waits.close_client(ClientSide::Closing, true);
    }

    /// The client can no longer be written to. The writes that it has sent still run.
    pub fn on_client_gone(&mut self, ctx: &mut BatchContext) {
        self.waits.close_client(ClientSide::Gone, false);
        self.on_client_closed(ctx);
        self.byte_sent_ahead = None;
    }

    /// Tests whether the client of a scan still reads, and cancels the scan if it must not go on.
    fn check_on_closed_client(&mut self, input: &mut Splice, ctx: &BatchContext) {
        let Front::Exchange(exchange) = &self.front else { return };
        let must_end = self.waits.must_end_soon() || self.tracker.may_get_pushes();
        if self.byte_sent_ahead.is_none() && !self.tracker.may_get_pushes() {
            self.byte_sent_ahead = exchange.first_byte_of_reply(must_end);
            self.to_client.push(self.byte_sent_ahead.as_slice());
        }
        if must_end && exchange.is_scan() {
            self.cancel_exchange(input, ctx);
        }
    }

    #[inline]
    pub(super) fn hold(&mut self, bytes: &[u8], ctx: &BatchContext) {
        if !bytes.is_empty() {
            self.requests.hold(bytes);
            self.arrivals.push(bytes.len(), ctx.now);
        }
    }

    /// Deals with the requests at the start of `input`, until one is incomplete or must wait.
    fn take_requests(&mut self, input: &mut Splice, ctx: &mut BatchContext) {
        let mut reader = std::mem::take(&mut self.requests);
        self.router.iter_mut().for_each(|router| router.start_batch(!self.to_client.is_empty()));
        while self.is_open() {
            let is_new =
                matches!(self.front, Front::Ready) && !self.planner.has_unfinished_remedy();
            if is_new && self.uses_fast_path && !self.is_over_budget {
                self.pass_plain_requests(&mut reader, input, ctx);
            }
            if input.rest().is_empty() || !self.take_request(&mut reader, input, ctx) {
                break;
            }
        }
        if !self.is_open() {
            input.cut(input.rest().len(), &mut self.to_upstream);
        }
        self.requests = reader;
        self.recorder.prefetch_few_keys(self.tracker.state().db, ctx.stats);
    }

    #[inline(never)]
    fn pass_plain_requests(
        &mut self,
        reader: &mut RequestReader,
        input: &mut Splice,
        ctx: &BatchContext,
    ) {
        let Self { to_upstream, tracker, planner, recorder, router, arrivals, .. } = self;
        let (router, released_at) = (router.as_deref_mut(), self.released_at);
        FastPath {
            to_upstream,
            tracker,
            planner,
            recorder,
            router,
            input,
            ctx,
            arrivals,
            released_at,
        }
        .pass(reader);
    }

    /// Returns whether it got further in the input.
    fn take_request(
        &mut self,
        reader: &mut RequestReader,
        input: &mut Splice,
        ctx: &mut BatchContext,
    ) -> bool {
        let bytes = input.rest();
        let incoming = |request, stage, len: usize| Incoming {
            command: Command::of(&request),
            request,
            stage,
            len,
            behind: &bytes[len..],
        };
        match reader.read(bytes) {
            Ok(Framed::Incomplete) => return false,
            Ok(Framed::Whole { request, len, multibulk }) if request.count() == 0 => {
                self.tracker.announce_empty_request();
                let replacement = if self.is_multiplexed() { Some(&[][..]) } else { multibulk };
                self.writer(input, ctx).send_client(len, replacement, QueueEntry::None);
            }
            Ok(Framed::Whole { request, len, multibulk }) => {
                let incoming = incoming(request, Stage::Whole, len);
                let Some(action) = self.decide(&incoming, input, ctx) else { return false };
                self.act(action, &incoming, multibulk, input, ctx);
            }
            Ok(Framed::Start { request, needs }) => {
                let start = incoming(request, Stage::Start, bytes.len());
                if needs
                    <= Streaming::threshold(start.command, View { tracker: &self.tracker, ctx })
                {
                    return false;
                }
                let Some(action) = self.decide(&start, input, ctx) else { return false };
                let replaced = self.start_stream(&action, &start, input, ctx);
                let streaming = Streaming::new(action, &start, ctx.policy);
                streaming.begin(reader);
                self.front = Front::Streaming(Box::new(streaming));
                let skipped = reader.read(&bytes[..replaced]);
                debug_assert!(matches!(skipped, Ok(Framed::Part(_) | Framed::Incomplete)));
                self.limit_outline(reader, ctx);
                return true;
            }
            Ok(Framed::Part(len)) => {
                let is_dropped =
                    matches!(&self.front, Front::Streaming(stream) if !stream.action.keeps_bytes());
                self.writer(input, ctx).send_client(
                    len,
                    is_dropped.then_some(&[]),
                    QueueEntry::None,
                );
                self.limit_outline(reader, ctx);
                return true;
            }
            Ok(Framed::End { outline, len }) => {
                self.end_stream(incoming(outline, Stage::End, len), input, ctx)
            }
            Err(error) => {
                ctx.shared.health.protocol_errors_total.fetch_add(1, Relaxed);
                self.close(error_reply(&format!("ERR Protocol error: {error}")));
            }
        }
        reader.next_request();
        true
    }

    /// Returns the request's final action, or `None` if it must wait.
    fn decide(
        &mut self,
        incoming: &Incoming,
        input: &mut Splice,
        ctx: &BatchContext,
    ) -> Option<Action> {
        let arrived = self.arrivals.time_of(input.used() + incoming.len);
        self.arrived = arrived.unwrap_or(ctx.now);
        loop {
            let (unwritten_bytes, queued_bytes) =
                (self.to_client.len(), self.tracker.local_bytes());
            self.waits.prepare(
                Position {
                    arrived: self.arrived,
                    unwritten_bytes,
                    queued_bytes,
                    is_multiplexed: self.is_multiplexed(),
                },
                ctx.now,
            );
            let decision = self.next_decision(incoming, ctx);
            self.send_questions(input, ctx);
            match decision {
                Decision::Act(action) => {
                    self.planner.next_request();
                    self.waits.note_progress();
                    return Some(action);
                }
                Decision::Wait(wait) => {
                    if wait.until.costs_round_trip() {
                        self.waits.count_round_trip();
                    }
                    self.front = Front::Waiting(wait);
                    return None;
                }
                Decision::Exchange(kind) => {
                    let exchange = Exchange::new(kind, incoming);
                    if exchange.is_for_large_key() {
                        self.waits.reset_round_trips()
                    } else {
                        self.waits.count_round_trip()
                    }
                    self.front = Front::Exchange(Box::new(exchange));
                    if !self.advance_front(input, ctx) {
                        return None;
                    }
                }
            }
        }
    }

    fn next_decision(&mut self, incoming: &Incoming, ctx: &BatchContext) -> Decision {
        let view = View { tracker: &self.tracker, ctx };
        if let Front::Concluding(end) = std::mem::take(&mut self.front) {
            match *end {
                ExchangeEnd::Barrier { has_worked: false } => {
                    return refuse_wait(incoming.command, view);
                }
                // Every later WAIT covers the earlier writes too, as long as the client stays here.
                ExchangeEnd::Barrier { has_worked: true } => self.router = None,
                _ => {}
            }
            return self.planner.conclude(*end, incoming, &self.waits, view);
        }
        let Some(router) = &mut self.router else {
            return self.planner.plan(incoming, &self.waits, view);
        };
        if let Some(decision) = router.route(incoming, view) {
            return decision;
        }
        match self.planner.plan(incoming, &self.waits, view) {
            Decision::Act(Action::Forward(Edit::None)) => {
                router.guard_durability(incoming, view).unwrap_or(Decision::FORWARD)
            }
            decision => decision,
        }
    }

    /// Ends the wait of the request at the front, or starts or cancels its exchange, if it is time.
    /// Returns whether the request is to be read again.
    fn advance_front(&mut self, input: &mut Splice, ctx: &BatchContext) -> bool {
        let (is_multiplexed, is_idle) =
            (self.is_multiplexed(), self.is_drained() && self.to_client.is_empty());
        let view = View { tracker: &self.tracker, ctx };
        match &mut self.front {
            Front::Waiting(wait) => {
                let held = self.requests.held().len();
                // A request that is held on purpose must never run late for a client that has left.
                let is_leaving = self.waits.client() != ClientSide::Open || self.is_shutting_down;
                let is_over = match (wait.until, &mut self.router) {
                    _ if wait.deadline.is_some_and(|deadline| deadline <= ctx.now) => true,
                    (Until::Window, Some(router))
                        if is_leaving && self.waits.skip() == Skip::All =>
                    {
                        router.open_window();
                        true
                    }
                    (Until::Window, Some(router)) => router.pins_for_backlog(held) || is_idle,
                    (Until::Window | Until::OwnConnection, _) => !is_multiplexed,
                    (Until::Delay, _) => is_leaving,
                    (Until::Lease { held_bytes }, _) if is_leaving || held > held_bytes => true,
                    (Until::ClientReads, _) if self.to_client.is_empty() => true,
                    (until, _) => {
                        !self.waits.may_continue(wait.kind) || self.planner.is_over(until, view)
                    }
                };
                if is_over {
                    if wait.until.is_deliberate() {
                        self.released_at = ctx.now;
                    }
                    self.front = Front::Ready;
                }
            }
            Front::Exchange(exchange) => {
                // A barrier that has started is short, and giving it up would fail the client's WAIT.
                let is_kept = exchange.wait_kind() == WaitKind::Required
                    && (exchange.is_running() || is_multiplexed);
                if !self.waits.may_continue(exchange.wait_kind()) && !is_kept {
                    self.cancel_exchange(input, ctx);
                } else if !exchange.is_running()
                    && !is_multiplexed
                    && self.tracker.in_flight() == 0
                    && self.to_client.is_empty()
                {
                    let mut requests = Pipeline::default();
                    if let Some(end) = exchange.start(view, &mut requests) {
                        self.front = Front::Concluding(Box::new(end));
                    }
                    self.send_for_exchange(&requests, input, ctx);
                }
            }
            // A long push may be passing through, and keyweir's own reply must not land inside it.
            Front::Concluding(end) if end.has_reply() => {
                return self.replies.is_between_replies();
            }
            Front::Ready | Front::Concluding(_) | Front::Streaming(_) => {}
        }
        !matches!(self.front, Front::Waiting(_) | Front::Exchange(_))
    }

    fn cancel_exchange(&mut self, input: &mut Splice, ctx: &BatchContext) {
        let Front::Exchange(exchange) = &self.front else { return };
        let is_open = self.waits.client() == ClientSide::Open;
        let reason = if is_open { Fallback::Backlog } else { Fallback::ClientClosed };
        let mut requests = Pipeline::default();
        self.front = Front::Concluding(Box::new(exchange.cancel(reason, &mut requests)));
        self.send_for_exchange(&requests, input, ctx);
    }

    /// Carries out the final action for a request.
    #[inline]
    fn act(
        &mut self,
        mut action: Action,
        incoming: &Incoming,
        multibulk: Option<&[u8]>,
        input: &mut Splice,
        ctx: &mut BatchContext,
    ) {
        if let Action::Local(reply, _) = &mut action {
            debug_assert!(self.replies.is_between_replies());
            self.byte_sent_ahead.take().into_iter().for_each(|byte| reply.skip_first_byte(byte));
        }
        if let Some(final_reply) = self.forwarder(input, ctx).act(action, incoming, multibulk) {
            self.close(final_reply);
        }
    }

    /// Sends what must come before a streamed request's bytes. Returns how many of those it replaces.
    fn start_stream(
        &mut self,
        action: &Action,
        start: &Incoming,
        input: &mut Splice,
        ctx: &mut BatchContext,
    ) -> usize {
        let mut replaced = 0;
        match action {
            Action::Forward(Edit::Ttl(edit)) => {
                let mut header = Vec::new();
                write_header(&mut header, b'*', start.request.count() + edit.appended_count());
                replaced = memchr::memchr(b'\n', input.rest()).map_or(0, |end| end + 1);
                self.writer(input, ctx).send_client(replaced, Some(&header), QueueEntry::None);
            }
            Action::Forward(Edit::ExpireKeys(expiry)) if !expiry.is_in_transaction => {
                self.forwarder(input, ctx).open_transaction();
            }
            _ => {}
        }
        replaced
    }

    /// Evaluates a streamed request again, now that all its keys are known. Its last bytes have not
    /// been sent yet, so Redis cannot have run it.
    fn end_stream(&mut self, outline: Incoming, input: &mut Splice, ctx: &mut BatchContext) {
        let Front::Streaming(streaming) = std::mem::take(&mut self.front) else { return };
        let Streaming { command, action, policy, .. } = *streaming;
        let (outline, view) =
            (Incoming { command, ..outline }, View { tracker: &self.tracker, ctx });
        let refusal =
            action.keeps_bytes().then(|| self.planner.evaluate_outline(&outline, &policy, view));
        // Only closing the connection makes Redis drop the start of a request.
        let refusal =
            refusal.flatten().map(|why| Action::Close(error_reply(&why), Handling::Refused));
        self.act(refusal.unwrap_or(action), &outline, None, input, ctx);
    }

    #[inline]
    fn forwarder<'a, 'i, 'c>(
        &'a mut self,
        input: &'a mut Splice<'i>,
        ctx: &'a mut BatchContext<'c>,
    ) -> Forwarder<'a, 'i, 'c> {
        let waited_micros = waited_micros(self.arrived.max(self.released_at), ctx.now);
        let is_queue_full = self.is_queue_full();
        let Self { to_client, to_upstream, tracker, planner, recorder, .. } = self;
        Forwarder {
            to_client,
            to_upstream,
            tracker,
            planner,
            recorder,
            input,
            ctx,
            waited_micros,
            is_queue_full,
        }
    }

    #[inline]
    fn send_questions(&mut self, input: &mut Splice, ctx: &BatchContext) {
        if let Some(questions) = self.planner.take_questions() {
            self.writer(input, ctx).send_own(&questions.requests, questions.purposes);
        }
    }

    pub(super) fn send_for_exchange(
        &mut self,
        requests: &Pipeline,
        input: &mut Splice,
        ctx: &BatchContext,
    ) {
        self.writer(input, ctx).send_own(requests, repeat_with(|| Purpose::Exchange));
    }

    #[inline]
    fn writer<'a, 'i>(
        &'a mut self,
        input: &'a mut Splice<'i>,
        ctx: &BatchContext,
    ) -> UpstreamWriter<'a, 'i> {
        UpstreamWriter::new(&mut self.to_upstream, &mut self.tracker, input, ctx.now)
    }

    /// Drops what is no longer needed once a batch of requests is done.
    #[inline]
    fn end_requests(&mut self, ctx: &BatchContext) {
        if !self.is_waiting() {
            self.planner.forget_sizes();
            self.planner.remedies().reads().forget_flight();
            self.requests.shrink();
        } else if self.waits.skip() == Skip::All {
            self.planner.forget_sizes();
        }
        self.charge_memory(ctx);
    }

    /// Whether there is no room to remember more requests until their replies come. Further ones are
    /// then recorded in the statistics as they are sent, without a reply size or a latency.
    #[inline]
    fn is_queue_full(&self) -> bool {
        self.tracker.is_full() || self.recorder.is_full() || self.is_over_budget
    }

    fn limit_outline(&self, reader: &mut RequestReader, ctx: &BatchContext) {
        if let Front::Streaming(streaming) = &self.front {
            streaming.limit_outline(reader, View { tracker: &self.tracker, ctx });
        }
    }
}
