//! The things that are measured, and the CPUs that they run on.
//!
//! Where they are pinned, a proxy has a CPU to itself. Redis and the load have one each, or share
//! one if there are only two.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Client, Finished, Keyweir, Port, Process, Redis, server};

#[derive(Clone, Copy)]
pub enum Cpu {
    Redis,
    Proxy,
    Load,
}

static ALLOWED_CPUS: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let ranges =
        list.trim().split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
    ranges.flat_map(|(first, last)| first.parse().unwrap()..=last.parse().unwrap()).collect()
});

impl Cpu {
    pub fn number(self) -> String {
        ALLOWED_CPUS[self as usize % ALLOWED_CPUS.len()].to_string()
    }

    fn take(self, process: &Process) {
        let pid = process.pid().to_string();
        Finished::of(Command::new("taskset").args(["-acp", &self.number(), &pid])).success();
    }

    pub fn take_this_thread(self) {
        let thread = fs::read_link("/proc/thread-self").unwrap();
        let mut command = Command::new("taskset");
        Finished::of(command.args(["-cp", &self.number()]).arg(thread.file_name().unwrap()))
            .success();
    }
}

pub fn describe_machine(rounds: usize) {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let (major, minor) = server().version;
    let flavour = if server().is_valkey { "Valkey" } else { "Redis" };
    println!(
        "{} CPUs ({}), {flavour} {major}.{minor}. Medians of {rounds} rounds; ± is half their range.",
        ALLOWED_CPUS.len(),
        model.map_or("unknown model", |(_, name)| name),
    );
}

pub fn pinned_redis() -> Redis {
    let redis = Redis::start();
    Cpu::Redis.take(&redis.process);
    redis
}

pub enum Target {
    Direct(u16),
    Keyweir(Box<Keyweir>),
    Peer { process: Process, port: Port, _directory: TempDir },
}

impl Target {
    /// A keyweir on the proxy's CPU.
    pub fn keyweir(redis: &Redis, flags: &[&str], policy: Option<&str>) -> Self {
        Self::unpinned_keyweir(&redis.address(), flags, policy).pinned()
    }

    pub fn unpinned_keyweir(upstream: &str, flags: &[&str], policy: Option<&str>) -> Self {
        let builder = Keyweir::before(upstream).args(flags);
        let proxy = policy.into_iter().fold(builder, |builder, text| builder.policy(text)).start();
        Self::Keyweir(Box::new(proxy))
    }

    pub fn pinned(self) -> Self {
        self.process().into_iter().for_each(|process| Cpu::Proxy.take(process));
        self
    }

    /// Redis itself first, and haproxy second: a TCP relay shows what any extra hop costs.
    pub fn all(redis: &Redis) -> Vec<(&'static str, Self)> {
        let mut targets = vec![
            ("direct", Self::Direct(redis.port.number)),
            ("haproxy", haproxy(&redis.address()).pinned()),
            ("keyweir", Self::keyweir(redis, &[], None)),
            ("keyweir --multiplex", Self::keyweir(redis, &["--multiplex"], None)),
            ("twemproxy", twemproxy(redis).pinned()),
        ];
        match Command::new("envoy").arg("--version").output() {
            Ok(_) => targets.push(("Envoy", envoy(redis).pinned())),
            Err(_) => eprintln!("Envoy is left out: there is no `envoy` on PATH."),
        }
        targets
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Direct(port) => *port,
            Self::Keyweir(proxy) => proxy.port.number,
            Self::Peer { port, .. } => port.number,
        }
    }

    pub fn client(&self) -> Client {
        Client::connect(&format!("127.0.0.1:{}", self.port()))
    }

    pub fn process(&self) -> Option<&Process> {
        match self {
            Self::Direct(_) => None,
            Self::Keyweir(proxy) => Some(&proxy.process),
            Self::Peer { process, .. } => Some(process),
        }
    }

    /// Writes `config` to `file`, and starts `command_line` with that as its last argument.
    fn peer(command_line: &str, file: &str, config: &str, port: Port) -> Self {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join(file), config).unwrap();
        let mut words = command_line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        let mut process = Process::spawn(command.args(words).arg(file).current_dir(&directory));
        process.wait_until_listening(&port.address());
        Self::Peer { process, port, _directory: directory }
    }
}

/// A plain TCP relay, on no particular CPU.
pub fn haproxy(upstream: &str) -> Target {
    let port = Port::reserve();
    let config = format!(
        "global\n nbthread 1\n maxconn 400\n\
         defaults\n mode tcp\n timeout connect 10s\n timeout client 10m\n timeout server 10m\n\
         frontend apps\n bind {}\n default_backend redis\n\
         backend redis\n server redis {upstream}\n",
        port.address(),
    );
    Target::peer("haproxy -db -f", "haproxy.cfg", &config, port)
}

fn twemproxy(redis: &Redis) -> Target {
    let (port, stats) = (Port::reserve(), Port::reserve());
    let (listen, upstream) = (port.address(), redis.address());
    let config =
        format!("redis:\n  redis: true\n  listen: {listen}\n  servers:\n    - {upstream}:1\n");
    let command = format!("nutcracker --stats-addr=127.0.0.1 --stats-port={} -c", stats.number);
    Target::peer(&command, "nutcracker.yml", &config, port)
}

fn envoy(redis: &Redis) -> Target {
    let port = Port::reserve();
    let at = |port: &Port| json!({"socket_address": {"address": "127.0.0.1", "port_value": port.number}});
    let filter = json!({
        "name": "envoy.filters.network.redis_proxy",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy",
            "prefix_routes": {"catch_all_route": {"cluster": "upstream"}},
            "settings": {"op_timeout": "60s"},
            "stat_prefix": "bench",
        },
    });
    let listener = json!({"address": at(&port), "filter_chains": [{"filters": [filter]}]});
    let endpoints = json!([{"lb_endpoints": [{"endpoint": {"address": at(&redis.port)}}]}]);
    let assignment = json!({"cluster_name": "upstream", "endpoints": endpoints});
    let cluster = json!({"name": "upstream", "load_assignment": assignment});
    let config = json!({"static_resources": {"clusters": [cluster], "listeners": [listener]}});
    let command = "envoy --concurrency 1 --disable-hot-restart --log-level error --config-path";
    Target::peer(command, "envoy.json", &config.to_string(), port)
}
