//! A real cluster of three primaries, each with one replica.

use super::{Port, Redis, Value, eventually};

const SLOTS: usize = 16_384;
const SHARDS: usize = 3;

#[derive(Debug)]
pub struct Cluster {
    /// At first, 0 to 2 are primaries with a third of the slots each, and node `n + 3` follows `n`.
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::with_config("")
    }

    /// With these lines in each node's redis.conf.
    pub fn with_config(lines: &str) -> Self {
        // Nodes gossip at half the timeout. Replicas are listed once the stream has moved.
        let config = format!(
            "cluster-enabled yes\ncluster-node-timeout 3000\ncluster-replica-validity-factor 0\n\
             cluster-allow-replica-migration no\nrepl-ping-replica-period 1\n{lines}"
        );
        let node = |_| Redis::start_on(Port::reserve_with_bus(), &config);
        let cluster = Self { nodes: (0..SHARDS * 2).map(node).collect() };
        cluster.form();
        cluster
    }

    fn form(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            assert_eq!(node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)), "OK");
            if index < SHARDS {
                let slots = SLOTS * index / SHARDS..SLOTS * (index + 1) / SHARDS;
                let slots = String::from_iter(slots.map(|slot| format!(" {slot}")));
                assert_eq!(node.run(&format!("CLUSTER ADDSLOTS{slots}")), "OK");
            }
            for other in &self.nodes[..index] {
                assert_eq!(
                    node.run(&format!("CLUSTER MEET 127.0.0.1 {}", other.port.number)),
                    "OK"
                );
            }
        }
        for (primary, replica) in self.nodes[SHARDS..].iter().enumerate() {
            let follow = format!("CLUSTER REPLICATE {}", self.id(primary));
            eventually("a replica to know its primary", || replica.run(&follow) == "OK");
        }
        for node in &self.nodes {
            eventually("every node to list every other", || {
                let slots = node.run("CLUSTER SLOTS");
                let whole = slots.items().iter().filter(|range| range.items().len() == 4);
                whole.count() == SHARDS && node.run("CLUSTER INFO").text().contains("state:ok")
            });
        }
        for replica in &self.nodes[SHARDS..] {
            replica.wait_until_in_sync();
        }
    }

    pub fn id(&self, node: usize) -> String {
        self.nodes[node].run("CLUSTER MYID").text().to_owned()
    }

    pub fn slot(&self, key: &str) -> i64 {
        self.nodes[0].run(&format!("CLUSTER KEYSLOT {key}")).integer()
    }

    /// Opens the move of a slot: from now on, `from` answers ASK for keys that it lacks.
    pub fn begin_move(&self, slot: i64, from: usize, to: usize) {
        self.set_slot(to, slot, "IMPORTING", from);
        self.set_slot(from, slot, "MIGRATING", to);
    }

    pub fn migrate_keys(&self, slot: i64, from: usize, to: usize) {
        let (source, port) = (&self.nodes[from], self.nodes[to].port.number.to_string());
        loop {
            let keys = source.run(&format!("CLUSTER GETKEYSINSLOT {slot} 1000"));
            if keys == Value::Array(Vec::new()) {
                break;
            }
            let migrate = ["MIGRATE", "127.0.0.1", &port, "", "0", "30000", "KEYS"];
            assert!(!source.client().call(&[&migrate[..], &keys.texts()].concat()).is_error());
        }
    }

    /// Hands over a slot whose keys have been migrated.
    pub fn finish_move(&self, slot: i64, from: usize, to: usize) {
        self.set_slot(to, slot, "NODE", to);
        self.set_slot(from, slot, "NODE", to);
    }

    /// Makes a replica take over from its primary, in the orderly way that loses no write.
    pub fn fail_over_to(&self, replica: usize) {
        let node = &self.nodes[replica];
        // The attempt lapses after five seconds, which a loaded machine may need.
        eventually("the replica to take over", || {
            node.run("CLUSTER FAILOVER");
            (0..60).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(100));
                node.info("role").unwrap() == "master"
            })
        });
    }

    fn set_slot(&self, node: usize, slot: i64, state: &str, other: usize) {
        let command = format!("CLUSTER SETSLOT {slot} {state} {}", self.id(other));
        assert_eq!(self.nodes[node].run(&command), "OK");
    }
}
