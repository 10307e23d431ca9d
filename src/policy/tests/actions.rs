//! The actions for hot keys and for TTLs.

use std::time::Duration;

use super::*;
use crate::clock::Moment;

fn at(millis: u64) -> Moment {
    Moment(1_800_000_000_000_000 + millis * 1000)
}

/// The outcome of `line` at a time, in words, such as `cache r0` or `forward, wait 500, ttl r1`.
fn outcome(live: &LivePolicy, line: &str, millis: u64) -> String {
    let (policy, case) = (live.current(), case(line));
    let context = RequestContext { now: at(millis), ..case.context() };
    if !policy.watches(context.command)
        || matches!(policy.candidates(&context), crate::policy::Candidates::None)
    {
        return "forward".to_owned();
    }
    let Outcome { verdict, delay, ttl } =
        policy.evaluate(&context, &mut Default::default(), &mut |_| {});
    let verdict = match verdict {
        Verdict::Forward => "forward".to_owned(),
        Verdict::Block(why) => why,
        Verdict::Unlink => "unlink".to_owned(),
        Verdict::Scan(rule) => format!("scan {}", rule.name()),
        Verdict::Coalesce(rule) => format!("coalesce {}", rule.name()),
        Verdict::Cache(rule) => format!("cache {}", rule.name()),
        Verdict::Lease(rule) => format!("lease {}", rule.name()),
    };
    let delay = delay.map(|until| format!("wait {}", until.since(context.now).as_millis()));
    let ttl = ttl.map(|(rule, _)| format!("ttl {}", rule.name()));
    [Some(verdict), delay, ttl].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

#[test]
fn only_whole_reads_of_matching_keys_are_shared() {
    let live = live(&[
        "action = 'lease'; keys = 'page:*'",
        "action = 'cache'; keys = 'a*'",
        "action = 'coalesce'; commands = '@read'",
    ]);
    for (line, expected) in [
        ("GET page:1", "lease r0"),
        ("GET a", "cache r1"),
        ("ZRANGE a 0 9", "cache r1"),
        ("MGET a1 a2", "cache r1"),
        ("MGET a1 b", "coalesce r2"),
        ("EXISTS a", "cache r1"),
        ("EXISTS a1 a2", "forward"),
        ("GET a extra", "forward"),
        ("TTL a", "forward"),
        ("GETEX a", "forward"),
    ] {
        assert_eq!(outcome(&live, line, 0), expected, "{line}");
    }
    let mget = case("MGET a1 a2");
    let start = RequestContext { stage: Stage::Start, ..mget.context() };
    assert!(matches!(evaluate(&live, &start), Verdict::Forward));
}

#[test]
fn a_key_is_cached_while_it_is_hot() {
    let live = live(&["action = 'cache'; rate_over = '10/s'; rate_per = 'key'"]);
    let cached = |line, times: std::ops::Range<u64>| {
        times.step_by(10).filter(|&millis| outcome(&live, line, millis) == "cache r0").count()
    };
    assert_eq!(cached("GET hot", 0..10_000), 989);
    assert_eq!(
        [cached("GET cold", 10_000..10_010), cached("MGET hot cold", 10_000..10_010)],
        [0, 0]
    );
    assert_eq!([cached("STRLEN hot", 10_000..10_010), cached("GET hot", 13_000..13_010)], [1, 0]);
}

#[test]
fn a_delay_spaces_requests_and_refuses_beyond_its_longest_wait() {
    let live =
        live(&["action = 'delay'; rate_over = '2/s'; message = 'Slow down.'", "action = 'scan'"]);
    let refusal = "ERR keyweir: KEYS blocked by rule 'r0': Slow down. (over the rate limit of 2/s; the command did not run)";
    assert_eq!(
        [0, 0, 0, 0, 0, 500].map(|millis| outcome(&live, "KEYS *", millis)),
        [
            "scan r1",
            "scan r1",
            "scan r1, wait 500",
            "scan r1, wait 1000",
            refusal,
            "scan r1, wait 1000"
        ]
    );
    assert_eq!(["EXEC", "SELECT 1"].map(|line| outcome(&live, line, 500)), ["forward"; 2]);
    let rule = &live.report().rules[0];
    assert_eq!((rule.matches, rule.held, rule.refused), (4, 3, 1));
    assert!(live.current().may_refuse(case("GET k").context().command));
}

#[test]
fn a_request_waits_for_its_slowest_key_and_its_slowest_rule() {
    let live = live(&[
        "action = 'delay'; rate_over = '1/s'; rate_per = 'key'; max_wait = '9s'",
        "action = 'delay'; rate_over = '1/500ms'; max_wait = '9s'",
    ]);
    let waits =
        ["GET a", "GET b", "GET b", "MGET a b", "GET c"].map(|line| outcome(&live, line, 0));
    assert_eq!(
        waits.map(|text| text.replace("forward", "").replace(", wait ", "")),
        ["", "500", "1000", "2000", "2000"]
    );
}

#[test]
fn the_first_ttl_rule_with_something_to_change_applies_and_the_search_goes_on() {
    let live = live(&[
        "action = 'ttl'; keys = 'a*'; default_ttl = '1h'",
        "action = 'ttl'; keys = '*'; keep_ttl = true; jitter = '10%'",
        "action = 'block'; keys = 'ab'",
    ]);
    for (line, expected) in [
        ("SET a v", "forward, ttl r0"),
        ("MSET b v a v", "forward, ttl r0"),
        ("SET a v EX 100", "forward, ttl r1"),
        ("SET b v", "forward, ttl r1"),
        ("SET a v NX", "forward"),
        ("MSET b v", "forward"),
        ("SET ab v", "ERR keyweir: SET blocked by rule 'r2': the command did not run"),
    ] {
        assert_eq!(outcome(&live, line, 0), expected, "{line}");
    }
    assert_eq!(matches(&live), [3, 2, 1]);
    let (policy, mset) = (live.current(), case("MSET a1 x b a2 a3 y"));
    let ttls: Vec<_> = policy.rules().next().unwrap().default_ttls(&mset.request.view()).collect();
    assert_eq!(ttls, [(&b"a1"[..], 3_600_000), (b"a3", 3_600_000)]);
}

#[test]
fn a_dry_run_estimates_the_hits_of_a_cache() {
    let live = live(&["action = 'cache'; dry_run = true"]);
    let hits = || live.report().rules[0].cache_results[0].1;
    for (line, millis, is_hit) in [
        ("HGET h a", 0, false),
        ("hget h a", 999, true),
        ("HGET h b", 999, false),
        ("HGET h a", 1000, false),
        ("HGET h a", 1001, true),
        ("HSET h a 1", 1002, false),
        ("HGET h a", 1002, false),
        ("HGET h a", 1002, true),
    ] {
        let before = hits();
        assert_eq!(outcome(&live, line, millis), "forward");
        assert_eq!(hits() > before, is_hit, "{line} at {millis}");
    }
    assert_eq!(live.report().rules[0].cache_results[2], (CacheResult::Miss, 4));
    assert!(!live.current().uses_cache());
}

#[test]
fn the_counts_of_all_threads_add_up() {
    let live = live(&["action = 'cache'", "action = 'lease'; keys = 'a'"]);
    let policy = live.current().clone();
    let rules: Vec<_> = policy.rules().collect();
    assert_eq!(
        (rules[0].max_age(), rules[1].max_wait()),
        (Duration::from_secs(1), Duration::from_millis(500))
    );
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| (0..100).for_each(|_| rules[0].count_result(CacheResult::Coalesced)));
        }
    });
    let counts: Vec<_> =
        live.report().rules[0].cache_results.iter().map(|(_, count)| *count).collect();
    assert_eq!(counts, [0, 2000, 0, 0]);
}
