//! The actions that hold a request on purpose: `delay` and `lease`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::{MODES, clients, with_rules};
use crate::support::*;

const HELD: &str = "keyweir_rule_held_requests_total";

#[test]
fn a_delayed_pipeline_keeps_its_order_and_its_waiting_is_not_latency() {
    let rule = "commands = 'RPUSH'; rate_over = '1/10ms'; action = 'delay'; max_wait = '1m'";
    for flags in &MODES[..2] {
        let redis = Redis::start();
        let proxy = with_rules(&redis.address(), &[rule]).args(flags).start();
        let pairs = (1..=40).flat_map(|item| [format!("RPUSH list {item}"), "LLEN list".into()]);
        let started = Instant::now();
        let replies = proxy.client().pipeline(pairs);
        assert_eq!(replies, Vec::from_iter((1..=40).flat_map(|length| [length; 2])));
        assert!(started.elapsed() >= Duration::from_millis(390));
        // If waiting counted, the mean would be half of the time that the pipeline took.
        let labels = [("command", "rpush")];
        proxy.expect_metric("keyweir_command_duration_seconds_count", &labels, 40.0);
        let mean = proxy.metrics().sum("keyweir_command_duration_seconds_sum", &labels) / 40.0;
        assert!(mean < started.elapsed().as_secs_f64() / 4.0, "a mean of {mean} s");
    }
}

#[test]
fn a_delayed_write_runs_as_soon_as_its_client_leaves() {
    let rule = "commands = 'SET'; rate_over = '1/50s'; action = 'delay'; max_wait = '1m'";
    for flags in &MODES[..2] {
        let redis = Redis::start();
        let proxy = with_rules(&redis.address(), &[rule]).args(flags).start();
        let (mut client, started) = (proxy.client(), Instant::now());
        assert_eq!(client.run("SET k first"), "OK");
        client.send("SET k second");
        proxy.expect_metric(HELD, &[], 1.0);
        assert!(proxy.client().run("SET k beyond-max-wait").is_error());
        assert_eq!(redis.run("GET k"), "first");
        drop(client);
        eventually("the held write", || redis.run("GET k") == "second");
        assert!(started.elapsed() < Duration::from_secs(50), "it waited for its turn");
    }
}

#[test]
fn thirty_clients_that_miss_together_rebuild_the_value_once() {
    for flags in MODES {
        let redis = Redis::start();
        let rule = "keys = 'page'; action = 'lease'; max_wait = '1m'";
        let proxy = with_rules(&redis.address(), &[rule]).args(flags).start();
        let rebuilds = AtomicU32::new(0);
        let fetch = |mut client: Client| match client.run("GET page") {
            Value::Null => {
                rebuilds.fetch_add(1, SeqCst);
                proxy.expect_metric(HELD, &[], 29.0);
                assert_eq!(client.run("GET page"), Value::Null, "it must not wait for itself");
                assert_eq!(client.run("SET page built"), "OK");
            }
            value => assert_eq!(value, "built"),
        };
        thread::scope(|scope| {
            for client in clients(&proxy, 30) {
                scope.spawn(|| fetch(client));
            }
        });
        assert_eq!(rebuilds.into_inner(), 1, "with {flags:?}");
    }
}

#[test]
fn a_held_get_is_released_when_its_client_sends_more() {
    for flags in &MODES[..2] {
        let redis = Redis::start();
        let rule = "keys = 'page'; action = 'lease'; max_wait = '1m'";
        let proxy = with_rules(&redis.address(), &[rule]).args(flags).start();
        let mut clients = clients(&proxy, 2);
        assert_eq!(clients[0].run("GET page"), Value::Null);
        clients[1].send("GET page");
        proxy.expect_metric(HELD, &[], 1.0);
        assert_eq!(clients[1].run("ECHO next"), Value::Null);
        assert_eq!(clients[1].read(), "next");
    }
}

#[test]
fn a_key_that_nobody_fills_holds_its_readers_only_once() {
    let redis = Redis::start();
    let rule = "keys = 'page*'; action = 'lease'; max_wait = '200ms'";
    let proxy = with_rules(&redis.address(), &[rule]).start();
    for mut client in clients(&proxy, 10) {
        assert_eq!(client.run("GET page"), Value::Null);
    }
    assert!(proxy.metrics().sum(HELD, &[]) <= 1.0);
}

#[test]
fn a_reload_that_removes_the_rules_loses_no_waiting_request() {
    let redis = Redis::start();
    let proxy = with_rules(
        &redis.address(),
        &[
            "commands = 'INCR'; rate_over = '1/50s'; action = 'delay'; max_wait = '1m'",
            "keys = 'page'; action = 'lease'; max_wait = '1m'",
            "keys = 'hot'; action = 'cache'",
        ],
    )
    .start();
    let (mut readers, mut held) = (clients(&proxy, 10), clients(&proxy, 3));
    held[0].run("GET page");
    held[0].pipeline(["INCR n", "SET hot 1"]);
    held[1].send("INCR n");
    held[2].send("GET page");
    proxy.expect_metric(HELD, &[], 2.0);
    redis.process.signal(Signal::STOP);
    readers.iter_mut().for_each(|reader| reader.send("GET hot"));
    proxy.save_policy("");
    proxy.process.signal(Signal::HUP);
    proxy.process.wait_for_log("policy reloaded");
    redis.process.signal(Signal::CONT);
    readers.iter_mut().for_each(|reader| assert_eq!(reader.read(), "1"));
    // A held request keeps its deadline, but goes at once when its client closes its side.
    held.iter().for_each(Client::finish_writing);
    assert_eq!((held[1].read(), held[2].read()), (Value::Integer(2), Value::Null));
}
