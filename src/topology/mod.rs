//! Keeps Cluster and Sentinel clients on the proxy: each node that a server announces gets a local
//! port, and that port takes the node's place in replies.
//!
//! Only a reply that the server composed itself opens a port. A client can shape a script's error,
//! a pub/sub message on a data node, and the replicas in INFO and ROLE, so none of those do.

mod cluster;
mod endpoint;
mod frame;
mod nodes;
mod sentinel;
mod settings;

use std::cell::OnceCell;
use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tracing::warn;

pub use endpoint::Endpoint;
pub use settings::Settings;

use crate::command::Command;
use crate::resp::Request;
use frame::{Edits, Frame};
use nodes::{MAX_NODES, Nodes};

/// A kind of reply that carries server addresses, or says what kind of server sent it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    ClusterSlots,
    ClusterShards,
    ClusterNodes,
    ClusterReplicas,
    SentinelAddress,
    SentinelInstance,
    SentinelInstances,
    Hello,
}

impl Listing {
    /// `None` for every command but HELLO and some of CLUSTER and SENTINEL.
    pub fn of(command: Command, request: &Request) -> Option<Self> {
        let asks = |words: &[&str]| words.iter().any(|word| request.is(1, word));
        Some(match command.name() {
            "cluster|slots" => Self::ClusterSlots,
            "cluster|shards" => Self::ClusterShards,
            "cluster|nodes" => Self::ClusterNodes,
            "cluster|replicas" | "cluster|slaves" => Self::ClusterReplicas,
            "sentinel" if asks(&["get-master-addr-by-name", "get-primary-addr-by-name"]) => {
                Self::SentinelAddress
            }
            "sentinel" if asks(&["master", "primary"]) => Self::SentinelInstance,
            "sentinel" if asks(&["masters", "primaries", "replicas", "slaves", "sentinels"]) => {
                Self::SentinelInstances
            }
            "hello" => Self::Hello,
            _ => return None,
        })
    }
}

/// The two sides of the proxy, as `--listen` and `--upstream` give them.
#[derive(Clone, Debug, Default)]
pub struct Sides {
    /// As bound. `None` for a Unix socket, whose clients must not be sent to a TCP port.
    pub listen: Option<SocketAddr>,
    pub listen_tls: bool,
    /// `None` for a Unix socket.
    pub upstream: Option<Endpoint>,
    pub upstream_tls: bool,
}

/// The two ends of the connection that a frame is on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ends {
    /// The number of the node that sent the frame.
    pub node: u16,
    pub client: Option<IpAddr>,
}

/// Opens a listener: given a node's number, its address and the local port. Clients may connect as
/// soon as it returns. `AddrInUse` asks for another port.
pub type Open = Box<dyn Fn(u16, &Endpoint, u16) -> io::Result<()> + Send + Sync>;

/// Maps the addresses that servers announce to local listeners. Shared by all workers.
///
/// Each `translate` method takes one whole frame, and returns `None` to leave it be.
pub struct Topology {
    settings: Settings,
    sides: Sides,
    open: Open,
    nodes: Mutex<Nodes>,
    /// By node number.
    sentinels: Box<[AtomicBool]>,
    is_cluster: AtomicBool,
    warned_of_socket: Once,
    warned_of_port: Once,
}

/// Translates nothing.
impl Default for Topology {
    fn default() -> Self {
        let settings = Settings { translate: false, ..Settings::default() };
        Self::new(settings, Sides::default(), Box::new(|_, _, _| Ok(())))
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Topology").field("nodes", &self.nodes).finish_non_exhaustive()
    }
}

impl Topology {
    pub fn new(settings: Settings, sides: Sides, open: Open) -> Self {
        // A server behind a Unix socket is on this host.
        let local = || Endpoint { host: Ipv4Addr::LOCALHOST.to_string(), port: 0 };
        let upstream = sides.upstream.clone().unwrap_or_else(local);
        let nodes = Nodes::new(upstream, sides.listen.map_or(0, |address| address.port()));
        Self {
            settings,
            sides,
            open,
            nodes: Mutex::new(nodes),
            sentinels: (0..MAX_NODES).map(|_| AtomicBool::new(false)).collect(),
            is_cluster: AtomicBool::new(false),
            warned_of_socket: Once::new(),
            warned_of_port: Once::new(),
        }
    }

    pub fn translate_listing(&self, ends: Ends, kind: Listing, frame: &[u8]) -> Option<Vec<u8>> {
        let reply = Frame::whole(frame).filter(|reply| !reply.is_error())?;
        let mut translator = Translator::new(self, ends);
        match kind {
            Listing::ClusterSlots => translator.slots(reply),
            Listing::ClusterShards => translator.shards(reply),
            Listing::ClusterNodes => translator.node_lines(reply),
            Listing::ClusterReplicas => reply.items().for_each(|line| translator.node_lines(line)),
            Listing::SentinelAddress => translator.primary_address(reply),
            Listing::SentinelInstance => translator.instance(reply),
            Listing::SentinelInstances => reply.items().for_each(|one| translator.instance(one)),
            Listing::Hello => match reply.field("mode")?.text()? {
                "sentinel" => self.note_sentinel(ends.node),
                "cluster" => self.note_cluster(),
                _ => {}
            },
        }
        translator.edits.apply(frame)
    }

    /// For an error that starts with `-MOVED `, `-ASK ` or `-REDIRECT `. It is not `trusted` where
    /// a script, DEBUG or an unknown command could have made it.
    pub fn translate_redirect(&self, ends: Ends, frame: &[u8], trusted: bool) -> Option<Vec<u8>> {
        Translator::new(self, ends).redirect(frame, trusted)
    }

    /// Whether the node's pub/sub messages need [`Topology::translate_message`]. Takes no lock.
    pub fn is_sentinel(&self, node: u16) -> bool {
        self.sentinels.get(usize::from(node)).is_some_and(|flag| flag.load(Relaxed))
    }

    pub fn translate_message(&self, ends: Ends, frame: &[u8]) -> Option<Vec<u8>> {
        let message = Frame::whole(frame).filter(|_| self.is_sentinel(ends.node))?;
        let mut translator = Translator::new(self, ends);
        translator.event(message);
        translator.edits.apply(frame)
    }

    /// A node's address, once a server has shown itself to be part of a cluster.
    pub fn cluster_node_name(&self, node: u16) -> Option<String> {
        let nodes = self.is_cluster.load(Relaxed).then(|| self.nodes.lock())?;
        nodes.endpoint(node).map(Endpoint::to_string)
    }

    fn note_cluster(&self) {
        self.is_cluster.store(true, Relaxed);
    }

    fn note_sentinel(&self, node: u16) {
        if let Some(flag) = self.sentinels.get(usize::from(node)) {
            flag.store(true, Relaxed);
        }
    }

    /// The host that `client` is told to connect to.
    fn advertised_host(&self, client: Option<IpAddr>) -> Option<String> {
        let Some(listen) = self.sides.listen else {
            self.warned_of_socket.call_once(|| {
                warn!("Cluster and Sentinel clients will bypass keyweir unless it listens on TCP");
            });
            return None;
        };
        match &self.settings.advertise {
            Some(host) => Some(host.to_string()),
            None if listen.ip().is_unspecified() => Some(address_facing(client?).ok()?.to_string()),
            None => Some(listen.ip().to_string()),
        }
    }
}

/// This host's address on the route to `peer`. Connecting a UDP socket sends nothing.
fn address_facing(peer: IpAddr) -> io::Result<IpAddr> {
    let peer = SocketAddr::new(peer.to_canonical(), 1);
    let socket = UdpSocket::from(Socket::new(Domain::for_address(peer), Type::DGRAM, None)?);
    socket.connect(peer)?;
    Ok(socket.local_addr()?.ip())
}

/// The work on one frame.
struct Translator<'a> {
    topology: &'a Topology,
    ends: Ends,
    host: OnceCell<Option<String>>,
    edits: Edits,
}

impl<'a> Translator<'a> {
    fn new(topology: &'a Topology, ends: Ends) -> Self {
        Self { topology, ends, host: OnceCell::new(), edits: Edits::default() }
    }

    fn local_host(&self) -> Option<String> {
        self.host.get_or_init(|| self.topology.advertised_host(self.ends.client)).clone()
    }

    /// An address in the frame. An empty host means that of the sender.
    fn endpoint(&self, host: &str, port: u16) -> Option<Endpoint> {
        if host.is_empty() {
            let nodes = self.topology.nodes.lock();
            return Endpoint::new(&nodes.endpoint(self.ends.node)?.host, port);
        }
        Endpoint::new(host, port)
    }

    /// The local address of a node that the server announced under these hosts, the preferred first.
    fn announced<'h>(
        &self,
        hosts: impl IntoIterator<Item = &'h str>,
        port: u16,
    ) -> Option<Endpoint> {
        let names = Vec::from_iter(hosts.into_iter().filter_map(|host| self.endpoint(host, port)));
        if !self.topology.settings.translate || names.is_empty() {
            return None;
        }
        let Topology { nodes, settings, open, warned_of_port, .. } = self.topology;
        let host = self.local_host()?;
        let port = nodes.lock().announce(&names, settings.ports, open).inspect_err(|cause| {
            warned_of_port.call_once(|| warn!("clients of a node will bypass keyweir: {cause}"));
        });
        Some(Endpoint { host, port: port.ok()? })
    }

    /// The local address of a node that a server has announced before.
    fn known(&self, host: &str, port: u16) -> Option<Endpoint> {
        let name = self.endpoint(host, port)?;
        let port = self.topology.nodes.lock().local_port(&name)?;
        Some(Endpoint { host: self.local_host()?, port })
    }
}

#[cfg(test)]
mod tests;
