//! A real primary and replica under three Sentinels.

use super::{Port, Redis, eventually};

#[derive(Debug)]
pub struct SentinelGroup {
    /// The first is the primary at first.
    pub servers: [Redis; 2],
    pub sentinels: [Redis; 3],
}

impl SentinelGroup {
    /// What the Sentinels call the primary.
    pub const NAME: &str = "main";

    pub fn start() -> Self {
        let name = Self::NAME;
        let primary = Redis::start();
        let port = primary.port.number;
        let replica = Redis::with_config(&format!("replicaof 127.0.0.1 {port}"));
        replica.wait_until_in_sync();
        let config = format!(
            "sentinel monitor {name} 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds {name} 2000\nsentinel failover-timeout {name} 5000"
        );
        let sentinels = [(); 3].map(|()| Redis::launch(Port::reserve(), &config, &["--sentinel"]));
        for sentinel in &sentinels {
            eventually("each Sentinel to know the whole group", || {
                let known = sentinel.run(&format!("SENTINEL MASTER {name}"));
                let count = |field| known.field(field).unwrap();
                *count("num-slaves") == "1" && *count("num-other-sentinels") == "2"
            });
        }
        Self { servers: [primary, replica], sentinels }
    }

    /// Waits until every Sentinel names the replica as the primary.
    pub fn wait_for_failover(&self) {
        let port = self.servers[1].port.number.to_string();
        let ask = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", Self::NAME);
        for sentinel in &self.sentinels {
            eventually("the Sentinels to fail over", || sentinel.run(&ask).texts()[1] == port);
        }
    }
}
