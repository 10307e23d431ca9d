//! A real Sentinel group behind one proxy.

use super::Front;
use super::writers::{COMMAND, Writers};
use crate::support::{SentinelGroup, Value, wait_for};

const NAME: &str = SentinelGroup::NAME;

fn address(instance: &Value, host: &str, port: &str) -> String {
    format!("{}:{}", instance.field(host).unwrap().text(), instance.field(port).unwrap().text())
}

#[test]
fn every_announced_address_leads_through_the_proxy() {
    let group = SentinelGroup::start();
    let [primary, replica] = &group.servers;
    for protocol in [2, 3] {
        let front = Front::before(&group.sentinels[0], &[]);
        let mut client = front.proxy.client();
        client.run(&format!("HELLO {protocol}"));
        let mut ask = |question: &str| client.run(&format!("SENTINEL {question}"));

        let local = ask(&format!("GET-MASTER-ADDR-BY-NAME {NAME}")).texts().join(":");
        front.expect_route(&local, primary);
        assert_eq!(ask("GET-MASTER-ADDR-BY-NAME unknown"), Value::Null);
        assert_eq!(address(&ask(&format!("MASTER {NAME}")), "ip", "port"), local);
        assert_eq!(address(&ask("MASTERS").items()[0], "ip", "port"), local);

        let replicas = wait_for("Sentinel to hear from the replica", || {
            let replicas = ask(&format!("REPLICAS {NAME}"));
            (*replicas.items()[0].field("master-host")? != "?").then_some(replicas)
        });
        let listed = &replicas.items()[0];
        front.expect_route(&address(listed, "ip", "port"), replica);
        assert_eq!(listed.field("name").unwrap().text(), address(listed, "ip", "port"));
        assert_eq!(address(listed, "master-host", "master-port"), local);

        for other in ask(&format!("SENTINELS {NAME}")).items() {
            let mut other = front.follow(&address(other, "ip", "port"));
            let answer = other.run(&format!("SENTINEL GET-MASTER-ADDR-BY-NAME {NAME}"));
            assert_eq!(answer.texts().join(":"), local);
        }
        assert_eq!(front.open_ports(), 4);
    }
}

#[test]
fn real_clients_lose_nothing_in_a_failover() {
    fail_over(&[], 2);
}

#[test]
fn real_clients_lose_nothing_on_shared_connections_either() {
    fail_over(&["--multiplex"], 3);
}

fn fail_over(flags: &[&str], protocol: u8) {
    let mut group = SentinelGroup::start();
    let front = Front::before(&group.sentinels[0], flags);
    let mut writers = Writers::on_sentinel(&front);
    let mut subscriber = front.proxy.client();
    subscriber.pipeline([&format!("HELLO {protocol}"), "SUBSCRIBE +switch-master"]);
    let old = front.proxy.client().run(&format!("SENTINEL GET-MASTER-ADDR-BY-NAME {NAME}"));

    // Redis would lose what it has not replicated.
    group.servers[0].wait_until_replicated_to(&group.servers[1]);
    let reached_the_dead = group.servers[0].arrivals(COMMAND);
    front.expect_carried(reached_the_dead);
    group.servers[0].process.kill();
    writers.during(|| group.wait_for_failover());

    let survivor = &group.servers[1];
    let message = subscriber.read();
    let words = Vec::from_iter(message.texts()[2].split(' '));
    assert_eq!((words[0], &words[1..3]), (NAME, &old.texts()[..]));
    front.expect_route(&words[3..].join(":"), survivor);

    writers.expect_all_writes(|line| survivor.run(line));
    front.expect_carried(reached_the_dead + survivor.arrivals(COMMAND));
}
