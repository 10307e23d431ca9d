//! Which cure a finding offers, and what the finding says once that cure is at work.

use std::time::Duration;

use super::workloads::must_be_exact;
use super::*;
use crate::client::Client;
use crate::clock::Moment;
use crate::policy::{PolicyFile, PolicySimulator};
use crate::resp::OwnedRequest;
use crate::stats::Handling;

fn offered(stage: &Stage, kind: Kind) -> String {
    let finding = found(stage).into_iter().find(|finding| finding.kind == kind);
    finding.expect("a finding of this kind").rule.unwrap_or_default()
}

/// The context of a proxy whose policy has seen `line` 1,000 times in a second.
fn after_requests(policy: &str, line: &str) -> Context {
    let mut simulator = PolicySimulator::new(&PolicyFile::parse("policy", policy).unwrap());
    let request = OwnedRequest::new(&Vec::from_iter(line.split(' ')));
    let client = Client::new(None).into();
    for at in 0..1000 {
        let now = Moment::now() + Duration::from_millis(at);
        simulator.evaluate(0, now, &request.view(), &client, 0);
    }
    Context::of_proxy(&Health::default(), "redis", &simulator.report(), &[], &Naming::default())
}

#[test]
fn a_hot_key_is_offered_a_cache_that_is_enforced_at_once() {
    let finding = first(&often("GET product:42", bulk(1)), Kind::HotReads, "product:42", "web");
    assert_eq!(
        finding.rule.unwrap(),
        "[[rule]]\nname = \"cache-product-42\"\nkeys = [\"product:42\"]\naction = \"cache\"\n\
         max_age = \"1s\"\n"
    );
    assert!(finding.advice.contains("not acceptable, use a coalesce rule"));
    let large = |bytes| staged(6, 30, |stage, _| _ = stage.run("GET blob", bulk(bytes)));
    assert!(offered(&large(500_000), Kind::HotBytes).contains("action = \"cache\""));
    assert_eq!(offered(&large(1_500_000), Kind::HotBytes), "", "it would not fit");
    assert_eq!(offered(&often("SRANDMEMBER prizes", bulk(1)), Kind::HotReads), "");
}

#[test]
fn a_key_that_must_be_exact_or_changes_often_is_never_offered_a_cache() {
    let action = |read: &str, write: &str, every: u64| {
        let stage = staged(6, 1200, |stage, at| {
            stage.run(if at % every == every - 1 { write } else { read }, integer(1));
        });
        let rule = offered(&stage, Kind::HotReads);
        rule.split("action = ").nth(1).unwrap_or_default().split('"').nth(1).map(str::to_owned)
    };
    for (read, write, every, expected) in [
        ("GET cms:block:7", "SET cms:block:7 v", 50, Some("cache")),
        ("SMEMBERS users:active", "PING", 50, Some("cache")),
        ("LLEN jobs:mail:active", "PING", 50, None),
        ("GET order:7:lock", "PING", 50, Some("coalesce")),
        ("GET api:RateLimit:7", "PING", 50, Some("coalesce")),
        ("SISMEMBER revoked t", "PING", 50, Some("coalesce")),
        ("GET stock:42", "DECR stock:42", 50, Some("coalesce")),
        ("GET price", "SET price 1", 5, Some("coalesce")),
        ("GET price", "SET price 1", 2, None),
        ("LLEN emails", "RPOP emails", 50, None),
    ] {
        assert_eq!(action(read, write, every).as_deref(), expected, "{read} and {write}");
    }
}

#[test]
fn findings_and_the_ready_policy_agree_on_what_is_a_lock_or_a_counter() {
    let policy = include_str!("../../../config/policies/hot-keys.toml");
    let policy = PolicyFile::parse("hot-keys", policy).unwrap();
    let names = "lock:a a:lock a_lock_b a:locks:b SESSION_LOCK redlock:a a:mutex semaphore:a counter:a \
                 count:a a:count ratelimit:a rate_limit:a limiter:a throttle:a quota:a nonce:a \
                 idempotency:a denylist:a a:revoked cms:block:7 discount:7 account:7 product:42";
    for (number, name) in names.split(' ').enumerate() {
        let case = crate::policy::Case {
            request: OwnedRequest::new(&["GET", name]),
            client: Client::new(None).into(),
            db: 0,
            elements: None,
            value_size: None,
            over_rate: true,
        };
        let is_exempt =
            case.explain(policy.rules()).deciding_rule.unwrap().name != "cache-hot-keys";
        assert_eq!([is_exempt, must_be_exact(name, &[])], [number < 20; 2], "{name}");
    }
}

#[test]
fn a_key_that_a_cache_has_cooled_is_a_notice_that_names_the_rule() {
    for (reply, kind) in [(bulk(1), Kind::HotReads), (bulk(20_000), Kind::HotBytes)] {
        let mut stage = staged(2, 24_000, |stage, _| _ = stage.run("GET k", reply));
        let policy = found(&stage).remove(0).rule.unwrap();
        stage.over(12, 24_000, |stage, at| {
            stage.handling = if at % 1000 == 0 { Handling::Forwarded } else { Handling::Cached };
            stage.run("GET k", reply);
        });
        let findings = found_in(&stage.snapshot(), &after_requests(&policy, "GET k"));
        assert!(findings.iter().all(|found| found.severity == Severity::Notice), "{findings:#?}");
        let finding = findings.into_iter().find(|found| found.kind == kind).unwrap();
        assert_eq!((finding.handled_by.as_deref(), finding.rule), (Some("cache-k"), None));
        let handling = finding.handling.unwrap();
        assert!(handling.starts_with("The rule 'cache-k' answered over 99% of"), "{handling}");
        assert!(handling.ends_with(" a second still reach Redis."), "{handling}");
        assert_eq!(found(&stage)[0].rule, Some(policy), "without the rule, it is offered again");
    }
}

#[test]
fn a_cached_key_does_not_skew_its_node() {
    let stage = staged(6, 6000, |stage, at| {
        (stage.node, stage.handling) = (1, Handling::Cached);
        stage.run("GET k", bulk(1));
        if at % 10 == 0 {
            (stage.node, stage.handling) = (1 + (at % 3) as u16, Handling::Forwarded);
            stage.run(&format!("GET user:{at}"), bulk(1));
        }
    });
    assert_eq!(kinds(&stage), [Kind::HotReads]);
}

#[test]
fn a_dry_run_says_what_a_cache_would_save() {
    let stage = often("GET k", bulk(1));
    let context = after_requests(&(offered(&stage, Kind::HotReads) + "dry_run = true"), "GET k");
    let handling = found_in(&stage.snapshot(), &context).remove(0).handling.unwrap();
    let estimate =
        "Of the 1,000 reads that it has matched, it would have kept about 99% from Redis.";
    assert!(handling.ends_with(estimate), "{handling}");
}

#[test]
fn a_flood_is_offered_a_delay_that_is_a_dry_run_and_expires_after_a_day() {
    let writes = staged(1, 12_000, |stage, _| _ = stage.run("INCR views", integer(1)));
    let misses = staged(6, 1200, |stage, at| {
        stage.run(&format!("GET item:{at}"), if at % 20 == 0 { bulk(1) } else { NULL });
    });
    for (stage, kind, name) in [
        (&writes, Kind::HotWrites, "delay-incr-views"),
        (&misses, Kind::MissFlood, "delay-get-item"),
    ] {
        let file = PolicyFile::parse("offer", &offered(stage, kind)).unwrap();
        let rule = &file.rules()[0];
        assert_eq!((&*rule.name, rule.action.as_str(), rule.dry_run), (name, "delay", true));
        let minutes = rule.expires().unwrap().since(Moment::now()).as_secs() / 60;
        assert!(minutes.abs_diff(24 * 60) <= 31, "{minutes}");
    }

    let mut fleet = context("", &[], &Naming::default());
    (0..9).for_each(|_| fleet.merge(&context("", &[], &Naming::default())));
    let rule = found_in(&writes.snapshot(), &fleet).remove(0).rule.unwrap();
    assert!(rule.contains("rate_over = \"500/s\""), "each proxy gets its share: {rule}");

    let mine = "[[rule]]\nname = 'mine'\nrate_over = '100/s'\naction = 'delay'";
    let finding = found_in(&writes.snapshot(), &after_requests(mine, "INCR views")).remove(0);
    assert_eq!((finding.handled_by.as_deref(), finding.rule), (Some("mine"), None));
}

#[test]
fn a_stampede_is_offered_a_lease_that_outlasts_the_rebuild() {
    let lease = |read: &str, write: &str, rebuild| {
        let mut stage = staged(0, 30, |stage, _| _ = stage.run(read, NULL));
        stage.wait(rebuild).over(0, 30, |stage, _| _ = stage.run(write, OK));
        offered(&stage, Kind::Stampede)
    };
    let quick = lease("GET page:home", "SET page:home v", 20);
    assert!(quick.starts_with("[[rule]]\nname = \"lease-page-home\"\n"), "{quick}");
    assert!(quick.ends_with("action = \"lease\"\nmax_wait = \"500ms\"\n"), "{quick}");
    assert!(lease("GET page", "SET page v", 900).ends_with("max_wait = \"2s\"\n"));
    assert_eq!(lease("MGET page", "SET page v", 20), "", "a lease holds only GET");
}

#[test]
fn a_key_with_a_stampede_is_offered_a_cache_only_if_its_reads_do_harm() {
    for (reads, is_offered) in [(1_200, false), (120_000, true)] {
        let mut stage = staged(6, reads, |stage, _| _ = stage.run("GET page", bulk(1)));
        stage.over(0, 30, |stage, _| _ = stage.run("GET page", NULL));
        stage.wait(20).over(0, 30, |stage, _| _ = stage.run("SET page v", OK));
        assert!(offered(&stage, Kind::Stampede).contains("lease"));
        let hot = found(&stage).into_iter().find(|found| found.kind == Kind::HotReads).unwrap();
        assert_eq!((hot.rule.is_some(), hot.advice.contains("lease")), (is_offered, !is_offered));
    }
}

#[test]
fn one_stampede_does_not_take_the_cache_rule_from_its_whole_group() {
    let mut stage = staged(6, 1_200, |stage, _| {
        stage.run("GET page:1", bulk(1)).run("GET page:2", bulk(1)).run("GET page:3", bulk(1));
    });
    stage.over(0, 30, |stage, _| _ = stage.run("GET page:1", NULL));
    stage.wait(20).over(0, 30, |stage, _| _ = stage.run("SET page:1 v", OK));
    assert!(offered(&stage, Kind::Stampede).contains("keys = [\"page:1\"]"));
    assert!(offered(&stage, Kind::HotReads).contains("keys = [\"page:*\"]"));
}

#[test]
fn an_avalanche_is_offered_jitter_if_a_rule_can_and_may_add_it() {
    let jitter = |line: &str| {
        let write =
            |stage: &mut Stage, at: u64| _ = stage.run(&line.replace('#', &at.to_string()), OK);
        offered(staged(1, 2000, write).wait(4000), Kind::Avalanche)
    };
    assert_eq!(
        jitter("SETEX page:# 3600 v"),
        "[[rule]]\nname = \"jitter-page\"\nkeys = [\"page:*\"]\naction = \"ttl\"\njitter = \"10%\"\n"
    );
    assert!(jitter("SETEX page:# 60 v").contains("jitter = \"20%\""));
    for line in ["SETEX page:# 30 v", "SET page:# v EXAT 1800086400", "SETEX idempotency:# 3600 v"]
    {
        assert_eq!(jitter(line), "", "{line}");
    }
}

#[test]
fn a_missing_ttl_is_offered_the_longest_that_its_group_uses() {
    let default_ttl = |group: &str, write: &str| {
        let stage = staged(1, 50, |stage, at| {
            stage.run(&format!("SET {group}:{at} v EX {}", 250 + at), OK);
            stage.run(&format!("{write} {group}:{at} v"), OK);
        });
        offered(&stage, Kind::MissingTtl)
    };
    assert!(default_ttl("cart", "SET").ends_with("action = \"ttl\"\ndefault_ttl = \"5m\"\n"));
    assert_eq!(default_ttl("cart", "GETSET"), "", "a ttl rule does not change it");
    assert_eq!(default_ttl("banned", "SET"), "", "a ban may be meant to last");
}

#[test]
fn rules_for_keys_that_look_alike_get_different_names() {
    let stage = staged(6, 1200, |stage, _| {
        stage.run("GET top:ten", bulk(1)).run("GET top_ten", bulk(1)).run("GET 商品", bulk(1));
    });
    assert_eq!(found(&stage).iter().filter(|finding| finding.rule.is_some()).count(), 3);

    let stage = often("GET k", bulk(1));
    let taken = "[[rule]]\nname = 'cache-k'\ncommands = ['KEYS']\naction = 'block'\n";
    let finding = found_in(&stage.snapshot(), &context(taken, &[], &Naming::default())).remove(0);
    LivePolicy::from_text(&format!("{taken}{}", finding.rule.unwrap())).unwrap();
}

/// GETs of which one in twenty hits, from a client without a name.
fn flood_of(key: impl Fn(u64) -> String) -> Stage {
    staged(12, 2400, |stage, at| {
        stage
            .client("")
            .run(&format!("GET {}", key(at)), if at % 20 == 0 { bulk(1) } else { NULL });
    })
}

#[test]
fn a_finding_about_a_group_names_only_a_rule_that_has_matched_its_keys() {
    let stage = flood_of(|at| format!("user:{at}:profile"));
    for action in ["'cache'", "'allow'", "'block'\ndry_run = true", "'delay'\nrate_over = '9/s'"] {
        let flood = |key: &str| {
            let policy = format!("[[rule]]\nname = 'mine'\nkeys = ['{key}']\naction = {action}");
            found_in(&stage.snapshot(), &after_requests(&policy, &format!("GET {key}"))).remove(0)
        };
        for key in ["product:42", "user:42:cart"] {
            let Finding { handling, rule, .. } = flood(key);
            assert_eq!((handling, rule.is_some()), (None, true), "{action} on {key}");
        }
        assert!(flood("user:42:profile").handling.unwrap().contains("'mine'"), "{action}");
    }
}

#[test]
fn the_offered_delay_is_recognised_in_a_group_that_was_learned() {
    let letter = |number: u64| char::from(b'a' + (number % 26) as u8);
    let stage =
        flood_of(|at| format!("user:{}", String::from_iter([at / 676, at / 26, at].map(letter))));
    let policy = offered(&stage, Kind::MissFlood).replace("dry_run = true", "");
    let finding = found_in(&stage.snapshot(), &after_requests(&policy, "GET user:ann")).remove(0);
    assert_eq!(
        (&*finding.subject, finding.handled_by.as_deref()),
        ("user:*", Some("delay-get-user"))
    );
}

#[test]
fn the_misses_of_a_hot_key_remain_a_finding_when_a_rule_answers_its_reads() {
    let mut stage = often("GET product:42", NULL);
    assert_eq!(kinds(&stage), [Kind::HotReads]);
    stage.handling = Handling::Cached;
    stage.over(12, 2400, |stage, _| _ = stage.run("GET product:42", NULL));
    assert_eq!(kinds(&stage), [Kind::HotReads], "a group that never hits is no cache");

    stage.over(1, 100, |stage, at| _ = stage.run(&format!("GET product:{at}00"), bulk(1)));
    let flood = first(&stage, Kind::MissFlood, "product:*", "web");
    assert_eq!((flood.severity, flood.rule), (Severity::Warning, None));
    assert!(flood.evidence.contains("Most asked for product:42."), "{}", flood.evidence);
}
