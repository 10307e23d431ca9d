//! Cluster and Sentinel clients stay on the proxy.

mod cluster;
mod sentinel;
mod skew;
mod standalone;
mod writers;

use std::ops::Range;

use crate::support::{Client, Keyweir, KeyweirBuilder, Port, Redis};

/// A proxy whose nodes get ports that the test has reserved.
struct Front {
    proxy: Keyweir,
    node_ports: Range<u16>,
    _reserved: Port,
}

impl Front {
    fn before(upstream: &Redis, flags: &[&str]) -> Self {
        Self::start(Keyweir::before(&upstream.address()).args(flags))
    }

    fn start(builder: KeyweirBuilder) -> Self {
        const PORTS: u16 = 32;
        let reserved = Port::reserve_run(PORTS);
        let node_ports = reserved.number..reserved.number + PORTS;
        let config = format!("[cluster]\nports = '{}-{}'", node_ports.start, node_ports.end - 1);
        let proxy = builder.config(&config).start();
        Self { proxy, node_ports, _reserved: reserved }
    }

    /// Follows an address from a reply, which must be one of the proxy's own.
    #[track_caller]
    fn follow(&self, address: &str) -> Client {
        let port = address.strip_prefix("127.0.0.1:").unwrap().parse().unwrap();
        let is_own = self.node_ports.contains(&port) || port == self.proxy.port.number;
        assert!(is_own, "{address} bypasses the proxy");
        Client::connect(address)
    }

    /// Asserts that an address from a reply leads through the proxy to `server`.
    #[track_caller]
    fn expect_route(&self, address: &str, server: &Redis) {
        let info = self.follow(address).run("INFO server");
        assert!(info.text().contains(&format!("tcp_port:{}\r", server.port.number)), "{address}");
    }

    /// Asserts that the proxy carried exactly the writes that the servers answered. A write to a dead
    /// node, or one that its client gave up on, has no duration and is in no server's count.
    #[track_caller]
    fn expect_carried(&self, answered: u64) {
        let labels = [("command", writers::COMMAND)];
        self.proxy.expect_metric(
            "keyweir_command_duration_seconds_count",
            &labels,
            answered as f64,
        );
        assert!(self.proxy.metrics().sum("keyweir_commands_total", &labels) >= answered as f64);
    }

    /// How many ports of the range are listening.
    fn open_ports(&self) -> usize {
        let connect = |port| Client::try_connect(&format!("127.0.0.1:{port}"));
        self.node_ports.clone().filter(|port| connect(*port).is_ok()).count()
    }
}
