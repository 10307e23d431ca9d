//! A MONITOR log gives the same counts however its bytes arrive.
#![no_main]

use std::io::Read;

use keyweir::replay::{Log, Replay};

fn requests(log: &[u8], step: usize) -> Option<Vec<(String, u64)>> {
    let mut replay = Replay::new(Default::default(), Default::default(), None);
    // A read never goes past the end of one link of a chain.
    let (first, second) = log.split_at(step.min(log.len()));
    replay.read(vec![Log::open("log", first.chain(second)).ok()?]).ok()?;
    let rows = replay.finish(1000, &Default::default()).commands;
    let mut counts = Vec::from_iter(rows.into_iter().map(|row| (row.command, row.requests)));
    counts.sort();
    Some(counts)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((step, log)) = data.split_first() else { return };
    assert_eq!(requests(log, usize::MAX), requests(log, usize::from(*step) + 1));
});
