//! One worker's counts, and the clock that closes their slices.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::history::{Capture, History};
use super::live::Live;
use super::timing::Timeline;
use super::{
    Call, KeyUse, LOOK_BACK, NodeNames, ProbedSize, RunItem, SLICE, Snapshot, Span, Thresholds,
    slice_span,
};
use crate::clock::Moment;
use crate::key::Naming;

/// It has no timer: the calls bring the time, and an idle worker does nothing.
pub struct Stats {
    /// When [`Stats::tick`] next has work to do.
    due: Moment,
    live: Live,
    /// The running slice. For a log, from its first call to its last.
    running: Span,
    started: Moment,
    is_log: bool,
    thresholds: Thresholds,
    history: History,
}

impl Stats {
    pub fn new(now: Moment, thresholds: Thresholds, naming: &Naming, nodes: NodeNames) -> Self {
        Self::sharing(new_timeline(&thresholds), now, thresholds, naming, nodes)
    }

    /// As [`Stats::new`], for each of several workers in front of the same Redis.
    pub(super) fn for_workers(
        now: Moment,
        thresholds: Thresholds,
        naming: &Naming,
        nodes: NodeNames,
    ) -> impl Iterator<Item = Self> {
        let timeline = new_timeline(&thresholds);
        std::iter::repeat_with(move || {
            Self::sharing(timeline.clone(), now, thresholds, naming, nodes.clone())
        })
    }

    fn sharing(
        timeline: Arc<Mutex<Timeline>>,
        now: Moment,
        thresholds: Thresholds,
        naming: &Naming,
        nodes: NodeNames,
    ) -> Self {
        let running = Span { first: now, ..slice_span(now) };
        let live = Live::new(&thresholds, naming, nodes, timeline);
        let history = History::default();
        Self { due: running.last, live, running, started: now, is_log: false, thresholds, history }
    }

    /// Counts for a recorded log: on the log's clock, and with the whole log as one window.
    pub fn for_log(thresholds: Thresholds, naming: &Naming) -> Self {
        let stats = Self::new(Moment(0), thresholds, naming, Arc::new(|_| None));
        Self { running: Span::default(), is_log: true, ..stats }
    }

    /// Prepares to count the keys with these [`RunItem::name_hash`]es. Their waits for memory then
    /// overlap, and those waits are much of the cost of counting.
    #[inline]
    pub fn prefetch(&self, db: u32, name_hashes: impl Iterator<Item = u64> + Clone) {
        self.live.prefetch(db, name_hashes);
    }

    /// Prepares to count one key whose request is being sent. The wait for memory then overlaps with
    /// the wait for Redis.
    #[inline]
    pub fn prefetch_sent_key(&mut self, db: u32, name_hash: u64) {
        self.live.prefetch_sent_key(db, name_hash);
    }

    /// Counts calls that each have one key and a reply, and that differ from `run` only in what
    /// their items say. Returns how many items it took. The counts are those that [`Stats::record_key`]
    /// and [`Stats::record_call`] would give, but what the calls have in common is looked up once.
    #[inline(always)]
    pub fn record_run<'a>(
        &mut self,
        run: &Call,
        items: impl Iterator<Item = RunItem<'a>>,
    ) -> usize {
        debug_assert!(run.reply.is_some() && !self.is_log);
        self.tick_if_due(run.at);
        self.live.record_run(run, items)
    }

    #[inline]
    pub fn record_key(&mut self, call: &Call, key: &KeyUse) {
        self.tick_if_due(call.at);
        self.live.record_key(call, key);
    }

    /// Counts a call. [`Stats::record_key`] has been called for each of its keys just before.
    #[inline]
    pub fn record_call(&mut self, call: &Call) {
        self.tick_if_due(call.at);
        if self.is_log {
            self.running = self.running.with(Span::at(call.at));
        }
        self.live.record_call(call);
    }

    /// Times a call whose reply has begun but not ended, and so has only its header's shape. The call
    /// is still counted as usual when the reply ends.
    pub fn record_reply_start(&mut self, call: &Call, first_key: Option<&[u8]>) {
        self.tick_if_due(call.at);
        self.live.record_reply_start(call, first_key);
    }

    /// Notes a size that keyweir asked Redis for, so that the key can rank among the big keys.
    pub fn record_size(&mut self, size: &ProbedSize) {
        self.tick_if_due(size.at);
        self.live.record_probed_size(size);
    }

    /// Adds the time of the latest slow calls, which is otherwise added when later calls come.
    pub fn settle(&mut self, now: Moment) {
        self.live.settle(now, true);
    }

    #[inline(always)]
    fn tick_if_due(&mut self, now: Moment) {
        if now >= self.due {
            self.tick(now);
        }
    }

    /// Archiving waits for the middle of a slice, so that no one request pays for both it and the
    /// closing of a slice.
    #[cold]
    fn tick(&mut self, now: Moment) {
        let next = slice_span(now);
        self.due = next.last;
        if self.is_log {
            self.live.forget_deadlines();
            // One slice counts best, but only a new one frees the numbers of groups that merged.
            if self.live.is_out_of_groups() && !self.history.is_full() {
                self.settle(now);
                self.close_slice(false);
            }
            return;
        }
        self.history.archive();
        if now >= self.running.last {
            self.settle(now);
            self.live.forget_deadlines();
            self.close_slice(next.first > self.running.last);
            self.running = next;
            self.due = (now + SLICE / 2).min(next.last);
        }
    }

    fn close_slice(&mut self, gap: bool) {
        self.history.push(self.live.to_slice(self.running));
        self.live.next_slice(gap);
    }

    pub(super) fn capture(&self, now: Moment) -> Capture {
        let so_far =
            Span { last: self.running.last.min(now).max(self.running.first), ..self.running };
        Capture {
            started: self.started,
            history: self.history.clone(),
            running: Some(self.live.to_slice(so_far)),
            groups: self.live.group_totals(),
        }
    }

    /// Takes the slices up to `end`. It copies no counts, unless the worker has been idle and so has
    /// not closed the last of them.
    pub(super) fn capture_closed(&mut self, end: Moment) -> Capture {
        if self.running.first < end {
            self.tick(end.max(self.running.last));
        }
        let (history, groups) = (self.history.clone(), self.live.group_totals());
        Capture { started: self.started, history, running: None, groups }
    }

    /// As [`super::StatsRegistry::snapshot`], of this worker alone and at a given time.
    pub fn snapshot(
        &self,
        now: Moment,
        window: Duration,
        rows: usize,
        naming: &Naming,
    ) -> Snapshot {
        let snapshot = self.capture(now).into_snapshot(now, window.min(LOOK_BACK), rows);
        snapshot.shown(rows, naming, &self.thresholds)
    }

    /// Everything that [`Stats::for_log`] has counted, from its first call to its last.
    pub fn log_snapshot(&self, rows: usize, naming: &Naming) -> Snapshot {
        let Span { first, last } = self.running;
        let capture = Capture { started: first, ..self.capture(last) };
        let snapshot = capture.into_snapshot(last, Duration::MAX, rows);
        Snapshot { recent: None, series: Vec::new(), ..snapshot }.shown(
            rows,
            naming,
            &self.thresholds,
        )
    }
}

fn new_timeline(thresholds: &Thresholds) -> Arc<Mutex<Timeline>> {
    Arc::new(Mutex::new(Timeline::new(thresholds.slow.0)))
}

impl Default for Stats {
    fn default() -> Self {
        Self::new(Moment::now(), Thresholds::default(), &Naming::default(), Arc::new(|_| None))
    }
}

impl fmt::Debug for Stats {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Stats").field("running", &self.running).finish_non_exhaustive()
    }
}
