//! Turns a snapshot's counts into rows, one list at a time.

use std::cmp::Reverse;
use std::sync::Arc;

use super::rows::{BigKey, Client, Command, Group, Heavy, HotKey, Percentiles, Traffic};
use crate::advice::{ClientShare, CommandShare};
use crate::sketch::Weight;
use crate::stats::{self, Counts, Distribution, Handling, Snapshot, Step};

/// The lists of one snapshot, each cut to `limit` rows.
#[derive(Clone, Copy, Debug)]
pub struct Tables<'a> {
    snapshot: &'a Snapshot,
    counts: &'a Counts,
    limit: usize,
    /// False for a recorded log, where whatever only a reply can tell is unknown.
    knows_replies: bool,
}

impl<'a> Tables<'a> {
    pub fn new(snapshot: &'a Snapshot, limit: usize) -> Self {
        let counts = &snapshot.window;
        Self { snapshot, counts, limit, knows_replies: counts.calls().knows_replies() }
    }

    pub fn hot_keys_by_requests(self) -> Vec<HotKey> {
        self.hot_keys(|weight| weight.requests)
    }

    pub fn hot_keys_by_bytes(self) -> Vec<HotKey> {
        self.hot_keys(|weight| weight.bytes)
    }

    fn hot_keys(self, by: fn(Weight) -> u64) -> Vec<HotKey> {
        let span = self.counts.span;
        let row =
            |stats::HotKey { key, tally, error, since, callers, .. }: &stats::HotKey| HotKey {
                db: key.db,
                key: key.name.to_string(),
                group: Some(key.group.to_string()),
                requests: tally.requests,
                reads: tally.reads(),
                writes: tally.writes,
                misses: self.knows_replies.then_some(tally.misses),
                bytes_in: tally.bytes_in,
                bytes_out: self.knows_replies.then_some(tally.bytes_out),
                requests_per_second: span.per_second(tally.requests),
                bytes_per_second: span.per_second(tally.bytes()),
                error_bound: error.requests,
                bytes_error_bound: error.bytes,
                since: Some(*since),
                node: text(key.node.as_ref()),
                slot: key.slot,
                clients: ClientShare::list(callers),
                commands: CommandShare::list(callers),
            };
        let mut ranked = Vec::from_iter(&self.counts.hot_keys);
        ranked.sort_by_key(|hot| (Reverse(by(hot.likely())), &hot.key.name));
        ranked.truncate(self.limit);
        ranked.sort_by_key(|hot| Reverse(by(hot.tally.weight())));
        ranked.into_iter().map(row).collect()
    }

    pub fn big_keys_by_bytes(self) -> Vec<BigKey> {
        self.big_keys(|big| big.bytes)
    }

    pub fn big_keys_by_elements(self) -> Vec<BigKey> {
        self.big_keys(|big| big.elements)
    }

    fn big_keys(self, by: fn(&stats::BigKey) -> Option<u64>) -> Vec<BigKey> {
        let mut ranked =
            Vec::from_iter(self.counts.big_keys.iter().filter(|big| by(big).is_some()));
        ranked.sort_by_key(|big| (Reverse(by(big)), &big.key.name));
        let row = |big: &stats::BigKey| BigKey {
            db: big.key.db,
            key: big.key.name.to_string(),
            command: Some(big.command.name().to_owned()),
            bytes: big.bytes,
            elements: big.elements,
            elements_estimated: big.estimated,
            kind: big.value_type.map(|kind| kind.as_str().to_owned()),
            ttl_seconds: None,
            last_seen: Some(big.seen.last),
            node: text(big.key.node.as_ref()),
            slot: big.key.slot,
            clients: ClientShare::list(&big.callers),
        };
        ranked.into_iter().take(self.limit).map(row).collect()
    }

    pub fn groups(self) -> Vec<Group> {
        self.rows(&self.counts.groups, |stats::Group { name, tally, callers, .. }| Group {
            group: name.to_string(),
            requests: Some(tally.requests),
            hits: self.knows_replies.then_some(tally.hits),
            misses: self.knows_replies.then_some(tally.misses),
            bytes_in: Some(tally.bytes_in),
            bytes_out: self.knows_replies.then_some(tally.bytes_out),
            clients: ClientShare::list(callers),
            commands: CommandShare::list(callers),
            ..Group::default()
        })
    }

    pub fn commands(self) -> Vec<Command> {
        self.rows(&self.counts.commands, |counts| {
            let calls = counts.calls;
            Command {
                command: counts.command.name().to_owned(),
                requests: calls.requests,
                requests_per_second: self.counts.span.per_second(calls.requests),
                errors: calls.knows_replies().then(|| calls.errors.total()),
                bytes_in: calls.bytes_in,
                bytes_out: calls.knows_replies().then_some(calls.bytes_out),
                latency_microseconds: percentiles(&counts.latency),
                reply_bytes: percentiles(&counts.reply_bytes),
            }
        })
    }

    pub fn clients(self) -> Vec<Client> {
        self.rows(&self.counts.clients, |stats::ClientCounts { client, calls, callers, .. }| {
            Client {
                who: client.as_ref().into(),
                requests: calls.requests,
                requests_per_second: self.counts.span.per_second(calls.requests),
                errors: calls.knows_replies().then_some(calls.errors.failed),
                bytes_in: calls.bytes_in,
                bytes_out: calls.knows_replies().then_some(calls.bytes_out),
                commands: CommandShare::list(callers),
            }
        })
    }

    pub fn heavy(self) -> Vec<Heavy> {
        self.rows(&self.counts.heavy, |heavy| Heavy {
            at: heavy.seen.last,
            count: heavy.count,
            db: heavy.db,
            command: heavy.command.name().to_owned(),
            key: text(heavy.key.as_ref().map(|key| &key.name)),
            client: heavy.client.as_ref().into(),
            handling: match heavy.handling {
                Handling::Forwarded => "forwarded",
                Handling::Refused => "refused",
                Handling::Scanned => "scanned",
                Handling::Unlinked => "unlinked",
            }
            .to_owned(),
            latency_microseconds: heavy.latency().map(|latency| latency.as_micros() as u64),
            bytes_in: heavy.bytes_in,
            bytes_out: heavy.bytes_out,
            elements: heavy.elements,
        })
    }

    pub fn traffic(self) -> Traffic {
        // As in the tables, a rate is taken over at least a second.
        let whole = traffic(&self.counts.step());
        Traffic { seconds: whole.seconds.max(1.0), ..whole }
    }

    pub fn series(self) -> Vec<Traffic> {
        self.snapshot.series.iter().map(traffic).collect()
    }

    fn rows<C, R>(self, counts: &[C], row: impl Fn(&C) -> R) -> Vec<R> {
        counts.iter().take(self.limit).map(row).collect()
    }
}

fn traffic(step: &Step) -> Traffic {
    let known = |figure| step.calls.knows_replies().then_some(figure);
    Traffic {
        start: step.span.first,
        seconds: step.span.duration().as_secs_f64(),
        requests: step.calls.requests,
        errors: known(step.calls.errors.failed),
        hits: known(step.keys.hits),
        misses: known(step.keys.misses),
        bytes_in: step.calls.bytes_in,
        bytes_out: known(step.calls.bytes_out),
        latency_microseconds: percentiles(&step.latency),
    }
}

fn percentiles(values: &Distribution) -> Option<Percentiles> {
    Some(Percentiles {
        p50: values.quantile(0.5)?,
        p90: values.quantile(0.9)?,
        p99: values.quantile(0.99)?,
        p999: values.quantile(0.999)?,
        max: values.max,
    })
}

fn text(name: Option<&Arc<str>>) -> Option<String> {
    name.map(ToString::to_string)
}
