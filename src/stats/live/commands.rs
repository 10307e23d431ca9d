//! Each command's count, errors, latency and reply size.

use hdrhistogram::Histogram;

use super::{grown_to, latency};
use crate::command::Command;
use crate::stats::{Call, Calls, CommandCounts, Distribution, Errors, Handling};

/// By the command's index. A command takes memory once it is used.
#[derive(Debug, Default)]
pub(super) struct Commands(Vec<Option<Box<Row>>>);

#[derive(Debug, Default)]
struct Row {
    calls: Calls,
    latency: Recorder,
    reply_bytes: Recorder,
}

impl Commands {
    #[inline]
    pub fn record(&mut self, call: &Call) {
        let row = grown_to(&mut self.0, call.command.index()).get_or_insert_default();
        count_call(&mut row.calls, call);
        if let Some(reply) = &call.reply {
            row.reply_bytes.record(reply.shape.bytes);
        }
        if let Some(latency) = latency(call) {
            row.latency.record(latency.as_secs() * 1_000_000 + u64::from(latency.subsec_micros()));
        }
    }

    pub fn rows(&self) -> Vec<CommandCounts> {
        let counts = |(command, row): (Command, &Option<Box<Row>>)| {
            let Row { calls, latency, reply_bytes } = row.as_deref()?;
            let (latency, reply_bytes) = (latency.distribution(), reply_bytes.distribution());
            Some(CommandCounts { command, calls: *calls, latency, reply_bytes })
        };
        Command::all().zip(&self.0).filter_map(counts).collect()
    }
}

#[inline]
pub(super) fn count_call(calls: &mut Calls, call: &Call) {
    calls.requests += 1;
    calls.bytes_in += call.bytes_in;
    let Some(reply) = &call.reply else { return calls.unattributed += 1 };
    calls.bytes_out += reply.shape.bytes;
    if reply.shape.is_error() {
        *class_of(&mut calls.errors, call, reply.error_code.unwrap_or_default()) += 1;
    }
}

#[cold]
fn class_of<'a>(errors: &'a mut Errors, call: &Call, code: &[u8]) -> &'a mut u64 {
    // A bare `client` is a subcommand that the table lacks.
    let is_greeting = matches!(
        call.command.name(),
        "hello" | "client" | "client|setinfo" | "client|capa" | "client|maint_notifications"
    );
    match code {
        _ if call.handling == Handling::Refused => &mut errors.refused,
        b"NOSCRIPT" => &mut errors.no_script,
        b"MOVED" | b"ASK" | b"REDIRECT" => &mut errors.redirect,
        _ if is_greeting && code != b"WRONGPASS" => &mut errors.handshake,
        _ => &mut errors.failed,
    }
}

/// A histogram that takes a run of equal values at once, since a pipeline is full of them.
#[derive(Clone, Debug)]
struct Recorder {
    value: u64,
    run: u64,
    sum: u64,
    max: u64,
    /// One digit keeps it to a few KiB. It fails only for more than five digits.
    histogram: Option<Histogram<u64>>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { value: 0, run: 0, sum: 0, max: 0, histogram: Histogram::new(1).ok() }
    }
}

impl Recorder {
    #[inline]
    fn record(&mut self, value: u64) {
        if value != self.value {
            self.end_run();
            self.value = value;
        }
        self.run += 1;
    }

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
