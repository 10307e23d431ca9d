//! Real clients and frameworks do real work, and get through keyweir what they get without it.
//!
//! Each app takes a port, checks its own results, and prints them. The job queues must also raise no
//! false alarm.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../it/support/mod.rs"]
pub mod support;

#[path = "../it/scenarios/alarms.rs"]
mod alarms;
mod redis_rs;

use std::fs;
use std::process::Command;

use alarms::assert_no_alarm;
use support::{Keyweir, Port, Process, Redis, eventually, project_file, python};

/// Enough that a `scan` rule answers KEYS from several pages.
const OTHER_KEYS: usize = 20_000;

/// The recommended rules, and those that it leaves out on a small database: every KEYS is scanned,
/// and memory is freed in the background.
fn policy() -> String {
    let recommended = fs::read_to_string(project_file("config/policies/recommended.toml")).unwrap();
    let rules = recommended.split("[[test]]").next().unwrap();
    let scan = "[[rule]]\nname = 'all-keys-by-scan'\ncommands = 'KEYS'\naction = 'scan'";
    format!("{scan}\n{rules}\n[[rule]]\nname = 'free-in-background'\naction = 'unlink'")
}

/// Every read that can be cached is, and every key that is written without a TTL gets one.
const REMEDIES: &str = "rule = [
    { name = 'expire', keys = '*', action = 'ttl', default_ttl = '1h', jitter = '10%' },
    { name = 'cache', action = 'cache', max_age = '1m' },
]";

fn same_everywhere(app: impl Fn(u16) -> String) {
    same_everywhere_and(app, |_| ());
}

/// `check` gets the proxy that had no policy, after the app has run through it.
fn same_everywhere_and(app: impl Fn(u16) -> String, check: fn(&Keyweir)) {
    let start_redis = || {
        let redis = Redis::start();
        redis.fill_keys("other", OTHER_KEYS);
        redis
    };
    let direct = app(start_redis().port.number);
    let rewrites = policy();
    for (policy, flags) in [
        ("", &[][..]),
        ("", &["--multiplex"]),
        (&rewrites, &[]),
        (&rewrites, &["--multiplex"]),
        (REMEDIES, &["--threads", "2"]),
    ] {
        let redis = start_redis();
        let proxy = Keyweir::before(&redis.address()).policy(policy).args(flags).start();
        assert_eq!(app(proxy.port.number), direct, "with {flags:?} and {policy}");
        eventually("the app's requests to be counted", || {
            proxy.metrics().sum("keyweir_commands_total", &[]) > 0.0
        });
        if policy.is_empty() && flags.is_empty() {
            check(&proxy);
        }
    }
}

/// The last line that the app printed.
fn result_of(mut app: Process) -> String {
    assert!(app.wait().success());
    app.log().lines().last().unwrap().to_owned()
}

fn python_app(script: &str) -> impl Fn(u16) -> String {
    move |port| result_of(Process::spawn(python(script).arg(port.to_string())))
}

fn node_app(script: &str) -> impl Fn(u16) -> String {
    move |port| {
        result_of(Process::spawn(
            Command::new("node").arg(project_file(script)).arg(port.to_string()),
        ))
    }
}

#[test]
fn redis_py() {
    same_everywhere(python_app("tests/apps/redis_py_app.py"));
}

#[test]
fn redis_rs() {
    same_everywhere(redis_rs::app);
}

#[test]
fn ioredis() {
    same_everywhere(node_app("tests/apps/ioredis_app.js"));
}

#[test]
fn celery() {
    same_everywhere_and(python_app("tests/apps/celery_app.py"), assert_no_alarm);
}

#[test]
fn rq() {
    same_everywhere_and(python_app("tests/apps/rq_app.py"), assert_no_alarm);
}

#[test]
fn bullmq() {
    same_everywhere_and(node_app("tests/apps/bullmq_app.js"), assert_no_alarm);
}

#[test]
fn django_redis() {
    same_everywhere(python_app("tests/apps/django_app.py"));
}

/// Celery waits out a connection that fails, but gives up on an error reply.
#[test]
fn celery_waits_for_a_redis_that_is_down() {
    let port = Port::reserve();
    let proxy = Keyweir::before(&port.address()).start();
    let app = Process::spawn(python("tests/apps/celery_app.py").arg(proxy.port.number.to_string()));
    app.wait_for_log("waiting for the broker");
    let _redis = Redis::start_on(port, "");
    assert!(result_of(app).contains("chord"));
}
