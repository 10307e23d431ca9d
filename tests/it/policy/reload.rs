//! Changing the policy under a running proxy.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{is_blocked, marks, policy, start};
use crate::support::{Keyweir, Redis, Signal, eventually, keyweir};

const NO_KEYS: &str = "action = 'block'; commands = 'KEYS'";
const NO_GET: &str = "action = 'block'; commands = 'GET'";
const SUCCESSFUL: &str = "keyweir_policy_last_reload_successful";

#[test]
fn a_saved_change_applies_to_open_connections_and_keeps_their_rates() {
    let rate = "action = 'block'; commands = 'INCR'; rate_over = '1/h'";
    let (_redis, proxy) = start(&[rate, NO_KEYS]);
    let mut client = proxy.client();
    assert_eq!(marks(&client.pipeline(["INCR n", "KEYS *", "GET k"])), ".x.");
    fs::write(proxy.path("policy.toml"), policy(&[rate, NO_GET])).unwrap();
    eventually("the new policy", || is_blocked(&client.run("GET k")));
    assert_eq!(marks(&client.pipeline(["INCR n", "KEYS *"])), "x.");
    let checked = keyweir(&["check", proxy.path("policy.toml").to_str().unwrap()]);
    let hash = checked.success().split_whitespace().last().unwrap();
    proxy.expect_metric("keyweir_policy_info", &[("hash", hash)], 1.0);
}

#[test]
fn a_config_map_swaps_a_symlink() {
    let (redis, volume) = (Redis::start(), tempfile::tempdir().unwrap());
    let publish = |version: &str, rule| {
        let at = |name: &str| volume.path().join(name);
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("policy.toml"), policy(&[rule])).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish("..1", NO_KEYS);
    let path = volume.path().join("policy.toml");
    symlink("..data/policy.toml", &path).unwrap();
    let proxy =
        Keyweir::before(&redis.address()).args(&["--policy", path.to_str().unwrap()]).start();
    let mut client = proxy.client();
    assert_eq!(marks(&client.pipeline(["KEYS *", "GET k"])), "x.");
    publish("..2", NO_GET);
    eventually("the new policy", || marks(&client.pipeline(["KEYS *", "GET k"])) == ".x");
}

#[test]
fn a_half_written_file_or_a_failing_test_keeps_the_last_good_policy() {
    let (redis, proxy) = start(&[NO_KEYS]);
    let next = policy(&[NO_GET]);
    let failing = format!("{next}[[test]]\ncommand = 'KEYS *'\nexpect = 'block'");
    for (text, cause) in
        [(&next[..next.len() - 3], "policy.toml:4: "), (&failing, "policy.toml:6: test failed")]
    {
        proxy.save_policy(text);
        assert!(proxy.process.wait_for_log(cause).contains("the last good one stays"));
        proxy.expect_metric(SUCCESSFUL, &[], 0.0);
        assert_eq!(marks(&proxy.client().pipeline(["KEYS *", "GET k"])), "x.");
    }
    assert_eq!(redis.calls("keys"), 0);
    proxy.save_policy(&next);
    proxy.expect_metric(SUCCESSFUL, &[], 1.0);
}

#[test]
fn a_rule_expires_without_a_reload_and_says_so() {
    let expires = jiff::Timestamp::now() + std::time::Duration::from_secs(1);
    let rule = format!("{NO_KEYS}; expires = {expires}");
    let (_redis, proxy) = start(&[&rule, &format!("{NO_GET}; expires = 2999-01-01T00:00:00Z")]);
    // On a slow machine the rule has expired by start-up, which logs that too.
    assert!(proxy.process.wait_for_log("expired").contains("r0"));
    assert_eq!(marks(&proxy.client().pipeline(["KEYS *", "GET k"])), ".x");
    let checked = keyweir(&["check", proxy.path("policy.toml").to_str().unwrap()]);
    assert!(checked.success().contains("2 rules, 1 expired"));
}

#[test]
fn sighup_reloads_even_a_file_that_has_not_changed() {
    let (_redis, proxy) = start(&[NO_KEYS]);
    proxy.process.signal(Signal::HUP);
    proxy.process.wait_for_log("policy reloaded");
}

/// Each policy blocks `no` by a rule with its own number, and lets `n` through. The two rules that
/// do so swap places, so the first of one policy with the second of another would get one wrong.
#[test]
fn two_hundred_reloads_under_load_lose_nothing_and_mix_nothing() {
    let version = |number: usize| {
        let (only, other) =
            [("allow'; keys = 'n", "block"), ("block'; keys = 'no", "allow")][number % 2];
        let rules = [only, other]
            .map(|rule| format!("commands = 'INCR'; message = 'v{number}.'; action = '{rule}'"));
        policy(&[&rules[0], &rules[1]])
    };
    let redis = Redis::start();
    let proxy =
        Keyweir::before(&redis.address()).policy(&version(0)).args(&["--threads", "2"]).start();
    let (is_done, clients) = (AtomicBool::new(false), [(); 2].map(|()| proxy.client()));
    let passed: usize = std::thread::scope(|scope| {
        let is_done = &is_done;
        let loads = clients.map(|mut client| {
            scope.spawn(move || {
                let rounds = (0..100_000).take_while(|_| !is_done.load(Relaxed));
                let round = |_| marks(&client.pipeline(["INCR n", "INCR no"].repeat(10)));
                rounds.map(round).inspect(|marks| assert_eq!(*marks, ".x".repeat(10))).count() * 10
            })
        });
        let mut client = proxy.client();
        for number in 1..=200 {
            proxy.save_policy(&version(number));
            proxy.process.signal(Signal::HUP);
            eventually("a reload", || {
                client.run("INCR no").error().contains(&format!("v{number}."))
            });
        }
        is_done.store(true, Relaxed);
        loads.into_iter().map(|load| load.join().unwrap()).sum()
    });
    assert!(passed > 0);
    assert_eq!(
        (redis.run("GET n").text(), redis.calls("incr")),
        (&*passed.to_string(), passed as u64)
    );
}
