//! Counts the requests of each client and command, and gives each such pair a small number.
//!
//! The totals of clients and of commands are both sums over this one table, so a request updates
//! one row. Numbers hold for one slice.
//!
//! A client's process is looked up on another thread, and may be known only after its first
//! requests. Until then its connection is a provisional client of its own, which is merged with
//! the right one when the slice closes.

use std::sync::{Arc, Weak};

use ahash::HashMap;

use super::callers::CallerId;
use crate::client::Client;
use crate::command::Command;
use crate::key::MAX_NAME;
use crate::process::ProcessLookup;
use crate::stats::{
    Call, Caller, Calls, ClientCounts, ClientIdentity, ClientSet, CommandUse, Errors, Handling,
};

/// Clients beyond this many in a slice count as one, which has the number [`OTHERS`].
const MAX_CLIENTS: usize = 512;
const OTHERS: usize = 0;
/// Beyond this many in a slice, a client whose process is not yet known is counted without it.
const MAX_PROVISIONAL: usize = 256;
const CACHE_SLOTS: usize = 1024;

/// Adds up the calls of a run, so that their row is updated once.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CallSum {
    pub calls: u64,
    bytes_in: u64,
    bytes_out: u64,
    nanos: u64,
}

impl CallSum {
    #[inline(always)]
    pub fn add(&mut self, bytes_in: u64, bytes_out: u64, nanos: u64, times: u64) {
        self.calls += times;
        self.bytes_in += times * bytes_in;
        self.bytes_out += times * bytes_out;
        self.nanos += times * nanos;
    }
}

/// Requests, their errors, and the time that Redis spent on them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CallCounts {
    calls: Calls,
    pub nanos: u64,
}

impl CallCounts {
    #[inline]
    pub fn record(&mut self, call: &Call, nanos: u64) {
        let mut sum = CallSum::default();
        sum.add(call.bytes_in, call.reply.map_or(0, |reply| reply.shape.bytes), nanos, 1);
        self.record_successes(&sum, call.handling.is_cached());
        match &call.reply {
            Some(reply) if reply.shape.is_error() => {
                *class_of(&mut self.calls.errors, call, reply.error_code.unwrap_or_default()) += 1;
            }
            Some(_) => {}
            None => self.calls.unattributed += 1,
        }
    }

    #[inline]
    pub fn record_successes(&mut self, sum: &CallSum, are_cached: bool) {
        self.calls.requests += sum.calls;
        self.calls.cached += if are_cached { sum.calls } else { 0 };
        self.calls.bytes_in += sum.bytes_in;
        self.calls.bytes_out += sum.bytes_out;
        self.nanos += sum.nanos;
    }

    pub fn to_calls(self) -> Calls {
        Calls { time_micros: self.nanos / 1000, ..self.calls }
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

#[derive(Debug)]
struct KnownClient {
    /// Without the process, which is read from `process` when the slice closes.
    identity: ClientIdentity,
    process: ProcessLookup,
    bit: u8,
}

impl KnownClient {
    fn identity(&self) -> ClientIdentity {
        let process = self.process.get();
        ClientIdentity {
            process: process.map(|process| process.program.clone()).unwrap_or_default(),
            pid: process.map(|process| process.pid),
            ..self.identity.clone()
        }
    }
}

#[derive(Debug)]
struct Row {
    client: usize,
    command: Command,
    counts: CallCounts,
}

/// A recent answer of [`Clients::caller`]. The weak pointer keeps its address from being reused.
#[derive(Clone, Debug, Default)]
struct Cached {
    client: Weak<Client>,
    caller: CallerId,
    was_pending: bool,
}

#[derive(Debug)]
pub(super) struct Clients {
    cache: Box<[Cached; CACHE_SLOTS]>,
    /// By a seeded hash of the client, so that a look-up allocates nothing.
    numbers: HashMap<u64, usize>,
    clients: Vec<KnownClient>,
    provisional: usize,
    /// By the client's number and the command's index.
    callers: HashMap<(usize, usize), CallerId>,
    rows: Vec<Row>,
}

impl Default for Clients {
    fn default() -> Self {
        let (identity, process) = (ClientIdentity::others(), ProcessLookup::default());
        Self {
            cache: Box::new(std::array::from_fn(|_| Cached::default())),
            numbers: HashMap::default(),
            clients: vec![KnownClient { bit: ClientSet::bit_of(&identity), identity, process }],
            provisional: 0,
            callers: HashMap::default(),
            rows: Vec::new(),
        }
    }
}

impl Clients {
    #[inline(always)]
    pub fn caller(&mut self, client: &Arc<Client>, command: Command) -> CallerId {
        let address = Arc::as_ptr(client);
        let mixed = (address.addr() as u64 ^ command.index() as u64).wrapping_mul(0x9e37_79b9);
        let slot = (mixed >> 22) as usize % CACHE_SLOTS;
        let cached = &self.cache[slot];
        if cached.client.as_ptr() == address
            && cached.caller.command_index() == command.index()
            && (!cached.was_pending || client.process.is_pending())
        {
            return cached.caller;
        }
        self.look_up(client, command, slot)
    }

    #[inline(never)]
    fn look_up(&mut self, client: &Arc<Client>, command: Command, slot: usize) -> CallerId {
        let was_pending = client.process.is_pending();
        let mut number = self.number_of(client, was_pending);
        let is_new = !self.callers.contains_key(&(number, command.index()));
        if is_new && self.rows.len() >= CallerId::MAX_ROWS {
            number = OTHERS;
        }
        let caller = *self.callers.entry((number, command.index())).or_insert_with(|| {
            self.rows.push(Row { client: number, command, counts: CallCounts::default() });
            CallerId::new(self.rows.len() - 1, self.clients[number].bit, command)
        });
        self.cache[slot] = Cached { client: Arc::downgrade(client), caller, was_pending };
        caller
    }

    fn number_of(&mut self, client: &Client, is_pending: bool) -> usize {
        let texts = [&client.name, &client.user, &client.library];
        let texts = texts.map(|text| text.get(..MAX_NAME).unwrap_or(text));
        let is_provisional = is_pending && self.provisional < MAX_PROVISIONAL;
        let identity = (client.address, texts, client.process.get().filter(|_| !is_pending));
        let connection = is_provisional.then(|| client.process.id());
        let hash = self.numbers.hasher().hash_one((identity, connection));
        if let Some(&number) = self.numbers.get(&hash) {
            return number;
        }
        if !is_provisional && self.clients.len() - self.provisional > MAX_CLIENTS {
            return OTHERS;
        }
        self.provisional += usize::from(is_provisional);
        let has_process = is_provisional || !is_pending;
        let process = if has_process { client.process.clone() } else { ProcessLookup::default() };
        let known = KnownClient { identity: client.into(), process, bit: 0 };
        self.clients.push(KnownClient { bit: ClientSet::bit_of(known.identity()), ..known });
        self.numbers.insert(hash, self.clients.len() - 1);
        self.clients.len() - 1
    }

    #[inline]
    pub fn counts(&mut self, caller: CallerId) -> &mut CallCounts {
        &mut self.rows[caller.row()].counts
    }

    /// The client of each [`CallerId::row`].
    pub fn identities(&self) -> Vec<Arc<ClientIdentity>> {
        let clients: Vec<_> = self.clients.iter().map(|known| Arc::new(known.identity())).collect();
        self.rows.iter().map(|row| clients[row.client].clone()).collect()
    }

    /// For each client whose process became known late: the bit that it set in a [`ClientSet`] before
    /// that, and its bit now. A bit that another client still uses is left out.
    pub fn moved_bits(&self) -> Vec<(u8, u8)> {
        let bits =
            self.clients.iter().map(|known| (known.bit, ClientSet::bit_of(known.identity())));
        let mut moved = Vec::from_iter(bits);
        let mut in_use = ClientSet::default();
        moved.iter().for_each(|&(_, now)| in_use.insert(now));
        moved.retain(|&(before, now)| before != now && !in_use.contains(before));
        moved
    }

    /// One for each client and command, to be added up by client. `identities` are those above.
    pub fn rows(&self, identities: &[Arc<ClientIdentity>]) -> Vec<ClientCounts> {
        let mut rows = Vec::new();
        for (row, client) in self.rows.iter().zip(identities) {
            let (calls, command) = (row.counts.to_calls(), row.command);
            let requests = calls.requests;
            rows.push(ClientCounts {
                client: client.clone(),
                calls,
                error: 0,
                callers: vec![Caller { client: client.clone(), command, requests }],
                commands: vec![CommandUse { command, requests }],
            });
        }
        // The busiest commands come first, so that they are the ones that a client's row keeps.
        rows.sort_by_key(|row| std::cmp::Reverse(row.calls.requests));
        rows.retain(|row| row.calls.requests > 0);
        rows
    }

    /// The most requests that a client without a row can have had.
    pub fn floor(&self) -> u64 {
        let others = self.rows.iter().filter(|row| row.client == OTHERS);
        others.map(|row| row.counts.calls.requests).sum()
    }

    /// Each command's calls, by its index.
    pub fn calls_by_command(&self) -> Vec<Calls> {
        let mut sums = vec![Calls::default(); Command::all().len()];
        for row in &self.rows {
            let sum = &mut sums[row.command.index()];
            *sum = sum.plus(row.counts.to_calls());
        }
        sums
    }
}
