//! The closed slices of one worker: the last minute's one by one, and older ones by the minute.
//!
//! What is closed never changes, so a snapshot takes pointers under the worker's lock and does
//! its adding up after it has let go.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::live::{Slice, leaders};
use super::summary::{RowLimits, merge_rows};
use super::{
    CommandCounts, Counts, DEFAULT_WINDOW, GroupTotal, LOOK_BACK, Lifetime, SLICE, Snapshot, Span,
    Step, slice_span,
};
use crate::clock::Moment;

const MINUTE: Duration = Duration::from_secs(60);
const FINE_SLICES: usize = (DEFAULT_WINDOW.as_secs() / SLICE.as_secs()) as usize;
const STEPS: usize = (LOOK_BACK.as_secs() / SLICE.as_secs()) as usize;
const MINUTES: usize = (LOOK_BACK.as_secs() / MINUTE.as_secs()) as usize;

const SLICE_LIMITS: RowLimits =
    RowLimits { by_requests: 0, by_bytes: 0, by_time: 0, groups: 300, clients: 200, rows: 50 };
const MINUTE_LIMITS: RowLimits =
    RowLimits { by_requests: 60, by_bytes: 20, by_time: 20, groups: 60, clients: 200, rows: 20 };

/// Each list has the oldest first.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    slices: VecDeque<Arc<Slice>>,
    minutes: VecDeque<Arc<Counts>>,
    steps: VecDeque<Arc<Step>>,
    /// Since the start.
    commands: Arc<Vec<CommandCounts>>,
}

impl History {
    pub fn push(&mut self, mut slice: Slice) {
        tidy(&mut slice.counts, SLICE_LIMITS);
        merge_rows(Arc::make_mut(&mut self.commands), &slice.counts.commands);
        if self.steps.len() == STEPS {
            self.steps.pop_front();
        }
        self.steps.push_back(Arc::new(slice.counts.step()));
        self.slices.push_back(Arc::new(slice));
    }

    pub fn is_full(&self) -> bool {
        self.slices.len() >= FINE_SLICES
    }

    /// Folds the slices that have left the default window into their minutes.
    pub fn archive(&mut self) {
        while self.slices.len() > FINE_SLICES {
            let Some(slice) = self.slices.pop_front() else { return };
            let minute = |counts: &Counts| counts.span.first.0 / MINUTE.as_micros() as u64;
            if self.minutes.back().is_none_or(|last| minute(last) != minute(&slice.counts)) {
                self.minutes.push_back(Arc::default());
            }
            if let Some(counts) = self.minutes.back_mut().map(Arc::make_mut) {
                counts.merge(&leaders(&[&slice.keys], MINUTE_LIMITS));
                counts.merge(&slice.counts);
                counts.trim(MINUTE_LIMITS);
            }
        }
        self.minutes.drain(..self.minutes.len().saturating_sub(MINUTES));
    }
}

/// Brings freshly closed counts into the order and size that merging expects.
fn tidy(counts: &mut Counts, limits: RowLimits) {
    counts.merge_namesakes();
    counts.trim(limits);
}

/// All that a snapshot needs of one worker.
pub(super) struct Capture {
    pub started: Moment,
    pub history: History,
    /// `None` if only closed slices are wanted.
    pub running: Option<Slice>,
    pub groups: Vec<GroupTotal>,
}

impl Capture {
    pub fn into_snapshot(mut self, now: Moment, window: Duration, rows: usize) -> Snapshot {
        let mut lifetime =
            Lifetime { commands: self.history.commands.to_vec(), groups: Vec::new() };
        if let Some(running) = &mut self.running {
            tidy(&mut running.counts, Snapshot::limits(Snapshot::MAX_ROWS));
            merge_rows(&mut lifetime.commands, &running.counts.commands);
        }
        merge_rows(&mut lifetime.groups, &self.groups);
        let steps = self.history.steps.iter().map(|step| Step::clone(step));
        let shown = |step: &Step| step.calls.requests > 0 && now.since(step.span.last) < LOOK_BACK;
        Snapshot {
            window: self.counts(now, window, Snapshot::limits(rows)),
            recent: Some(self.counts(now, SLICE, Snapshot::limits(0))),
            lifetime,
            series: steps
                .chain(self.running.iter().map(|slice| slice.counts.step()))
                .filter(shown)
                .collect(),
        }
    }

    /// The minute up to the end of `recent`, with `recent` as its recent counts, and no series.
    pub fn into_closed_snapshot(mut self, recent: Span) -> Snapshot {
        self.history.slices.retain(|slice| slice.counts.span.first < recent.last);
        let counts = |length| {
            // A key that leads overall need not lead in every worker.
            let mut counts = self.counts(recent.last, length, Snapshot::limits(64));
            // At the exit, the last slice is closed before its end.
            counts.span.last = recent.last;
            counts
        };
        let mut lifetime = Lifetime::default();
        merge_rows(&mut lifetime.commands, &self.history.commands);
        merge_rows(&mut lifetime.groups, &self.groups);
        let (window, recent) = (counts(DEFAULT_WINDOW), Some(counts(recent.duration())));
        Snapshot { window, recent, lifetime, series: Vec::new() }
    }

    fn counts(&self, now: Moment, window: Duration, limits: RowLimits) -> Counts {
        let wanted =
            Moment(now.0.saturating_sub(window.as_micros().try_into().unwrap_or(u64::MAX)));
        let from = slice_span(wanted).first.max(self.started);
        let within = |counts: &Counts| counts.span.last > from || from == self.started;
        let closed = self.history.slices.iter().rev().map(Arc::as_ref);
        let slices = self.running.iter().chain(closed).filter(|slice| within(&slice.counts));
        let slices: Vec<_> = slices.collect();

        let mut sum = leaders(&slices.iter().map(|slice| &slice.keys).collect::<Vec<_>>(), limits);
        let minutes = self.history.minutes.iter().rev().map(Arc::as_ref).filter(|c| within(c));
        slices.iter().map(|slice| &slice.counts).chain(minutes).for_each(|more| sum.merge(more));
        sum.span = sum.span.with(Span { first: from, last: now });
        sum.trim(limits);
        sum
    }
}
