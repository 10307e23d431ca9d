//! Each incident starts after 40 s of healthy traffic, and leads the list within 15 s.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::*;
use crate::clock::Moment;

/// Takes a step of the incident and of the healthy traffic every 10 ms, for 14 s in all.
fn incident(mut step: impl FnMut(&mut Stage, u64)) -> Stage {
    let mut stage = staged(40, 4000, cache_step);
    let end = stage.now + Duration::from_secs(14);
    for number in 0.. {
        cache_step(stage.wait(10), number);
        step(&mut stage, number);
        if stage.now >= end {
            break;
        }
    }
    stage
}

#[test]
fn one_key_is_hot_by_requests_and_another_by_bytes() {
    let stage = incident(|stage, step| {
        stage.client("shop").run("GET product:42", bulk(200)).run("GET product:42", bulk(200));
        if step % 20 == 0 {
            stage.client("api").run("GET config:blob", bulk(500_000));
        }
    });
    first(&stage, Kind::HotReads, "product:42", "shop");
    assert_eq!(kinds(&stage), [Kind::HotReads, Kind::HotBytes, Kind::BigString]);
}

#[test]
fn a_cron_job_runs_keys_and_reads_a_huge_hash() {
    let stage = incident(|stage, step| {
        if step % 500 == 0 {
            stage.client("cron").slow("KEYS order:*", array(9), 300);
            stage.latency = Duration::from_millis(290);
            stage.client("web").run("GET a", bulk(1)).run("GET b", bulk(1));
            stage.latency = Duration::from_micros(200);
            stage.wait(50).client("cron").slow("HGETALL report", array(400_000), 100);
        }
    });
    let keys = first(&stage, Kind::KeysCommand, "KEYS", "cron");
    assert_eq!(
        keys.evidence,
        "KEYS ran 3 times in a window of 54 s, with the pattern order:*. At worst it kept Redis \
         busy for 300 ms and returned 9 keys. Meanwhile 2 other requests waited up to 290 ms."
    );
    assert!(keys.advice.contains("not a snapshot") && keys.advice.contains("1,000,000 keys"));
    assert!(keys.rule.unwrap().contains("elements_over = 1000000\naction = \"scan\""));
    let all = Vec::from_iter(found(&stage).iter().map(|found| (found.kind, found.severity)));
    let critical = [Kind::KeysCommand, Kind::WholeRead].map(|kind| (kind, Severity::Critical));
    assert_eq!(all[..2], critical);
    assert!(!kinds(&stage).contains(&Kind::SlowCommand));
}

#[test]
fn a_bot_asks_for_users_that_do_not_exist() {
    let stage = incident(|stage, step| {
        for id in step * 4..step * 4 + 4 {
            stage.client("bot").run(&format!("GET user:{}:profile", 10_000 + id), NULL);
        }
    });
    let flood = first(&stage, Kind::MissFlood, "user:*:profile", "bot");
    assert!(flood.rule.unwrap().contains(r#"client_names = ["bot"]"#));
}

#[test]
fn a_command_of_a_few_milliseconds_runs_often() {
    let mut stage =
        incident(|stage, _| _ = stage.client("sale").slow("LPOS sale:buyers x", NULL, 6));
    let finding = first(&stage, Kind::SlowCommand, "sale:buyers", "sale");
    assert_eq!(finding.severity, Severity::Critical);
    assert!(finding.since < Some(START + Duration::from_secs(41)), "{finding:#?}");
    assert!(finding.rule.unwrap().contains("commands = [\"LPOS\"]\nkeys = [\"sale:buyers\"]"));
    let later = first(stage.wait(15_000), Kind::SlowCommand, "sale:buyers", "sale");
    assert_ne!(later.severity, Severity::Critical);
}

#[test]
fn a_slow_command_is_spread_over_a_group() {
    let stage = incident(|stage, step| {
        stage.client("feed").slow(&format!("LREM feed:{} 0 x", step % 10), integer(0), 6);
    });
    first(&stage, Kind::SlowCommand, "feed:*", "feed");
}

#[test]
fn a_script_runs_once_for_seconds() {
    let mut stage = incident(|stage, step| {
        if step == 900 {
            stage.client("billing").slow(&format!("EVALSHA {SCRIPT} 1 invoices"), OK, 4500);
        }
    });
    let finding = first(&stage, Kind::SlowCommand, SCRIPT, "billing");
    assert_eq!(finding.severity, Severity::Critical);
    assert!(finding.evidence.contains("4.5 s. It declared the key invoices."), "{finding:#?}");
    assert!(finding.rule.unwrap().contains(r#"scripts = ["0123456789ab"]"#));
    let later = first(stage.wait(20_000), Kind::SlowCommand, SCRIPT, "billing");
    assert_eq!(later.severity, Severity::Warning);
}

#[test]
fn every_request_waits_and_none_explains_it() {
    let stage = incident(|stage, step| {
        if step == 1100 {
            stage.slow("GET user:1:profile", bulk(1), 2000);
        }
    });
    let [finding] = &found(&stage)[..] else { panic!("{:#?}", found(&stage)) };
    assert_eq!((finding.kind, finding.severity), (Kind::ExternalStall, Severity::Critical));
    assert!(finding.clients.is_empty() && finding.evidence.contains("for up to 2.0 s"));
}

#[test]
fn redis_hangs_for_some_proxies_of_a_fleet_that_has_no_traffic() {
    let context = |seconds: Option<u64>| {
        let health = Health::default();
        if let Some(seconds) = seconds {
            health.upstream_stalled_since.store(Moment::now().0 - seconds * 1_000_000, Relaxed);
            health.upstream_requests_in_flight.store(6, Relaxed);
        }
        let policy = LivePolicy::default().report();
        Context::of_proxy(&health, "redis:6379", &policy, &[], &Naming::default())
    };
    let mut fleet = context(None);
    assert_eq!(found_in(&Snapshot::default(), &fleet), []);
    fleet.merge(&context(Some(4)));
    fleet.merge(&context(Some(9)));
    let [finding] = &found_in(&Snapshot::default(), &fleet)[..] else { panic!("not one finding") };
    assert_eq!((finding.kind, finding.severity), (Kind::UpstreamStalled, Severity::Critical));
    assert_eq!(finding.subject, "redis:6379");
    assert!(
        finding
            .evidence
            .ends_with("12 requests are waiting for a reply. This affects 2 of 3 proxies.")
    );

    let mut stage = staged(6, 1200, |stage, _| _ = stage.run("GET k", bulk(1)));
    let findings = found_in(&stage.wait(20_000).snapshot(), &fleet);
    assert_eq!((findings[0].kind, findings[1].kind), (Kind::UpstreamStalled, Kind::HotReads));
    assert!(!findings[1].evidence.contains("eased"));
}

#[test]
fn a_big_read_that_a_busy_host_slows_down_is_no_external_stall() {
    let has_stall = |fields: u64, milliseconds| {
        let mut stage = Stage::default();
        stage.run("PING", OK).slow("HGETALL h", array(fields * 2), milliseconds);
        assert_eq!(stage.snapshot().window.outside_stalls().len(), 1);
        kinds(&stage).contains(&Kind::ExternalStall)
    };
    assert!(!has_stall(20_000, 378));
    assert!(has_stall(5_000, 378), "the read is far too small to explain it");
    assert!(has_stall(100_000, 1500), "a stall of this length does harm");
}

#[test]
fn commands_that_only_run_together_share_a_finding_that_blames_none() {
    let pipelines = |stage: &mut Stage| {
        (stage.settles, stage.latency) = (false, Duration::from_millis(20));
        stage.over(10, 400, |stage, _| {
            stage.run("LPOS sale:buyers x", NULL).run("DEL lock", integer(1));
        });
        stage.stats.settle(stage.now);
        found(stage)
    };
    let [finding] = &pipelines(Stage::default().run("PING", OK).wait(100))[..] else { panic!() };
    assert_eq!((finding.kind, &*finding.subject), (Kind::SlowCommand, "several commands"));
    assert_eq!((finding.severity, &finding.rule), (Severity::Critical, &None));
    assert!(finding.evidence.contains(": DEL lock, LPOS sale:buyers. Redis"), "{finding:#?}");

    // One run of the DEL by itself shows that it is cheap.
    let mut stage = Stage::default();
    stage.run("PING", OK).wait(100).run("DEL lock", integer(1)).wait(100);
    let [finding] = &pipelines(&mut stage)[..] else { panic!("{:#?}", found(&stage)) };
    assert_eq!((&*finding.subject, finding.rule.is_some()), ("sale:buyers", true));
}
