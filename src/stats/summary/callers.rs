//! Who and what is behind a key, a group or a script.
//!
//! A row has space for only a few clients, and counts them from below. So it also keeps its
//! commands apart from its clients, and a rough count of all distinct clients. A [`Breakdown`]
//! turns that into parts that add up to the row's total.

use std::cmp::Reverse;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::parts::by_name;
use super::rows::{Row, merge_short};
use crate::client::Client;
use crate::command::Command;
use crate::key::{escape, shorten};

/// A client, as escaped text. What is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClientIdentity {
    pub name: String,
    pub user: String,
    pub library: String,
    pub address: Option<IpAddr>,
    /// The program and its script, such as `python3 worker.py`, for a client on the proxy's host.
    pub process: String,
    pub pid: Option<u32>,
    /// In a fleet, the host or pod of the proxy that a local client is connected to.
    pub host: String,
    /// True if this is not one client, but all those that did not fit in the table.
    pub others: bool,
}

impl ClientIdentity {
    /// Stands for all clients that did not fit in the table.
    pub fn others() -> Self {
        Self { others: true, ..Self::default() }
    }

    /// Whether the client runs on its proxy's host. Its address then means nothing elsewhere.
    pub fn is_local(&self) -> bool {
        !self.others && self.address.is_none_or(|address| address.is_loopback())
    }
}

impl From<&Client> for ClientIdentity {
    fn from(client: &Client) -> Self {
        let text = |bytes: &[u8]| escape(&shorten(bytes));
        Self {
            name: text(&client.name),
            user: text(&client.user),
            library: text(&client.library),
            address: client.address,
            ..Self::default()
        }
    }
}

/// The most telling thing about the client, and where it is: `billing at 10.0.0.7`.
impl fmt::Display for ClientIdentity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = if self.user == "default" { "" } else { &self.user };
        let labels = [&self.name, &self.process, user, &self.library];
        let label = labels.into_iter().find(|text| !text.is_empty());
        let host = Some(self.host.clone()).filter(|host| !host.is_empty());
        match (label, host.or_else(|| Some(self.address?.to_string()))) {
            _ if self.others => formatter.write_str("other clients"),
            (Some(label), Some(place)) => write!(formatter, "{label} at {place}"),
            (Some(label), None) => formatter.write_str(label),
            (None, Some(place)) => formatter.write_str(&place),
            (None, None) => formatter.write_str("an unnamed client"),
        }
    }
}

/// One client's use of one command. Lists of callers hold the busiest few, the busiest first, and
/// each count is a lower bound.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub client: Arc<ClientIdentity>,
    #[serde(with = "by_name")]
    pub command: Command,
    pub requests: u64,
}

impl Row for Caller {
    fn id(&self) -> impl Eq + Hash + use<> {
        (self.client.clone(), self.command.index())
    }

    fn absorb(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
    }
}

pub(in crate::stats) fn merge_callers(callers: &mut Vec<Caller>, more: &[Caller]) {
    merge_short(callers, more, |caller| caller.requests);
}

/// All clients' use of one command. Lists of them hold the busiest few, the busiest first. They are
/// exact if they add up to their row's requests, and lower bounds otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandUse {
    #[serde(with = "by_name")]
    pub command: Command,
    pub requests: u64,
}

impl CommandUse {
    /// Adds up the uses of each command.
    pub(in crate::stats) fn sum(uses: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut sums = Vec::new();
        merge_commands(&mut sums, &uses.collect::<Vec<_>>());
        sums
    }
}

impl Row for CommandUse {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.command.index()
    }

    fn absorb(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
    }
}

pub(super) fn merge_commands(commands: &mut Vec<CommandUse>, more: &[CommandUse]) {
    merge_short(commands, more, |command| command.requests);
}

/// Estimates how many distinct clients there were, by linear counting: each sets one of 128 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientSet(pub(crate) [u64; 2]);

impl ClientSet {
    const BITS: u32 = u128::BITS;

    /// The hash has no seed, so that a client sets the same bit in every worker and proxy.
    pub(in crate::stats) fn bit_of(client: impl Hash) -> u8 {
        let mut hasher = SipHasher13::new();
        client.hash(&mut hasher);
        (hasher.finish() % u64::from(Self::BITS)) as u8
    }

    pub(in crate::stats) fn insert(&mut self, bit: u8) {
        *self = Self::from_bits(self.bits() | 1 << bit);
    }

    pub(in crate::stats) fn contains(self, bit: u8) -> bool {
        self.bits() & 1 << bit != 0
    }

    /// Each pair is a client's earlier bit and its present one. It then counts once, and not twice.
    /// Several clients can share an earlier bit, which shows only that one of them was here.
    pub(in crate::stats) fn with_moved(self, moved: &[(u8, u8)]) -> Self {
        let mut set = self;
        for &(before, _) in moved.iter().filter(|&&(_, now)| self.contains(now)) {
            set = Self::from_bits(set.bits() & !(1 << before));
        }
        for &(before, now) in moved {
            if set.contains(before) {
                set = Self::from_bits(set.bits() & !(1 << before) | 1 << now);
            }
        }
        set
    }

    #[inline]
    pub(in crate::stats) fn union(self, other: Self) -> Self {
        Self([self.0[0] | other.0[0], self.0[1] | other.0[1]])
    }

    /// Moves the bits, so that like clients on different hosts count as different clients.
    pub(in crate::stats) fn on_host(self, host: &str) -> Self {
        Self::from_bits(self.bits().rotate_left(Self::bit_of(host).into()))
    }

    /// Usually within a tenth of the truth up to 200 clients, and never above about 620.
    pub fn estimate(self) -> u64 {
        let (bits, unset) = (f64::from(Self::BITS), f64::from(self.bits().count_zeros().max(1)));
        (bits * (bits / unset).ln()).round() as u64
    }

    fn bits(self) -> u128 {
        u128::from(self.0[0]) | u128::from(self.0[1]) << 64
    }

    fn from_bits(bits: u128) -> Self {
        Self([bits as u64, (bits >> 64) as u64])
    }
}

/// A row's requests by client. The named clients and the remainder add up to the total.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Breakdown {
    /// The busiest first. If every request is accounted for, these are all the clients. Otherwise
    /// they are those that stand out, because the others are in the table only by chance.
    pub named: Vec<(Arc<ClientIdentity>, u64)>,
    pub other_requests: u64,
    /// About how many clients sent `other_requests`, if that is known.
    pub other_clients: Option<u64>,
    /// If false, each named client's count is a lower bound.
    pub is_exact: bool,
}

impl Breakdown {
    /// `callers` are the known part of `total` requests, which came from `clients`.
    pub fn new(callers: &[Caller], total: u64, clients: Option<ClientSet>) -> Self {
        let mut named: Vec<(Arc<ClientIdentity>, u64)> = Vec::new();
        for caller in callers.iter().filter(|caller| !caller.client.others) {
            match named.iter_mut().find(|(client, _)| *client == caller.client) {
                Some((_, requests)) => *requests = requests.saturating_add(caller.requests),
                None => named.push((caller.client.clone(), caller.requests)),
            }
        }
        named.sort_by_key(|&(_, requests)| Reverse(requests));
        let rest = |named: &[(_, u64)]| {
            named.iter().fold(total, |rest, (_, requests)| rest.saturating_sub(*requests))
        };
        let is_exact = rest(&named) == 0;
        let distinct = clients.map(|clients| clients.estimate().max(named.len() as u64));
        // With no more clients than those listed, the rest is only their rarer commands.
        let is_complete = is_exact || distinct == Some(named.len() as u64);
        if !is_complete {
            // Twice an equal share stands out, if it is also a tenth of the whole.
            let parts = distinct.map_or(3, |distinct| (distinct / 2).clamp(2, 10));
            named.retain(|&(_, requests)| requests >= total.div_ceil(parts));
        }
        let other_clients = distinct.filter(|_| !is_complete).map(|all| all - named.len() as u64);
        Self { other_requests: rest(&named), other_clients, is_exact, named }
    }
}
