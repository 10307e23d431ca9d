//! Healthy workloads raise no alarm with the default thresholds. `tests/apps` does the same for real
//! Celery, RQ and BullMQ.
//!
//! No key gets more than 1,000 requests here, so no machine is fast enough to make one a real load.

use super::alarms::assert_no_alarm;
use crate::support::{Client, Keyweir, Redis};

const STEPS: usize = 500;

fn assert_healthy(prepare: impl FnOnce(&Redis), mut step: impl FnMut(&mut Client, usize)) {
    let redis = Redis::start();
    prepare(&redis);
    let proxy = Keyweir::start(&redis);
    let mut client = proxy.client();
    (0..STEPS).for_each(|number| step(&mut client, number));
    assert!(proxy.metrics().sum("keyweir_commands_total", &[]) >= STEPS as f64);
    assert_no_alarm(&proxy);
}

#[test]
fn sidekiq() {
    let poll = "return redis.call('ZRANGE', KEYS[1], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, 1)";
    assert_healthy(
        |_| (),
        |client, job| {
            let push = format!("LPUSH queue:default job-{job}");
            client.pipeline(["MULTI", "SADD queues default", &push, "EXEC"]);
            client.run("BRPOP queue:critical queue:default queue:low 2");
            client.call(&["EVAL", poll, "1", "schedule", "1800000000"]);
            if job % 50 == 0 {
                client.pipeline([
                    "INCRBY stat:processed 50",
                    "HSET host:1 busy 1",
                    "EXPIRE host:1 60",
                ]);
            }
        },
    );
}

#[test]
fn a_session_store_with_locks() {
    let unlock = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";
    let data = "x".repeat(11_000);
    assert_healthy(
        |_| (),
        |client, step| {
            let id = format!("k3J9xQ2mP7vL4nR8tW1yZ6bC5d{:02}", step % 40);
            let (session, lock) =
                (format!("PHPREDIS_SESSION:{id}"), format!("PHPREDIS_SESSION:{id}_LOCK"));
            client.pipeline([format!("SET {lock} me NX"), format!("GET {session}")]);
            client.call(&["SETEX", &session, "1440", if step % 10 == 0 { &data } else { "small" }]);
            client.call(&["EVAL", unlock, "1", &lock, "me"]);
        },
    );
}

#[test]
fn a_rate_limiter_and_hourly_quotas() {
    assert_healthy(
        |_| (),
        |client, step| {
            client.pipeline(["MULTI", "INCR limit:global", "EXPIRE limit:global 60", "EXEC"]);
            client.pipeline((step * 4..step * 4 + 4).flat_map(|user| {
                [format!("INCR quota:{user}"), format!("EXPIREAT quota:{user} 4000000000")]
            }));
        },
    );
}

#[test]
fn deny_lists_and_keys_on_a_database_of_one_key() {
    assert_healthy(
        |redis| _ = redis.run("SET denylist:7 1"),
        |client, step| {
            client.pipeline([
                format!("GET denylist:{step}"),
                format!("EXISTS token:{step}"),
                format!("GET jti:{step}"),
                format!("SISMEMBER addresses 10.0.0.{step}"),
            ]);
            client.run("KEYS *");
        },
    );
}

#[test]
fn a_zipf_cache() {
    let mut random = fastrand::Rng::with_seed(1);
    assert_healthy(
        |_| (),
        |client, _| {
            for _ in 0..12 {
                let key = format!("product:{}", 900_f64.powf(random.f64()) as u64);
                if client.run_raw(&format!("GET {key}")) == b"$-1\r\n" {
                    client.run(&format!("SET {key} v EX 300"));
                }
            }
        },
    );
}
