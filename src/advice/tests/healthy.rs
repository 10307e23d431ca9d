//! Healthy workloads raise nothing critical, nothing that feeds an alert, and no rule that refuses.
//! They run as on a busy host, which now and then pauses Redis for up to 200 ms.

use super::*;

/// Takes 200 steps a second for 20 s, and checks the findings every second.
#[track_caller]
fn assert_calm(mut step: impl FnMut(&mut Stage, u64)) -> Vec<Finding> {
    let (mut stage, mut random) = (Stage::default(), fastrand::Rng::with_seed(1));
    let usual = stage.latency;
    stage.run("PING", OK).over(20, 4000, |stage, number| {
        let pause = match number % 1000 {
            999 => 200,
            _ if number % 50 == 49 => random.u64(1..30),
            _ => 0,
        };
        stage.wait(pause).latency = usual + std::time::Duration::from_millis(pause);
        step(stage, number);
        if number % 200 != 199 {
            return;
        }
        for finding in found(stage) {
            let is_hot = matches!(finding.kind, Kind::HotReads | Kind::HotWrites);
            let worst = if is_hot { Severity::Warning } else { Severity::Notice };
            let refuses = finding.rule.as_ref().is_some_and(|rule| {
                ["block", "delay", "ttl"].iter().any(|action| rule.contains(action))
            });
            assert!(finding.severity >= worst && !refuses, "{finding:#?}");
        }
    });
    found(&stage)
}

#[test]
fn a_zipf_cache_raises_nothing_at_all() {
    let step = |stage: &mut Stage, step| (0..5).for_each(|at| cache_step(stage, step * 5 + at));
    assert_eq!(assert_calm(step), []);
}

#[test]
fn celery() {
    let findings = assert_calm(|stage, job| {
        stage.client("web").run("LPUSH emails job", integer(1));
        stage.client("worker").run("BRPOP emails emails:3 emails:6 emails:9 1", array(2));
        stage.run(&format!("ZADD unacked_index 1 {job}"), integer(1));
        stage.run(&format!("HSET unacked {job} job"), integer(1));
        stage.run(&format!("GET celery-task-meta-{job}"), NULL);
        stage.run(&format!("SETEX celery-task-meta-{job} 86400 result"), OK);
        stage.run(&format!("ZREM unacked_index {job}"), integer(1));
        stage.run(&format!("HDEL unacked {job}"), integer(1));
    });
    assert!(findings.iter().all(|found| found.severity == Severity::Notice), "{findings:#?}");
}

#[test]
fn clients_that_poll_for_the_results_of_jobs_or_for_locks() {
    for prefix in ["celery-task-meta-", "lock:order:"] {
        assert_calm(|stage, step| {
            stage.run(
                &format!("GET {prefix}{}", step / 5),
                if step % 5 == 4 { bulk(9) } else { NULL },
            );
        });
    }
}

#[test]
fn a_sidecar_that_sees_only_the_producers_of_a_queue() {
    let findings = assert_calm(|stage, _| _ = stage.run("LPUSH emails job", integer(1)));
    assert!(findings[0].advice.contains("job queue") && findings[0].severity == Severity::Notice);
}

#[test]
fn sidekiq() {
    assert_calm(|stage, _| {
        stage.client("web").run("SADD queues default", integer(0));
        stage.run("LPUSH queue:default job", integer(1));
        stage.client("worker").run("BRPOP queue:default 2", array(2));
        stage.run(&format!("EVALSHA {SCRIPT} 1 schedule 1800000000"), NULL);
    });
}

#[test]
fn bullmq() {
    assert_calm(|stage, _| {
        let keys = "bull:mail:wait bull:mail:active bull:mail:meta";
        (0..3).for_each(|_| _ = stage.run(&format!("EVALSHA {SCRIPT} 3 {keys}"), array(4)));
        stage.run("BZPOPMIN bull:mail:marker 5", array(3));
    });
}

#[test]
fn php_sessions_with_their_locks() {
    assert_calm(|stage, step| {
        let session = format!("PHPREDIS_SESSION:{}", step % if step < 2000 { 2 } else { 500 });
        stage.run(&format!("SET {session}_LOCK secret NX"), OK);
        stage.run(&format!("GET {session}"), bulk(12_000 / (1 + step % 20)));
        stage.run(&format!("SETEX {session} 1440 data"), OK);
        stage.run(&format!("EVALSHA {SCRIPT} 1 {session}_LOCK secret"), integer(1));
    });
}

#[test]
fn rate_limiters_and_hourly_quotas() {
    assert_calm(|stage, step| {
        stage.run("INCR limit:global", integer(step)).run("EXPIRE limit:global 1", integer(1));
        stage.run(&format!("EVALSHA {SCRIPT} 1 bucket:api"), integer(1));
        stage.run(&format!("INCR quota:{step}"), integer(1));
        stage.run(&format!("EXPIREAT quota:{step} 1800003600"), integer(1));
        stage.run(&format!("SADD visitors:{step} ann"), integer(1));
        stage.run(&format!("EXPIREAT visitors:{step} 1800003600"), integer(1));
    });
}

#[test]
fn deny_lists_of_every_form() {
    // The name, the command, or the lack of hits gives each away.
    for (line, hit_every) in [("GET denylist:", 10), ("EXISTS token:", 10), ("GET token:", 500)] {
        assert_calm(|stage, step| {
            let is_hit = step % hit_every == hit_every - 1;
            let missing = if line.starts_with("GET") { NULL } else { integer(0) };
            stage.run(&format!("{line}{step}"), if is_hit { integer(1) } else { missing });
        });
    }
    assert_calm(|stage, step| _ = stage.run(&format!("SISMEMBER addresses {step}"), integer(0)));
}

#[test]
fn keys_on_a_tiny_database() {
    assert_calm(|stage, step| {
        if step % 1000 != 999 {
            stage.run("KEYS *", array(1));
        }
    });
}
