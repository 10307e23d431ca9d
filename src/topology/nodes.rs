//! The nodes that servers have announced, and the local port of each.
//!
//! A port comes from a hash of the node's address, so a restarted proxy picks it again whatever the
//! order of discovery. A port is never handed to another node: clients may remember it.

use std::collections::HashMap;
use std::io;

use siphasher::sip::SipHasher13;

use super::settings::Ports;
use super::{Endpoint, Open};

/// Twice the largest cluster that Redis is designed for.
pub(super) const MAX_NODES: usize = 2_000;

#[derive(Debug, thiserror::Error)]
pub(super) enum NoPort {
    #[error("{MAX_NODES} nodes are known already")]
    TooManyNodes,
    #[error("no port is free in cluster.ports ({0})")]
    RangeFull(Ports),
    #[error("cannot listen on port {0}: {1}")]
    Listen(u16, io::Error),
}

#[derive(Debug)]
struct Node {
    endpoint: Endpoint,
    local_port: u16,
    /// Its other names in the latest listing that gave any: a host name beside an IP address.
    aliases: Vec<Endpoint>,
}

#[derive(Debug)]
pub(super) struct Nodes {
    /// By node number. The first is `--upstream`, on the port of `--listen`.
    list: Vec<Node>,
    /// The numbers of the announced nodes, by the address that keyweir connects to.
    numbers: HashMap<Endpoint, usize>,
}

impl Nodes {
    pub fn new(upstream: Endpoint, listen_port: u16) -> Self {
        let first = Node { endpoint: upstream, local_port: listen_port, aliases: Vec::new() };
        Self { list: vec![first], numbers: HashMap::new() }
    }

    pub fn endpoint(&self, number: u16) -> Option<&Endpoint> {
        self.list.get(usize::from(number)).map(|node| &node.endpoint)
    }

    /// The local port of the announced node that goes by this name.
    pub fn local_port(&self, name: &Endpoint) -> Option<u16> {
        let by_alias = || self.list.iter().find(|node| node.aliases.contains(name));
        let node = self.numbers.get(name).map(|number| &self.list[*number]).or_else(by_alias)?;
        Some(node.local_port)
    }

    /// The local port of the node with these names, which is opened if the node is new.
    /// There is at least one name, and a new node is reached by the first.
    pub fn announce(
        &mut self,
        names: &[Endpoint],
        ports: Ports,
        open: &Open,
    ) -> Result<u16, NoPort> {
        if let [name] = names
            && let Some(port) = self.local_port(name)
        {
            return Ok(port);
        }
        let number = match names.iter().find_map(|name| self.numbers.get(name)) {
            Some(number) => *number,
            None if names.contains(&self.list[0].endpoint) => 0,
            None => self.add(&names[0], ports, open)?,
        };
        self.numbers.insert(self.list[number].endpoint.clone(), number);
        if self.list[number].aliases != names {
            // An IP address can pass from one node to another.
            for node in &mut self.list {
                node.aliases.retain(|alias| !names.contains(alias));
            }
            self.list[number].aliases = names.to_vec();
        }
        Ok(self.list[number].local_port)
    }

    fn add(&mut self, endpoint: &Endpoint, ports: Ports, open: &Open) -> Result<usize, NoPort> {
        let number = self.list.len();
        if number == MAX_NODES {
            return Err(NoPort::TooManyNodes);
        }
        let hash = SipHasher13::new().hash(endpoint.bare().as_bytes());
        let is_free = |port: &u16| self.list.iter().all(|node| node.local_port != *port);
        for port in ports.starting_at(hash).filter(is_free) {
            match open(number as u16, endpoint, port) {
                Ok(()) => {
                    let endpoint = endpoint.clone();
                    self.list.push(Node { endpoint, local_port: port, aliases: Vec::new() });
                    return Ok(number);
                }
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                Err(error) => return Err(NoPort::Listen(port, error)),
            }
        }
        Err(NoPort::RangeFull(ports))
    }
}
