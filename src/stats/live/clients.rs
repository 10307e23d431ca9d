//! Gives each client a small number, and counts its requests.

use std::sync::Arc;

use ahash::HashMap;

use super::commands::count_call;
use super::labels::Labels;
use crate::client::Client;
use crate::command::Command;
use crate::key::MAX_NAME;
use crate::sketch::FrequentItems;
use crate::stats::{Call, Calls, ClientCounts, ClientIdentity};

/// Clients beyond this many in two slices count as one, which has the number 0.
const MAX_CLIENTS: usize = 512;

/// A client's number and a command's, in one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CallerId(pub u32);

impl CallerId {
    pub fn client(self) -> usize {
        (self.0 >> 16) as usize
    }

    pub fn command(self) -> Command {
        Command::all().nth(usize::from(self.0 as u16)).unwrap_or_else(Command::unknown)
    }
}

#[derive(Debug, Default)]
struct Row {
    identity: Arc<ClientIdentity>,
    calls: Calls,
    commands: FrequentItems,
}

#[derive(Debug)]
pub(super) struct Clients {
    /// Requests come in batches from one connection.
    last: Option<(Arc<Client>, u16)>,
    /// By a seeded hash of the client, so that a look-up allocates nothing.
    numbers: HashMap<u64, u16>,
    rows: Vec<Row>,
    free: Vec<u16>,
}

impl Default for Clients {
    fn default() -> Self {
        let rows = vec![Row { identity: Arc::new(ClientIdentity::others()), ..Row::default() }];
        Self { last: None, numbers: HashMap::default(), rows, free: Vec::new() }
    }
}

impl Clients {
    #[inline]
    pub fn caller(&mut self, call: &Call) -> CallerId {
        self.caller_of(call.client, call.command)
    }

    #[inline]
    pub fn caller_of(&mut self, of: &Arc<Client>, command: Command) -> CallerId {
        let number = match &self.last {
            Some((client, number)) if Arc::ptr_eq(client, of) => *number,
            _ => self.look_up(of),
        };
        CallerId(u32::from(number) << 16 | command.index() as u32)
    }

    #[inline(never)]
    fn look_up(&mut self, client: &Arc<Client>) -> u16 {
        let texts = [&client.name, &client.user, &client.library];
        let texts = texts.map(|text| text.get(..MAX_NAME).unwrap_or(text));
        let hash = self.numbers.hasher().hash_one((client.address, texts));
        let number =
            self.numbers.get(&hash).copied().unwrap_or_else(|| self.assign_number(hash, client));
        self.last = Some((client.clone(), number));
        number
    }

    fn assign_number(&mut self, hash: u64, client: &Client) -> u16 {
        let next = (self.rows.len() <= MAX_CLIENTS).then_some(self.rows.len() as u16);
        let Some(number) = self.free.pop().or(next) else { return 0 };
        super::grown_to(&mut self.rows, number.into()).identity = Arc::new(client.into());
        self.numbers.insert(hash, number);
        number
    }

    #[inline]
    pub fn record(&mut self, caller: CallerId, call: &Call) {
        let row = &mut self.rows[caller.client()];
        count_call(&mut row.calls, call);
        row.commands.add(caller.0);
    }

    pub fn names(&self) -> Vec<Arc<ClientIdentity>> {
        self.rows.iter().map(|row| row.identity.clone()).collect()
    }

    pub fn rows(&self, labels: &Labels) -> Vec<ClientCounts> {
        let counts = |row: &Row| ClientCounts {
            client: row.identity.clone(),
            calls: row.calls,
            callers: labels.callers(&row.commands),
            ..ClientCounts::default()
        };
        self.rows.iter().filter(|row| row.calls.requests > 0).map(counts).collect()
    }

    /// Frees the numbers of the clients that were idle.
    pub fn next_slice(&mut self) {
        let idle = self.numbers.extract_if(|_, at| self.rows[usize::from(*at)].calls.requests == 0);
        self.free.extend(idle.map(|(_, number)| number));
        for row in &mut self.rows {
            (row.calls, row.commands) = Default::default();
        }
        self.last = None;
    }
}
