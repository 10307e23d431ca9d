//! What the process itself is and costs.
//!
//! The `prometheus` crate's own process collector rounds CPU time to whole seconds, and a sidecar
//! may take minutes to use one.

use std::fs;

use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::catalog::Name;
use super::families::Families;
use crate::clock::Moment;

impl Families {
    pub fn process(&mut self, started: Moment) {
        self.count(Name::BuildInfo, &[env!("CARGO_PKG_VERSION")], true);
        self.value(Name::StartTime, &[], started.0 as f64 / 1e6);
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        self.value(Name::Cpu, &[], cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
        for (name, figure) in [
            (Name::Memory, resident_bytes()),
            (Name::OpenFiles, fs::read_dir("/proc/self/fd").ok().map(|open| open.count() as u64)),
            (Name::MaxFiles, getrlimit(Resource::Nofile).current),
        ] {
            if let Some(figure) = figure {
                self.count(name, &[], figure);
            }
        }
    }
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
