//! Each command's latencies and reply sizes. Its counts are in the table of clients.

use hdrhistogram::Histogram;

use super::grown_to;
use crate::command::Command;
use crate::stats::{Call, Calls, CommandCounts, Distribution};

/// By the command's index. A command takes memory once it is used.
#[derive(Debug, Default)]
pub(super) struct Commands(Vec<Option<Box<Row>>>);

#[derive(Debug, Default)]
struct Row {
    latency: Recorder,
    reply_bytes: Recorder,
}

impl Commands {
    #[inline(always)]
    pub fn record_size(&mut self, command: Command, reply_bytes: u64, count: u64) {
        self.row(command).reply_bytes.record(reply_bytes, count);
    }

    /// Counts `count` calls that had the latency of `call`.
    #[inline(always)]
    pub fn record_latency(&mut self, call: &Call, count: u64) {
        if let Some(latency) = call.reply.and_then(|reply| reply.latency) {
            let micros = latency.as_secs() * 1_000_000 + u64::from(latency.subsec_micros());
            self.row(call.command).latency.record(micros, count);
        }
    }

    #[inline(always)]
    fn row(&mut self, command: Command) -> &mut Row {
        grown_to(&mut self.0, command.index()).get_or_insert_with(new_row)
    }

    /// `calls` are by the command's index.
    pub fn rows(&self, calls: &[Calls]) -> Vec<CommandCounts> {
        let counts = |(command, &calls): (Command, &Calls)| {
            let row = self.0.get(command.index()).and_then(Option::as_deref);
            let both = |row: &Row| (row.latency.distribution(), row.reply_bytes.distribution());
            let (latency, reply_bytes) = row.map(both).unwrap_or_default();
            CommandCounts { command, calls, latency, reply_bytes }
        };
        Command::all().zip(calls).filter(|(_, calls)| calls.requests > 0).map(counts).collect()
    }
}

#[cold]
fn new_row() -> Box<Row> {
    Box::default()
}

/// A histogram that takes a run of equal values at once, since a pipeline is full of them.
#[derive(Clone, Debug)]
struct Recorder {
    value: u64,
    run: u64,
    sum: u64,
    max: u64,
    /// One significant digit keeps it to a few KiB. It is never `None`, because the crate refuses
    /// only a precision of more than five digits.
    histogram: Option<Histogram<u64>>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { value: 0, run: 0, sum: 0, max: 0, histogram: Histogram::new(1).ok() }
    }
}

impl Recorder {
    #[inline]
    fn record(&mut self, value: u64, count: u64) {
        if value != self.value {
            self.end_run();
            self.value = value;
        }
        self.run += count;
    }

    #[inline(never)]
    fn end_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        if let Some(histogram) = self.histogram.as_mut().filter(|_| run > 0) {
            // It grows as needed, so no value is out of its range.
            let _ = histogram.record_n(self.value.min(u32::MAX.into()), run);
            self.sum = self.sum.saturating_add(self.value.saturating_mul(run));
            self.max = self.max.max(self.value);
        }
    }

    fn distribution(&self) -> Distribution {
        let mut ended = self.clone();
        ended.end_run();
        let narrow = |number| u32::try_from(number).unwrap_or(u32::MAX);
        let buckets = ended.histogram.iter().flat_map(Histogram::iter_recorded);
        let buckets =
            buckets.map(|at| (narrow(at.value_iterated_to()), narrow(at.count_at_value())));
        Distribution::new(buckets.collect(), ended.sum, ended.max)
    }
}
