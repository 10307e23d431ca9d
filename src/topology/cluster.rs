//! Where Redis Cluster's replies hold addresses. A part in a form that is new to us stays as it is.

use super::endpoint::split_address;
use super::frame::Frame;
use super::{Endpoint, Translator};

/// The fields that name a node's host, the one that clients should use first.
const HOST_FIELDS: [&str; 3] = ["endpoint", "ip", "hostname"];

impl Translator<'_> {
    /// `-MOVED slot host:port`, `-ASK slot host:port` or Valkey's `-REDIRECT host:port`.
    pub(super) fn redirect(&self, frame: &[u8], trusted: bool) -> Option<Vec<u8>> {
        let (start, address) =
            str::from_utf8(frame).ok()?.strip_suffix("\r\n")?.rsplit_once(' ')?;
        let has_slot = match start.split_once(' ') {
            Some(("-MOVED" | "-ASK", slot)) if slot.parse::<u16>().is_ok() => true,
            None if start == "-REDIRECT" => false,
            _ => return None,
        };
        let (host, port) = split_address(address)?;
        if trusted && has_slot {
            self.topology.note_cluster();
        }
        let local = if trusted { self.announced([host], port) } else { self.known(host, port) }?;
        Some(format!("{start} {}\r\n", local.bare()).into_bytes())
    }

    /// CLUSTER SLOTS: `[first, last, node…]` for each range of slots.
    pub(super) fn slots(&mut self, reply: Frame) {
        self.topology.note_cluster();
        for node in reply.items().flat_map(|range| range.items().skip(2)) {
            self.slots_node(node);
        }
    }

    /// `[host, port, id]`, and since Redis 7 a map with the node's other names.
    fn slots_node(&mut self, node: Frame) -> Option<()> {
        let mut items = node.items();
        let (host, port) = items.next().zip(items.next())?;
        let other_names = items.nth(1).into_iter().flat_map(host_fields);
        self.replace_node(&Vec::from_iter([host].into_iter().chain(other_names)), port)?;
        Some(())
    }

    /// CLUSTER SHARDS: a map for each shard, whose `nodes` are maps too.
    pub(super) fn shards(&mut self, reply: Frame) {
        self.topology.note_cluster();
        let lists = reply.items().filter_map(|shard| shard.field("nodes"));
        for node in lists.flat_map(|nodes| nodes.items()) {
            self.shards_node(node);
        }
    }

    fn shards_node(&mut self, node: Frame) -> Option<()> {
        let field = |tls| if tls { "tls-port" } else { "port" };
        let sides = &self.topology.sides;
        let (name, port) = node.entry(field(sides.upstream_tls))?;
        let local = self.replace_node(&Vec::from_iter(host_fields(node)), port)?;
        match node.field(field(!sides.upstream_tls)) {
            Some(other_port) => self.edits.replace(other_port, &local.port.to_string()),
            None => self.edits.replace(name, field(sides.listen_tls)),
        }
        Some(())
    }

    fn replace_node(&mut self, hosts: &[Frame], port: Frame) -> Option<Endpoint> {
        // Only the preferred host means the sender's when it is empty.
        let names = hosts.iter().filter_map(Frame::text).enumerate();
        let names = names.filter(|(index, name)| *index == 0 || !name.is_empty());
        let local = self.announced(names.map(|(_, name)| name), port.port()?)?;
        for host in hosts {
            self.edits.replace(*host, &local.host);
        }
        self.edits.replace(port, &local.port.to_string());
        Some(local)
    }

    /// The text of CLUSTER NODES, or one line of CLUSTER REPLICAS.
    pub(super) fn node_lines(&mut self, reply: Frame) {
        self.topology.note_cluster();
        if let Some(text) = reply.text() {
            let lines = text.split('\n');
            let lines = lines.map(|line| self.node_line(line).unwrap_or_else(|| line.to_owned()));
            let translated = Vec::from_iter(lines).join("\n");
            if translated != text {
                self.edits.replace(reply, &translated);
            }
        }
    }

    /// `id ip:port@bus[,hostname] flags …`
    fn node_line(&self, line: &str) -> Option<String> {
        let (id, rest) = line.split_once(' ')?;
        let (addresses, rest) = rest.split_once(' ')?;
        // Until the handshake ends, the address is only what a client gave to CLUSTER MEET.
        if rest.split(' ').next()?.split(',').any(|flag| flag == "handshake") {
            return None;
        }
        let (address, extras) = addresses.split_once('@')?;
        let (ip, port) = split_address(address)?;
        let mut extras = Vec::from_iter(extras.split(','));
        let hostname = extras.get_mut(1).filter(|hostname| !hostname.is_empty());
        let mut hosts = Vec::from_iter([ip].into_iter().chain(hostname.as_deref().copied()));
        // A certificate is more often made out to the name.
        if self.topology.sides.upstream_tls {
            hosts.reverse();
        }
        let local = self.announced(hosts, port)?;
        if let Some(hostname) = hostname {
            *hostname = &local.host;
        }
        Some(format!("{id} {}@{} {rest}", local.bare(), extras.join(",")))
    }
}

fn host_fields(map: Frame<'_>) -> impl Iterator<Item = Frame<'_>> {
    HOST_FIELDS.into_iter().filter_map(move |name| map.field(name))
}
