//! Turns a snapshot's counts into rows, one list at a time.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use super::filter::Filter;
use super::rows::{
    BigKey, Client, Command, Group, Heavy, HotKey, Load, Percentiles, Remainder, Script, Traffic,
};
use crate::advice::{ClientShare, CommandShare};
use crate::stats::{
    self, Breakdown, Calls, CommandUse, Counts, Distribution, KeyTraffic, Snapshot, Step,
};

/// The lists of one snapshot, each cut to `limit` rows.
#[derive(Clone, Copy, Debug)]
pub struct Tables<'a> {
    snapshot: &'a Snapshot,
    counts: &'a Counts,
    limit: usize,
    filter: &'a Filter,
    /// False for a recorded log, where whatever only a reply can tell is unknown.
    knows_replies: bool,
}

impl<'a> Tables<'a> {
    pub fn new(snapshot: &'a Snapshot, limit: usize) -> Self {
        let counts = &snapshot.window;
        Self {
            snapshot,
            counts,
            limit,
            filter: Filter::NONE,
            knows_replies: counts.calls().knows_replies(),
        }
    }

    /// Keeps only the rows that match, before each list is cut to the limit.
    pub fn matching(self, filter: &'a Filter) -> Self {
        Self { filter, ..self }
    }

    pub fn hot_keys_by_requests(self) -> Vec<HotKey> {
        self.hot_keys(|hot| hot.likely().requests, |row| row.requests)
    }

    pub fn hot_keys_by_bytes(self) -> Vec<HotKey> {
        let bytes = |row: &HotKey| row.bytes_in.saturating_add(row.bytes_out.unwrap_or(0));
        self.hot_keys(|hot| hot.likely().bytes, bytes)
    }

    /// Empty for a recorded log, which does not show how long a command took.
    pub fn hot_keys_by_time(self) -> Vec<HotKey> {
        let time = |row: &HotKey| row.load.time_microseconds.unwrap_or(0);
        let mut rows = self.hot_keys(|hot| hot.tally.time_micros, time);
        rows.retain(|row| time(row) > 0);
        rows
    }

    /// Chooses keys by their `likely` figure, which allows for undercounting, and then orders the
    /// rows by the figure that they show.
    fn hot_keys(self, likely: fn(&stats::HotKey) -> u64, shown: fn(&HotKey) -> u64) -> Vec<HotKey> {
        let mut ranked = Vec::from_iter(&self.counts.hot_keys);
        ranked.sort_by_key(|hot| (Reverse(likely(hot)), &hot.key.name));
        let mut rows = self.rows(ranked, |hot| self.hot_key(hot));
        rows.sort_by_key(|row| Reverse(shown(row)));
        rows
    }

    fn hot_key(self, hot: &stats::HotKey) -> HotKey {
        let (stats::HotKey { key, tally, error, .. }, span) = (hot, self.counts.span);
        let (clients, other_clients) = client_parts(&hot.breakdown());
        let (commands, other_commands) = command_parts(&hot.commands, tally.requests);
        HotKey {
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
            load: self.load_of_keys(tally),
            error_bound: error.requests,
            bytes_error_bound: error.bytes,
            since: Some(hot.since),
            node: text(key.node.as_ref()),
            slot: key.slot,
            clients,
            other_clients,
            commands,
            other_commands,
        }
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
        self.rows(ranked, |big| self.big_key(big))
    }

    fn big_key(self, big: &stats::BigKey) -> BigKey {
        let (clients, other_clients) = self.clients_of(big);
        BigKey {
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
            clients,
            other_clients,
        }
    }

    /// A big key keeps only a few of the clients that showed its size. If it is also a hot key with
    /// many clients, those few were kept by chance, and the hot key knows which ones stand out.
    fn clients_of(self, big: &stats::BigKey) -> (Vec<ClientShare>, Option<Remainder>) {
        let own = ClientShare::list(&big.callers);
        let mut hot_keys = self.counts.hot_keys.iter().filter(|_| own.len() > 2);
        let hot = hot_keys.find(|hot| (hot.key.db, &hot.key.name) == (big.key.db, &big.key.name));
        let shared = hot.map(stats::HotKey::breakdown).filter(|it| it.other_clients.is_some());
        shared.map_or((own, None), |breakdown| client_parts(&breakdown))
    }

    pub fn groups(self) -> Vec<Group> {
        self.rows(&self.counts.groups, |group| self.group(group))
    }

    pub fn groups_by_time(self) -> Vec<Group> {
        let timed = self.counts.groups.iter().filter(|group| group.tally.time_micros > 0);
        let mut ranked = Vec::from_iter(timed);
        ranked.sort_by_key(|group| Reverse(group.tally.time_micros));
        self.rows(ranked, |group| self.group(group))
    }

    fn group(self, group: &stats::Group) -> Group {
        let tally = &group.tally;
        let (clients, other_clients) = client_parts(&group.breakdown());
        let (commands, other_commands) = command_parts(&group.commands, tally.requests);
        Group {
            group: group.name.to_string(),
            requests: Some(tally.requests),
            hits: self.knows_replies.then_some(tally.hits),
            misses: self.knows_replies.then_some(tally.misses),
            bytes_in: Some(tally.bytes_in),
            bytes_out: self.knows_replies.then_some(tally.bytes_out),
            load: self.load_of_keys(tally),
            error_bound: Some(group.error),
            clients,
            other_clients,
            commands,
            other_commands,
            ..Group::default()
        }
    }

    pub fn scripts(self) -> Vec<Script> {
        self.rows(&self.counts.scripts, |script| {
            let (calls, (clients, other_clients)) =
                (&script.calls, client_parts(&script.breakdown()));
            Script {
                script: script.name.to_string(),
                requests: calls.requests,
                requests_per_second: self.counts.span.per_second(calls.requests),
                errors: calls.knows_replies().then_some(calls.errors.failed),
                load: load_of_calls(calls),
                longest_microseconds: Some(script.longest_micros).filter(|longest| *longest > 0),
                keys: script.keys.iter().map(|key| key.name.to_string()).collect(),
                last_seen: script.seen.last,
                clients,
                other_clients,
            }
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
                load: load_of_calls(&calls),
            }
        })
    }

    pub fn clients(self) -> Vec<Client> {
        self.rows(&self.counts.clients, |counts| {
            let calls = &counts.calls;
            let (commands, other_commands) = command_parts(&counts.commands, calls.requests);
            Client {
                who: counts.client.as_ref().into(),
                requests: calls.requests,
                requests_per_second: self.counts.span.per_second(calls.requests),
                errors: calls.knows_replies().then_some(calls.errors.failed),
                bytes_in: calls.bytes_in,
                bytes_out: calls.knows_replies().then_some(calls.bytes_out),
                load: load_of_calls(calls),
                error_bound: counts.error,
                commands,
                other_commands,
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
            script: text(heavy.script.as_ref()),
            pattern: text(heavy.pattern.as_ref()),
            client: heavy.client.as_ref().into(),
            handling: heavy.handling.as_str().to_owned(),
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

    /// Filters and cuts a list that does not come from the counts.
    pub fn select<R: Clone + Serialize>(self, list: &[R]) -> Vec<R> {
        self.rows(list, R::clone)
    }

    fn rows<C, R: Serialize>(
        self,
        ranked: impl IntoIterator<Item = C>,
        row: impl Fn(C) -> R,
    ) -> Vec<R> {
        let rows = ranked.into_iter().map(row);
        rows.filter(|row| self.filter.matches(row)).take(self.limit).collect()
    }

    fn load_of_keys(self, tally: &KeyTraffic) -> Load {
        if !self.knows_replies {
            return Load::default();
        }
        Load {
            time_microseconds: Some(tally.time_micros),
            refused: Some(tally.refused),
            cached: Some(tally.cached),
            reached_redis: Some(tally.reached_redis()),
        }
    }
}

fn load_of_calls(calls: &Calls) -> Load {
    if !calls.knows_replies() {
        return Load::default();
    }
    Load {
        time_microseconds: Some(calls.time_micros),
        refused: Some(calls.errors.refused),
        cached: Some(calls.cached),
        reached_redis: Some(calls.reached_redis()),
    }
}

fn client_parts(breakdown: &Breakdown) -> (Vec<ClientShare>, Option<Remainder>) {
    let named = breakdown.named.iter().map(|(client, requests)| ClientShare {
        who: client.as_ref().into(),
        requests: Some(*requests),
    });
    (named.collect(), remainder(breakdown.other_requests, breakdown.other_clients))
}

fn command_parts(commands: &[CommandUse], total: u64) -> (Vec<CommandShare>, Option<Remainder>) {
    let rest = commands.iter().fold(total, |rest, known| rest.saturating_sub(known.requests));
    let named = commands.iter().map(|known| CommandShare {
        command: known.command.name().to_owned(),
        requests: known.requests,
    });
    (named.collect(), remainder(rest, None))
}

fn remainder(requests: u64, count: Option<u64>) -> Option<Remainder> {
    (requests > 0).then_some(Remainder { requests, count })
}

fn traffic(step: &Step) -> Traffic {
    let known = |figure| step.calls.knows_replies().then_some(figure);
    Traffic {
        start: step.span.first,
        seconds: step.span.duration().as_secs_f64(),
        requests: step.calls.requests,
        reached_redis: known(step.calls.reached_redis()),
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
