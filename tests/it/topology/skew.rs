//! The finding for a skewed node, on a real cluster.

use serde_json::{Value as Json, json};

use super::Front;
use crate::support::{Client, Cluster, wait_for};

/// Hash tags in the slots of nodes 0, 1 and 2.
const TAGS: [&str; 3] = ["b", "c", "a"];

/// Writes different keys, so that none is hot.
fn write(client: &mut Client, tag: &str, keys: u32) {
    let replies = client.pipeline((0..keys).map(|n| format!("SET {{{tag}}}:{n} v")));
    assert!(replies.iter().all(|reply| *reply == "OK"), "{replies:?}");
}

#[test]
fn a_crowded_hash_tag_or_a_hot_key_skews_its_node_and_idle_replicas_do_not() {
    let cluster = Cluster::start();
    let front = Front::before(&cluster.nodes[0], &[]);
    let slots = front.proxy.client().run("CLUSTER SLOTS");
    let mut ranges = Vec::from_iter(slots.items().iter().map(|range| range.items()));
    ranges.sort_by_key(|range| range[0].integer());
    let connect = |shard: usize, place: usize| {
        front.follow(&format!("127.0.0.1:{}", ranges[shard][2 + place].items()[1].integer()))
    };
    let mut primaries = [0, 1, 2].map(|shard| connect(shard, 0));
    let mut spread_evenly = || {
        primaries.iter_mut().zip(TAGS).for_each(|(client, tag)| write(client, tag, 100));
    };
    let skew = || -> Option<Json> {
        let found = front.proxy.api("findings");
        found["findings"].as_array()?.iter().find(|it| it["kind"] == "skewed-node").cloned()
    };

    (0..3).for_each(|shard| assert_eq!(connect(shard, 1).run("READONLY"), "OK"));
    (0..10).for_each(|_| spread_evenly());
    front.proxy.expect_metric("keyweir_commands_total", &[("command", "set")], 3_000.0);
    assert_eq!(skew(), None);

    let mut importer = connect(2, 0);
    importer.run("CLIENT SETNAME importer");
    let finding = wait_for("the node to be named", || {
        spread_evenly();
        write(&mut importer, TAGS[2], 2_000);
        skew()
    });
    assert_eq!(finding["subject"], cluster.nodes[2].address());
    assert_eq!(finding["clients"], json!([]), "the busiest keys are a bystander's");
    assert!(finding["evidence"].as_str().unwrap().contains("to 3 nodes"), "{finding:#}");
    assert!(finding["advice"].as_str().unwrap().contains("hash tag"), "{finding:#}");

    let finding = wait_for("one key to be blamed", || {
        spread_evenly();
        importer.pipeline(["INCR {a}:progress"; 2_000]);
        skew().filter(|finding| finding["advice"].to_string().contains("that key"))
    });
    assert_eq!(finding["clients"][0]["name"], "importer");
    assert!(finding["evidence"].as_str().unwrap().contains("{a}:progress"), "{finding:#}");
}
