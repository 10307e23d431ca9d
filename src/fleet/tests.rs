//! Snapshots that healthy proxies do not send.

use super::fetch::parse;
use super::sum::Sum;
use crate::overview::ProxySnapshot;
use crate::stats::stage::*;
use crate::stats::{Counts, Snapshot};

fn snapshot(instance: &str) -> ProxySnapshot {
    ProxySnapshot {
        version: Snapshot::VERSION,
        instance: instance.to_owned(),
        counts: Stage::default().run("KEYS *", array(1)).run("SETEX k 60 v", OK).snapshot(),
        ..ProxySnapshot::default()
    }
}

#[test]
fn a_snapshot_with_endless_lists_is_refused() {
    let parsed = |change: fn(&mut Counts)| {
        let mut snapshot = snapshot("a");
        change(&mut snapshot.counts.window);
        parse(&serde_json::to_vec(&snapshot).unwrap())
    };
    parsed(|_| ()).unwrap();
    let changes: [fn(&mut Counts); 2] = [
        |counts| counts.heavy = vec![counts.heavy[0].clone(); 5_000],
        |counts| counts.hot_keys[0].callers = vec![counts.hot_keys[0].callers[0].clone(); 5_000],
    ];
    for change in changes {
        assert!(parsed(change).unwrap_err().to_string().contains("more rows"));
    }
}

#[test]
fn clocks_that_differ_are_pointed_out() {
    let notes = |seconds: u64| {
        let (mut sum, mut ahead) = (Sum::default(), snapshot("b"));
        ahead.counts.window.span.last.0 += seconds * 1_000_000;
        for snapshot in [snapshot("a"), ahead] {
            sum.add(&"127.0.0.1:1".parse().unwrap(), snapshot);
        }
        sum.finish().unwrap().0.notes.concat()
    };
    assert_eq!(notes(1), "");
    assert!(notes(600).contains("clocks differ"));
}
