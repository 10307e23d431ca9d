//! Frames that real servers send only in unusual set-ups. `tests/it` has the usual ones.

use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::resp::{OwnedRequest, ReplyScanner};

const UPSTREAM: &str = "10.0.0.1";
const ENDS: Ends = Ends { node: 0, client: Some(IpAddr::V4(Ipv4Addr::LOCALHOST)) };

struct Rig {
    topology: Topology,
    opened: Arc<Mutex<Vec<(String, u16)>>>,
}

impl Rig {
    fn new(settings: &str) -> Self {
        Self::with(settings, |_| {}, |_| false)
    }

    fn with(settings: &str, change: fn(&mut Sides), is_taken: fn(u16) -> bool) -> Self {
        let mut sides = Sides {
            listen: "127.0.0.1:6380".parse().ok(),
            upstream: Endpoint::new(UPSTREAM, 7000),
            ..Sides::default()
        };
        change(&mut sides);
        let opened = Arc::new(Mutex::new(Vec::new()));
        let record = opened.clone();
        let open: Open = Box::new(move |_, endpoint, port| {
            if is_taken(port) {
                return Err(io::ErrorKind::AddrInUse.into());
            }
            record.lock().push((endpoint.to_string(), port));
            Ok(())
        });
        Self { topology: Topology::new(toml::from_str(settings).unwrap(), sides, open), opened }
    }

    fn redirect(&self, line: &str, trusted: bool) -> Option<String> {
        let frame =
            self.topology.translate_redirect(ENDS, format!("{line}\r\n").as_bytes(), trusted)?;
        Some(String::from_utf8(frame).unwrap().strip_suffix("\r\n").unwrap().to_owned())
    }

    #[track_caller]
    fn expect(&self, kind: Listing, sent: &str, expected: &str) {
        let translated =
            self.topology.translate_listing(ENDS, kind, wire(sent).as_bytes()).unwrap();
        assert_eq!(String::from_utf8(translated).unwrap(), wire(expected));
    }

    fn opened(&self) -> Vec<String> {
        self.opened.lock().iter().map(|(name, _)| name.clone()).collect()
    }
}

/// One port, so that its number is known.
const ONE_PORT: &str = "ports = '9000-9000'";

/// RESP from parts between `|`. A part is a header or a number as it stands, or else a bulk string.
fn wire(parts: &str) -> String {
    String::from_iter(parts.split('|').map(|part| match part.bytes().next() {
        Some(b'*' | b'%' | b'>' | b':' | b'_' | b'$') => format!("{part}\r\n"),
        Some(b'=') => format!("={}\r\ntxt:{}\r\n", part.len() + 3, &part[1..]),
        _ => format!("${}\r\n{part}\r\n", part.len()),
    }))
}

#[test]
fn requests_name_their_listing() {
    let listing = |line: &str| {
        let owned = OwnedRequest::new(&Vec::from_iter(line.split(' ')));
        Listing::of(Command::of(&owned.view()), &owned.view())
    };
    assert_eq!(listing("cluster SLAVES id"), Some(Listing::ClusterReplicas));
    assert_eq!(listing("SENTINEL Get-Primary-Addr-By-Name m"), Some(Listing::SentinelAddress));
    for line in ["CLUSTER INFO", "SENTINEL", "SENTINEL MYID", "INFO", "ROLE"] {
        assert_eq!(listing(line), None, "{line}");
    }
}

#[test]
fn every_form_of_redirect_is_mapped() {
    for (sent, node, expected) in [
        ("-MOVED 1 localhost:7001", "localhost:7001", "-MOVED 1 127.0.0.1:9000"),
        ("-MOVED 1 :7001", "10.0.0.1:7001", "-MOVED 1 127.0.0.1:9000"),
        ("-ASK 1 ::1:7001", "[::1]:7001", "-ASK 1 127.0.0.1:9000"),
        ("-ASK 1 [0::1]:7001", "[::1]:7001", "-ASK 1 127.0.0.1:9000"),
        ("-REDIRECT Cache:6379", "cache:6379", "-REDIRECT 127.0.0.1:9000"),
    ] {
        let rig = Rig::new(ONE_PORT);
        assert_eq!(rig.redirect(sent, true).unwrap(), expected);
        assert_eq!(rig.opened(), [node]);
    }
}

#[test]
fn what_is_no_address_stays() {
    let rig = Rig::new("");
    for line in ["-MOVED 1 ?:7001", "-MOVED 1 a:0", "-MOVED 1 a:70000", "-MOVED x a:1", "-ASK a:1"]
    {
        assert_eq!(rig.redirect(line, true), None, "{line}");
    }
    assert!(rig.opened().is_empty());
}

#[test]
fn an_untrusted_redirect_maps_only_announced_nodes() {
    let rig = Rig::new(ONE_PORT);
    assert_eq!(rig.redirect("-MOVED 1 b:1", false), None);
    assert_eq!(rig.redirect("-MOVED 1 10.0.0.1:7000", false), None);
    assert!(rig.opened().is_empty() && rig.topology.cluster_node_name(0).is_none());
    rig.redirect("-MOVED 1 b:1", true);
    assert_eq!(rig.redirect("-MOVED 1 b:1", false).unwrap(), "-MOVED 1 127.0.0.1:9000");
}

#[test]
fn the_upstream_keeps_the_main_port_and_a_host_can_be_advertised() {
    let rig = Rig::new("advertise = ' Proxy.Internal'");
    let moved = rig.redirect("-MOVED 1 10.0.0.1:7000", true);
    assert_eq!(moved.unwrap(), "-MOVED 1 proxy.internal:6380");
    assert!(rig.opened().is_empty());
}

#[test]
fn a_wildcard_listener_gives_each_client_the_address_that_faces_it() {
    let rig = Rig::with(ONE_PORT, |sides| sides.listen = "[::]:6380".parse().ok(), |_| false);
    for (client, host) in [("::1", "::1"), ("::ffff:127.0.0.1", "127.0.0.1")] {
        let ends = Ends { node: 0, client: client.parse().ok() };
        let moved = rig.topology.translate_redirect(ends, b"-MOVED 1 b:1\r\n", true);
        assert_eq!(moved.unwrap(), format!("-MOVED 1 {host}:9000\r\n").as_bytes());
    }
}

#[test]
fn nothing_is_translated_when_off_or_on_a_unix_socket() {
    for rig in
        [Rig::new("translate = false"), Rig::with("", |sides| sides.listen = None, |_| false)]
    {
        assert_eq!(rig.redirect("-MOVED 1 b:1", true), None);
        assert!(rig.opened().is_empty());
    }
}

#[test]
fn ports_do_not_depend_on_the_order_of_discovery() {
    let ports = |hosts: [u8; 4]| {
        let rig = Rig::new("");
        for host in hosts {
            rig.redirect(&format!("-MOVED 1 10.0.0.{host}:6379"), true);
        }
        let mut opened = rig.opened.lock().clone();
        opened.sort();
        opened
    };
    assert_eq!(ports([2, 3, 4, 5]), ports([5, 3, 2, 4]));
    // Nor on the version of keyweir.
    assert_eq!(ports([2, 3, 4, 5])[0], ("10.0.0.2:6379".to_owned(), 23851));
}

#[test]
fn taken_ports_are_passed_over_and_the_range_is_a_bound() {
    let rig = Rig::with("ports = '65533 - 65535'", |_| {}, |port| port == 65534);
    let mapped = ["a", "b", "c"].map(|host| rig.redirect(&format!("-ASK 1 {host}:1"), true));
    assert_eq!(mapped.map(|line| line.is_some()), [true, true, false]);
    let mut ports = Vec::from_iter(rig.opened.lock().iter().map(|(_, port)| *port));
    ports.sort();
    assert_eq!(ports, [65533, 65535]);
}

#[test]
fn the_number_of_nodes_is_bounded() {
    let rig = Rig::new("");
    for port in 1..MAX_NODES + 5 {
        rig.redirect(&format!("-MOVED 1 a:{port}"), true);
    }
    assert_eq!(rig.opened().len(), MAX_NODES - 1);
}

#[test]
fn bad_settings_are_refused() {
    for text in ["ports = '2-1'", "ports = '0-9'", "ports = '9000'", "advertise = 'a:1'", "a = 1"] {
        assert!(toml::from_str::<Settings>(text).is_err(), "{text}");
    }
}

#[test]
fn all_names_of_a_node_lead_to_one_port() {
    let rig = Rig::new(ONE_PORT);
    rig.expect(
        Listing::ClusterNodes,
        "=i 10.0.0.2:7@17,b,x=y master - 0\nj :0@0 master,noaddr\nk 10.0.0.9:7@17 handshake -\n",
        "=i 127.0.0.1:9000@17,127.0.0.1,x=y master - 0\nj :0@0 master,noaddr\nk 10.0.0.9:7@17 handshake -\n",
    );
    assert_eq!(rig.redirect("-MOVED 1 b:7", true).unwrap(), "-MOVED 1 127.0.0.1:9000");
    rig.expect(
        Listing::ClusterSlots,
        "*1|*3|:0|:9|*4|b|:7|i|%2|zone|z|ip|10.0.0.2",
        "*1|*3|:0|:9|*4|127.0.0.1|:9000|i|%2|zone|z|ip|127.0.0.1",
    );
    assert_eq!(rig.opened(), ["10.0.0.2:7"]);
}

#[test]
fn an_ip_address_follows_its_latest_owner() {
    let rig = Rig::new("");
    for host in ["a", "b"] {
        let slots = wire(&format!("*1|*3|:0|:9|*4|{host}|:7|i|%1|ip|10.0.0.2"));
        rig.topology.translate_listing(ENDS, Listing::ClusterSlots, slots.as_bytes());
        let by_name = rig.redirect(&format!("-MOVED 1 {host}:7"), false).unwrap();
        assert_eq!(rig.redirect("-MOVED 1 10.0.0.2:7", false).unwrap(), by_name);
    }
    assert_eq!(rig.opened(), ["a:7", "b:7"]);
}

#[test]
fn a_null_or_empty_host_is_the_senders() {
    for host in ["_", "$-1", ""] {
        let rig = Rig::new(ONE_PORT);
        let sent = format!("*1|*3|:0|:9|*3|{host}|:7001|i");
        rig.expect(Listing::ClusterSlots, &sent, "*1|*3|:0|:9|*3|127.0.0.1|:9000|i");
        assert_eq!(rig.opened(), ["10.0.0.1:7001"]);
    }
}

#[test]
fn shards_give_the_kind_of_port_that_clients_get() {
    for (sent, expected) in [
        ("%2|tls-port|:8|endpoint|b", "%2|port|:9000|endpoint|127.0.0.1"),
        ("%3|port|:7|tls-port|:8|endpoint|b", "%3|port|:9000|tls-port|:9000|endpoint|127.0.0.1"),
    ] {
        let rig = Rig::with(ONE_PORT, |sides| sides.upstream_tls = true, |_| false);
        let shards = |node| format!("*1|%2|slots|*0|nodes|*1|{node}");
        rig.expect(Listing::ClusterShards, &shards(sent), &shards(expected));
        assert_eq!(rig.opened(), ["b:8"]);
    }
}

#[test]
fn events_are_translated_only_from_a_sentinel() {
    let rig = Rig::new(ONE_PORT);
    let translate = |channel: &str, text: &str| {
        let message = |text| wire(&format!(">4|pmessage|p|{channel}|{text}"));
        let frame = rig.topology.translate_message(ENDS, message(text).as_bytes())?;
        Some(Frame::whole(&frame)?.items().nth(3)?.text()?.to_owned())
    };
    assert_eq!(translate("+switch-master", "m a 1 b 2"), None);
    rig.topology.translate_listing(ENDS, Listing::Hello, wire("%1|mode|sentinel").as_bytes());
    for (channel, sent, expected) in [
        ("+switch-master", "m 10.0.0.1 7000 b 2", "m 127.0.0.1 6380 127.0.0.1 9000"),
        ("+odown", "master m b 2 #quorum 2/2", "master m 127.0.0.1 9000 #quorum 2/2"),
        (
            "+slave",
            "slave b:2 b 2 @ m 10.0.0.1 7000",
            "slave 127.0.0.1:9000 127.0.0.1 9000 @ m 127.0.0.1 6380",
        ),
    ] {
        assert_eq!(translate(channel, sent).unwrap(), expected);
    }
    assert_eq!(translate("+new-epoch", "1"), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_reply_stays_one_reply(reply in any_reply()) {
        use Listing::*;
        let rig = Rig::new("");
        let reply = wire(&reply);
        let kinds = [
            ClusterSlots, ClusterShards, ClusterNodes, ClusterReplicas,
            SentinelAddress, SentinelInstance, SentinelInstances,
        ];
        let listings = kinds.map(|kind| rig.topology.translate_listing(ENDS, kind, reply.as_bytes()));
        let message = rig.topology.translate_message(ENDS, reply.as_bytes());
        for frame in listings.into_iter().chain([message]).flatten() {
            let (length, shape) = ReplyScanner::default().scan(&frame, false).unwrap();
            prop_assert!(shape.is_some() && length == frame.len());
        }
    }
}

fn any_reply() -> impl Strategy<Value = String> {
    let leaves = "ip|port|name|nodes|endpoint|master-host|message|a|a:1|7|:7|:-1|_||i a:1@2,b m|master m a 1";
    let leaf = prop::sample::select(Vec::from_iter(leaves.split('|').map(str::to_owned)));
    leaf.prop_recursive(4, 80, 6, |item| {
        let items = prop::collection::vec(item, 1..7);
        items.prop_map(|items| format!("*{}|{}", items.len(), items.join("|")))
    })
}
