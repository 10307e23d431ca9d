//! A real six-node cluster behind one proxy.

use std::collections::BTreeMap;

use super::Front;
use super::writers::{self, COMMAND, Writers};
use crate::support::{
    Authority, Client, Cluster, Keyweir, Port, Redis, Value, eventually, server, wait_for,
};

/// Keys in the slots of nodes 0 and 2.
const ON_FIRST: &str = "b";
const ON_THIRD: &str = "a";
const LEAVING: &str = "{b}:leaving";

/// Addresses by node id.
type Addresses = BTreeMap<String, String>;

fn in_slots(client: &mut Client) -> Addresses {
    let reply = client.run("CLUSTER SLOTS");
    let nodes = reply.items().iter().flat_map(|range| &range.items()[2..]).map(Value::items);
    let address = |node: &[Value]| format!("{}:{}", node[0].text(), node[1].integer());
    nodes.map(|node| (node[2].text().to_owned(), address(node))).collect()
}

fn in_shards(client: &mut Client) -> Addresses {
    let reply = client.run("CLUSTER SHARDS");
    let nodes = reply.items().iter().flat_map(|shard| shard.field("nodes").unwrap().items());
    Addresses::from_iter(nodes.map(|node| {
        let field = |name| node.field(name).unwrap();
        assert_eq!(field("ip"), field("endpoint"));
        let address = format!("{}:{}", field("endpoint").text(), field("port").integer());
        (field("id").text().to_owned(), address)
    }))
}

fn in_lines(text: &str) -> Addresses {
    let nodes = text.lines().map(|line| line.split_once('@').unwrap().0.split_once(' ').unwrap());
    nodes.map(|(id, address)| (id.to_owned(), address.to_owned())).collect()
}

#[track_caller]
fn target<'a>(redirect: &'a Value, start: &str) -> &'a str {
    redirect.error().strip_prefix(start).unwrap_or_else(|| panic!("{redirect:?} is no {start}"))
}

#[test]
fn every_announced_address_leads_through_the_proxy() {
    let cluster = Cluster::start();
    let slot = cluster.slot(ON_FIRST);
    for (flags, protocol) in [(&[][..], 2), (&[], 3), (&["--multiplex"], 2), (&["--multiplex"], 3)]
    {
        let setup = [format!("CLUSTER SETSLOT {slot} STABLE"), format!("SET {LEAVING} v")];
        assert_eq!(cluster.nodes[0].client().pipeline(setup), ["OK", "OK"]);
        cluster.begin_move(slot, 0, 1);
        let front = Front::before(&cluster.nodes[0], flags);
        let mut client = front.proxy.client();
        client.run(&format!("HELLO {protocol}"));
        // Redirects come first: each must open a port by itself.
        redirects_are_mapped(&cluster, &front, &mut client);
        listings_are_mapped(&cluster, &front, &mut client);
        assert_eq!(front.open_ports(), cluster.nodes.len() - 1);
    }
}

fn redirects_are_mapped(cluster: &Cluster, front: &Front, client: &mut Client) {
    let moved = format!("MOVED {} ", cluster.slot(ON_THIRD));
    let ask = format!("ASK {} ", cluster.slot(ON_FIRST));
    for (key, start, node) in [(ON_THIRD, &moved, 2), (ON_FIRST, &ask, 1)] {
        let redirect = client.run(&format!("GET {key}"));
        front.expect_route(target(&redirect, start), &cluster.nodes[node]);
        assert_eq!(client.call(&["EVAL", "return 1", "1", key]), redirect);
    }
    let queued = client.pipeline(["MULTI", &format!("GET {ON_THIRD}"), "DISCARD"]);
    front.expect_route(target(&queued[1], &moved), &cluster.nodes[2]);

    // The key is there when the command is queued, and gone at EXEC.
    assert_eq!(client.pipeline(["MULTI", &format!("GET {LEAVING}")]), ["OK", "QUEUED"]);
    assert_eq!(cluster.nodes[0].run(&format!("DEL {LEAVING}")), 1);
    front.expect_route(target(&client.run("EXEC"), &ask), &cluster.nodes[1]);
}

fn listings_are_mapped(cluster: &Cluster, front: &Front, client: &mut Client) {
    let addresses = in_slots(client);
    for (index, node) in cluster.nodes.iter().enumerate() {
        front.expect_route(&addresses[&cluster.id(index)], node);
    }
    assert_eq!(addresses[&cluster.id(0)], front.proxy.address());
    assert_eq!(in_slots(&mut front.follow(&addresses[&cluster.id(4)])), addresses);
    assert_eq!(in_lines(client.run("CLUSTER NODES").text()), addresses);
    if server().version >= (7, 0) {
        assert_eq!(in_shards(client), addresses);
    }
    let replicas = client.run(&format!("CLUSTER REPLICAS {}", cluster.id(0)));
    assert_eq!(in_lines(replicas.texts()[0])[&cluster.id(3)], addresses[&cluster.id(3)]);

    let replies = client.pipeline(["MULTI", "PING", "CLUSTER NODES", "EXEC"]);
    assert_eq!(in_lines(replies[3].items()[1].text()), addresses);
}

#[test]
fn a_restart_keeps_the_port_and_rankings_name_the_node() {
    let cluster = Cluster::start();
    let mut front = Front::before(&cluster.nodes[0], &[]);
    let (get, slot) = (format!("GET {ON_THIRD}"), cluster.slot(ON_THIRD));
    let redirect = front.proxy.client().run(&get);
    front.proxy.restart();
    assert_eq!(front.proxy.client().run(&get), redirect);

    front.follow(target(&redirect, &format!("MOVED {slot} "))).pipeline(vec![&get; 500]);
    let hottest = wait_for("the key to be ranked", || {
        let row = front.proxy.api("hot-keys")["keys"][0].clone();
        row["requests"].as_u64().is_some_and(|requests| requests >= 500).then_some(row)
    });
    assert_eq!(hottest["node"], cluster.nodes[2].address());
    assert_eq!(hottest["slot"], slot);
}

#[test]
fn a_lone_node_that_knows_no_address_of_its_own_is_the_upstream() {
    let node = Redis::start_on(Port::reserve_with_bus(), "cluster-enabled yes");
    assert_eq!(node.run("CLUSTER ADDSLOTS 0"), "OK");
    let front = Front::before(&node, &[]);
    let mut client = front.proxy.client();
    for addresses in [in_slots(&mut client), in_lines(client.run("CLUSTER NODES").text())] {
        assert_eq!(Vec::from_iter(addresses.into_values()), [front.proxy.address()]);
    }
}

#[test]
fn a_node_that_announces_a_tls_port_is_reached_over_tls() {
    let authority = Authority::create();
    let lines = "cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip 127.0.0.1";
    let (node, port) = authority.redis(&authority.issue("localhost"), lines);
    assert_eq!(node.run("CLUSTER ADDSLOTS 0"), "OK");
    let flags = ["--upstream-ca", &authority.ca, "--upstream-name", "localhost"];
    let upstream = format!("rediss://localhost:{}", port.number);
    let front = Front::start(Keyweir::before(&upstream).args(&flags));
    let mut client = front.proxy.client();

    let addresses = wait_for("the node to list its own address", || {
        Some(in_slots(&mut client)).filter(|_| front.open_ports() == 1)
    });
    assert_eq!(front.follow(addresses.values().next().unwrap()).run("PING"), "PONG");
    if server().version >= (7, 0) {
        assert_eq!(in_shards(&mut client), addresses);
    }
}

#[test]
fn real_clients_lose_nothing_in_a_reshard_and_two_failovers() {
    reshard_and_fail_over(&[]);
}

#[test]
fn real_clients_lose_nothing_on_shared_connections_either() {
    reshard_and_fail_over(&["--multiplex"]);
}

/// How many writes reached these nodes.
fn reached(nodes: &[Redis]) -> u64 {
    nodes.iter().map(|node| node.arrivals(COMMAND)).sum()
}

fn reshard_and_fail_over(flags: &[&str]) {
    let mut cluster = Cluster::start();
    let front = Front::before(&cluster.nodes[0], flags);
    let mut writers =
        Writers::on_cluster(&front, in_slots(&mut front.proxy.client()).into_values());

    let holds = |key: &String| cluster.nodes[2].run(&format!("EXISTS {key}")) == 1;
    let moving = Vec::from_iter(writers::keys().filter(holds).map(|key| cluster.slot(&key)));
    for slot in moving {
        cluster.begin_move(slot, 2, 1);
        cluster.migrate_keys(slot, 2, 1);
        writers.round();
        writers.during(|| cluster.finish_move(slot, 2, 1));
    }
    assert!(cluster.nodes[2].info("errorstat_ASK").is_some());
    let sent = reached(&cluster.nodes) as f64;
    front.proxy.expect_metric("keyweir_commands_total", &[("command", COMMAND)], sent);

    writers.during(|| cluster.fail_over_to(4));
    front.expect_carried(reached(&cluster.nodes));

    // The node that dies is `--upstream` itself. Redis would lose what it has not replicated.
    cluster.nodes[0].wait_until_replicated_to(&cluster.nodes[3]);
    let reached_the_dead = reached(&cluster.nodes[..1]);
    cluster.nodes[0].process.kill();
    let living = &cluster.nodes[1..];
    writers.during(|| {
        eventually("the replica to take over", || living[2].info("role").unwrap() == "master");
    });

    writers.expect_all_writes(|line| {
        wait_for("the key's owner", || {
            living.iter().map(|node| node.run(line)).find(|reply| !reply.is_error())
        })
    });
    front.expect_carried(reached_the_dead + reached(living));
}
