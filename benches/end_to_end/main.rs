//! keyweir beside other proxies, before a real Redis on loopback. Prints Markdown.
//!
//! Rounds alternate between the things compared, so that a noisy spell hits them all. A figure is the
//! median of its rounds, and `±` is half their range.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../../tests/it/support/mod.rs"]
pub mod support;

mod cost;
mod distant;
mod latency;
mod load;
mod pools;
mod remedies;
mod table;
mod targets;

use std::num::NonZeroUsize;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    /// Throughput and CPU of each proxy on six workloads
    Proxies,
    /// The latency that each proxy adds for one client
    Latency,
    /// Throughput and latency by the size of the connection pool, and beside deep pipelines
    Pools,
    /// What rules cost when Redis is 2 ms away
    Distant,
    /// What a cached key saves, and what `cache` and `ttl` rules cost
    Remedies,
    /// How CPU and memory grow with connections, keys, rules and value size
    Growth,
    /// Latency with and without a scrape each second and an open page
    Scrapes,
    /// A bystander's worst wait during KEYS, HGETALL and SMEMBERS of a million
    Rewrites,
    /// Peak memory after one and ten million distinct keys
    Memory,
}

#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Arguments {
    /// What to measure [default: everything]
    sections: Vec<Section>,
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Arguments { sections, rounds, .. } = Arguments::parse();
    let sections = if sections.is_empty() { Section::value_variants() } else { &sections };
    targets::describe_machine(rounds.get());
    for section in sections {
        let measure = match section {
            Section::Proxies => cost::proxies,
            Section::Latency => latency::added,
            Section::Pools => pools::compare,
            Section::Distant => distant::compare,
            Section::Remedies => remedies::compare,
            Section::Growth => cost::growth,
            Section::Scrapes => latency::scrapes,
            Section::Rewrites => latency::rewrites,
            Section::Memory => |_| cost::memory(),
        };
        measure(rounds.get());
    }
}
