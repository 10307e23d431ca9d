//! Several proxies seen as one.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use keyweir::fleet::Fleet;
use keyweir::overview::Overview;

use crate::support::{Finished, Keyweir, Port, Redis, keyweir_command};

const SESSION: &str = "session:4ae921f9-158e-3437-89a8-d10bd114d166";

fn overview(addresses: &[String]) -> anyhow::Result<Overview> {
    let fleet = Fleet::new(addresses.iter().map(|address| address.parse().unwrap()).collect());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(fleet.overview(Duration::from_secs(600), 20))
}

/// Sends the first requests that the proxy gets, and waits until they are counted.
fn send(proxy: &Keyweir, requests: &[String]) {
    proxy.client().pipeline(requests);
    proxy.expect_metric("keyweir_commands_total", &[], requests.len() as f64);
}

fn gets(key: &str, count: usize) -> Vec<String> {
    vec![format!("GET {key}"); count]
}

fn admins(proxies: &[Keyweir]) -> Vec<String> {
    proxies.iter().map(|proxy| proxy.admin.address()).collect()
}

#[test]
fn a_key_that_leads_nowhere_leads_the_fleet() {
    let redis = Redis::start();
    let proxies = [(); 3].map(|()| Keyweir::start(&redis));
    for (index, proxy) in proxies.iter().enumerate() {
        let own = (0..50).flat_map(|key| gets(&format!("own:{index}:{key}"), 20));
        send(proxy, &Vec::from_iter(own.chain(gets(SESSION, 10))));
    }
    let fleet = overview(&admins(&proxies)).unwrap();
    let first = &fleet.hot_keys[0];
    assert_eq!((&*first.key, first.requests, first.error_bound), (SESSION, 30, 0));
    assert_eq!(fleet.traffic.unwrap().requests, 3 * 1_010);
    assert_eq!((fleet.proxies.len(), fleet.unanswered, fleet.notes), (3, vec![], vec![]));
}

#[test]
fn what_one_proxy_did_not_list_is_within_the_bound() {
    let redis = Redis::start();
    let proxies = [(); 2].map(|()| Keyweir::start(&redis));
    send(&proxies[0], &gets("shared", 100));
    let crowd = (0..2_500).flat_map(|key| gets(&format!("item:{key}"), 4));
    send(&proxies[1], &Vec::from_iter(gets("shared", 3).into_iter().chain(crowd)));
    let first = overview(&admins(&proxies)).unwrap().hot_keys.remove(0);
    assert_eq!((&*first.key, first.requests), ("shared", 100));
    assert!((3..50).contains(&first.error_bound), "{first:?}");
}

#[test]
fn a_proxy_that_is_reached_twice_counts_once() {
    let redis = Redis::start();
    let directory = tempfile::tempdir().unwrap();
    let socket = format!("unix://{}/admin.sock", directory.path().display());
    let proxy = Keyweir::before(&redis.address()).args(&["--admin", &socket]).start();
    send(&proxy, &gets("k", 15));
    let by_name = format!("localhost:{}", proxy.admin.number);
    let fleet = overview(&[proxy.admin.address(), by_name, socket]).unwrap();
    assert_eq!((fleet.hot_keys[0].requests, fleet.proxies.len()), (15, 1));
    assert_eq!(fleet.unanswered, []);
}

#[test]
fn plain_and_masked_names_merge() {
    let redis = Redis::start();
    let directory = tempfile::tempdir().unwrap();
    // A Unix socket is no loopback listener, so it shows what the network would see.
    let socket = format!("unix://{}/admin.sock", directory.path().display());
    let masking = Keyweir::before(&redis.address()).args(&["--admin", &socket]).start();
    let plain = Keyweir::before(&redis.address()).config("key_names = 'plain'").start();
    send(&masking, &gets(SESSION, 15));
    send(&plain, &gets(SESSION, 17));
    let fleet = overview(&[plain.admin.address(), socket]).unwrap();
    let [key] = &fleet.hot_keys[..] else { panic!("{:?}", fleet.hot_keys) };
    assert!(key.key.starts_with("session:#") && key.requests == 32, "{key:?}");
    assert!(fleet.masked && fleet.notes.is_empty());
}

#[test]
fn differences_between_proxies_are_pointed_out() {
    let redis = Redis::start();
    let rule = "[[rule]]\nname = 'no-keys'\ncommands = ['KEYS']\naction = 'block'\n";
    let proxies = [("", "a"), ("", "a"), ("dry_run = true", "b")].map(|(dry_run, secret)| {
        let config = format!("key_names = 'masked'\nmask_secret = '{}'", secret.repeat(32));
        let directory = tempfile::tempdir().unwrap();
        let socket = format!("unix://{}/admin.sock", directory.path().display());
        let proxy = Keyweir::before(&redis.address()).policy(&format!("{rule}{dry_run}"));
        let proxy = proxy.config(&config).args(&["--admin", &socket]).start();
        send(&proxy, &["KEYS *".to_owned()]);
        (socket, proxy, directory)
    });
    let mut fleet = overview(&proxies.each_ref().map(|(socket, ..)| socket.clone())).unwrap();
    fleet.rules.sort_by_key(|rule| rule.dry_run);
    let rules = fleet.rules.iter().map(|rule| (rule.dry_run, rule.matches, rule.examples.len()));
    assert_eq!(Vec::from_iter(rules), [(false, 2, 2), (true, 1, 1)]);
    let notes = fleet.notes.join(" ");
    assert!(notes.contains("mask_secret") && notes.contains("same policy"), "{notes}");
    let mut report = keyweir_command();
    report.arg("report").args(proxies.iter().flat_map(|(socket, ..)| ["--admin", socket]));
    let text = Finished::of(&mut report).success().to_owned();
    let remarks = text.lines().filter(|line| line.contains("proxies") && line.contains("polic"));
    assert_eq!(remarks.count(), 1, "{text}");
}

/// The address of a server that gives one such reply.
fn impostor(status: &'static str, body: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        write!(stream, "HTTP/1.0 {status}\r\n\r\n{body}").unwrap();
    });
    address
}

#[test]
fn each_proxy_that_does_not_answer_is_named_with_the_cause() {
    let (redis, nobody) = (Redis::start(), Port::reserve());
    let proxy = Keyweir::start(&redis);
    let hung = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = [
        (nobody.address(), "refused"),
        (hung.local_addr().unwrap().to_string(), "no answer within"),
        (proxy.address(), "is this the admin port?"),
        (impostor("404 Not Found", ""), "HTTP 404"),
        (impostor("200 OK", "<html>"), "not keyweir's admin port"),
        (impostor("200 OK", r#"{"version": 999}"#), "version 999"),
        (impostor("200 OK", r#"{"version": 2, "masked": "\u001b[2J"}"#), "malformed"),
    ];
    let addresses = silent.iter().map(|(address, _)| address.clone());
    let fleet = overview(&Vec::from_iter(addresses.chain([proxy.admin.address()]))).unwrap();
    assert_eq!((fleet.proxies.len(), fleet.unanswered.len()), (1, silent.len()));
    for (address, cause) in &silent {
        let entry = fleet.unanswered.iter().find(|entry| entry.address == *address).unwrap();
        assert!(entry.error.contains(cause), "{entry:?}");
    }
    let error = overview(&[nobody.address()]).unwrap_err().to_string();
    assert!(error.contains(&nobody.address()) && error.contains("refused"), "{error}");
}
