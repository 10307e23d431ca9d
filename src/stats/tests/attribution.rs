//! Who and what the counts blame, and which names they show.

use super::*;
use crate::client::Client;
use crate::process::{Process, ProcessLookup};

fn hot(stage: &Stage, name: &str) -> HotKey {
    stage.snapshot().window.hot_keys.into_iter().find(|row| &*row.key.name == name).unwrap()
}

#[test]
fn a_key_that_is_used_once_is_not_named_where_names_are_masked() {
    let mut stage = Stage::default();
    stage.run("SET pwreset:a8Kx9Qp2 carol", OK).run("GET invite:42:b7Lm3Zq1", bulk(5));
    stage.slow("DEL otp:c6Nn4Yr0", integer(1), 80).slow("EVAL x 1 nonce:d5Pp5Xs9", OK, 80);
    stage.run("KEYS login:e4Qq6Wt8", array(0)).run("KEYS login:f3Rr7Vu7*", array(0));
    for line in
        ["GET fill:g2Ss8Uv6", "GET fill:g2Ss8Uv6", "SET fill:g2Ss8Uv6 v", "SET fill:g2Ss8Uv6 v"]
    {
        stage.run(line, if line.starts_with("GET") { NULL } else { OK });
    }
    let tokens = ["a8Kx9", "b7Lm3", "c6Nn4", "d5Pp5", "e4Qq6", "f3Rr7", "g2Ss8"];
    let [plain, hidden] = [stage.snapshot(), stage.masked()];
    assert_eq!(hidden.window.keys(), plain.window.keys());
    let [plain, hidden] = [plain, hidden].map(|one| serde_json::to_string(&one).unwrap());
    for token in tokens {
        assert!(plain.contains(token) && !hidden.contains(token), "{token}: {hidden}");
    }
}

#[test]
fn a_key_in_repeated_use_or_big_is_named_where_names_are_masked() {
    let mut stage = Stage::default();
    stage.over(1, REPEATED_USE, |stage, _| _ = stage.run("GET flags:a8Kx9Qp2", NULL));
    stage.run("GET report", bulk(10 << 10)).run("LLEN jobs", integer(5000));
    stage.slow("LPOS cart:7 x", NULL, 50).run("KEYS session:*", array(0));
    let window = stage.masked().window;
    let mut names: Vec<_> = window.hot_keys.iter().map(|row| &*row.key.name).collect();
    names.sort_unstable();
    assert_eq!(names, ["cart:*", "flags:a8Kx9Qp2", "jobs", "report"]);
    assert_eq!((window.big_keys.len(), window.groups.len()), (2, 4));
    assert_eq!(window.heavy.iter().find_map(|row| row.pattern.as_deref()), Some("session:*"));
}

#[test]
fn a_write_that_did_not_happen_is_not_counted() {
    let mut stage = Stage::default();
    stage.run("BRPOP high low 1", array(2)).run("BRPOP idle 1", NULL).run("BRPOP busy 1", array(2));
    stage.run("RPOP empty", NULL).run("EVAL x 1 declared", OK).aborted = true;
    stage.call("SET watched v", None, None);
    for name in ["high", "low", "idle", "empty", "declared", "watched"] {
        let traffic = hot(&stage, name).tally;
        assert_eq!((traffic.requests, traffic.writes, traffic.reads()), (1, 0, 0), "{name}");
    }
    assert_eq!(hot(&stage, "busy").tally.writes, 1);
    assert!(stage.snapshot().window.big_keys.iter().all(|row| &*row.key.name != "watched"));
}

#[test]
fn transactions_that_never_ran_make_no_stampede() {
    let mut stage = Stage::default();
    stage.over(0, 20, |stage, _| _ = stage.run("GET stock", NULL));
    stage.run("SET stock 1", OK).aborted = true;
    stage.over(0, 19, |stage, _| _ = stage.call("SET stock 1", None, None));
    assert_eq!(stage.snapshot().window.stampedes, []);
}

#[test]
fn a_stampede_adds_up_over_sidecars_only_if_it_was_at_one_time() {
    let fleet = |apart: u64, clients: u64| {
        let mut fleet = Snapshot::default();
        for sidecar in 0..4 {
            let mut stage = Stage::default();
            stage.wait(4_900 + sidecar * apart);
            stage.over(0, clients, |stage, _| _ = stage.run("GET page:home", NULL));
            stage
                .wait(80)
                .over(0, clients, |stage, _| _ = stage.wait(5).run("SET page:home v", OK));
            let snapshot = stage.masked();
            assert_eq!(snapshot.window.stampedes, []);
            fleet.merge(&snapshot);
        }
        let herds = fleet.window.stampedes.into_iter();
        herds
            .map(|row| (row.key.name.to_string(), row.count, row.misses, row.writes))
            .collect::<Vec<_>>()
    };
    assert_eq!(fleet(3, 6), [("page:home".to_owned(), 1, 24, 24)]);
    assert_eq!(fleet(3, 2), [("*".to_owned(), 1, 8, 8)]);
    assert_eq!(fleet(200, 6), []);
}

#[test]
fn a_plain_set_removes_a_ttl_once() {
    let mut stage = Stage::default();
    stage.over(1, 30, |stage, at| {
        stage.run(&format!("SET k:{at} 1 EX 300"), OK);
        stage.run(&format!("SET k:{at} 2"), OK).run(&format!("SET k:{at} 3"), OK);
        stage.run(&format!("SET k:{} 1", 100 + at), OK).run("EXPIREAT k:0 1900000000", integer(1));
    });
    let expiry = stage.snapshot().window.groups.remove(0).expiry.unwrap();
    assert_eq!((expiry.ttl_removed, expiry.without_ttl, expiry.with_absolute_ttl), (30, 90, 30));
}

#[test]
fn refusals_are_counted_for_each_key_and_client() {
    let mut stage = Stage::default();
    stage.run("GET k", NULL).handling = Handling::Refused;
    stage.over(1, 9, |stage, _| _ = stage.fail("GET k", "ERR"));
    let (traffic, window) = (hot(&stage, "k").tally, stage.snapshot().window);
    assert_eq!((traffic.refused, traffic.reached_redis(), traffic.time_micros), (9, 1, 4));
    assert_eq!((window.keys().refused, window.clients[0].calls.reached_redis()), (9, 1));
}

#[test]
fn parts_add_up_and_equal_clients_are_not_blamed() {
    let mut stage = Stage::default();
    let crowd = |stage: &mut Stage, at: u64| {
        let line = if at.is_multiple_of(7) { "SET k v" } else { "GET k" };
        stage.client(&format!("c{}", at % 30)).run(line, OK);
    };
    stage.over(240, 4200, crowd);
    let window = stage.window(300).window;
    assert!(window.clients.iter().all(|row| (row.calls.requests, row.error) == (140, 0)));
    let (key, group) = (&window.hot_keys[0], &window.groups[0]);
    for (commands, parts) in
        [(&key.commands, key.breakdown()), (&group.commands, group.breakdown())]
    {
        assert_eq!(commands.iter().map(|part| part.requests).collect::<Vec<_>>(), [3600, 600]);
        assert_eq!((parts.named.len(), parts.other_requests), (0, 4200));
        assert!((25..=35).contains(&parts.other_clients.unwrap()), "{parts:?}");
    }

    stage.over(60, 1000, |stage, at| {
        crowd(stage, at);
        stage.client("batch").run("GET k", OK);
    });
    let parts = hot(&stage, "k").breakdown();
    assert_eq!((parts.named.len(), parts.named[0].0.name.as_str()), (1, "batch"));
    assert!(!parts.is_exact && parts.named[0].1 > 950, "{parts:?}");
    assert_eq!(parts.named[0].1 + parts.other_requests, hot(&stage, "k").tally.requests);
}

#[test]
fn a_client_that_was_folded_away_for_a_time_says_how_low_its_count_may_be() {
    let mut stage = Stage::default();
    stage.over(1, 600, |stage, at| _ = stage.client(&format!("c{}", at % 300)).run("PING", OK));
    stage
        .client("rare")
        .run("PING", OK)
        .wait(5000)
        .over(1, 9, |stage, _| _ = stage.run("PING", OK));
    let window = stage.snapshot().window;
    assert_eq!((window.clients[0].calls.requests, window.clients[0].error), (9, 2));
    assert_eq!(window.clients.iter().map(|row| row.calls.requests).sum::<u64>(), 610);
}

#[test]
fn requests_from_before_a_process_is_known_count_for_it() {
    let mut stage = Stage::default();
    for pid in [7, 7, 8] {
        let process = ProcessLookup::pending();
        stage.client = Arc::new(Client { process: process.clone(), ..Client::new(None) });
        stage.run("GET k", NULL);
        process.finish(Some(Process { pid, program: "python3 worker.py".to_owned() }));
        stage.run("GET k", NULL);
    }
    let mut snapshot = stage.snapshot();
    snapshot.set_host("pod-a");
    let clients = &snapshot.window.clients;
    let counts: Vec<_> = clients.iter().map(|row| (row.client.pid, row.calls.requests)).collect();
    assert_eq!(counts, [(Some(7), 4), (Some(8), 2)]);
    assert_eq!(clients[0].client.to_string(), "python3 worker.py at pod-a");
}

#[test]
fn a_client_whose_process_is_known_late_is_not_counted_twice() {
    // Its next request comes at once, or in a later slice.
    for pause in [0, 6_000] {
        let mut stage = Stage::default();
        for pid in 0..30 {
            let (name, process) = (format!("web-{pid}").into_bytes(), ProcessLookup::pending());
            let client = Client { name, process: process.clone(), ..Client::new(None) };
            stage.client = Arc::new(client);
            stage.run("EVAL script 1 k", NULL);
            process.finish(Some(Process { pid, program: "gunicorn".to_owned() }));
            stage.wait(pause).run("EVAL script 1 k", NULL);
        }
        let window = stage.window(300).window;
        let (key, group, script) = (&window.hot_keys[0], &window.groups[0], &window.scripts[0]);
        for clients in [key.clients, group.clients, script.clients] {
            assert!((25..=38).contains(&clients.estimate()), "{}", clients.estimate());
        }
    }
}

#[test]
fn scripts_are_ranked_by_time_and_never_show_their_source() {
    let mut stage = Stage::default();
    stage.over(1, 20, |stage, at| _ = stage.run(&format!("FCALL limit 1 rate:{}", at % 2), OK));
    stage.fail("FCALL limit 0", "ERR").client("cron").slow("EVAL return(1) 0", OK, 30);
    let snapshot = stage.snapshot();
    let [slow, often] = &snapshot.window.scripts[..] else { panic!("{snapshot:?}") };
    assert_eq!((slow.name.len(), slow.callers[0].client.name.as_str()), (40, "cron"));
    assert_eq!((slow.calls.time_micros / 1000, &*often.name), (30, "limit"));
    assert_eq!((often.calls.requests, often.calls.errors.failed, often.keys.len()), (21, 1, 2));
    let heavy = &snapshot.window.heavy[0];
    assert_eq!(snapshot.window.timing_of(heavy).unwrap().script.as_ref(), Some(&slow.name));
    assert!(!serde_json::to_string(&snapshot).unwrap().contains("return"));
}

#[test]
fn a_size_that_was_asked_for_is_a_big_key_and_no_request() {
    let mut stage = Stage::default();
    let client = stage.client.clone();
    stage.stats.record_size(&ProbedSize {
        at: stage.now,
        client: &client,
        node: 0,
        db: 0,
        key: b"cart:1",
        collection: crate::command::Collection::Hash,
        elements: 1_000_000,
    });
    let key = big(&stage, "cart:1");
    assert_eq!((key.elements, key.value_type), (Some(1_000_000), Some(ValueType::Hash)));
    assert_eq!((&*key.key.group, stage.snapshot().window.calls().requests), ("cart:*", 0));
    assert_eq!(key.callers.len(), 1);

    stage.run("HGETALL cart:1", array(2_000_000));
    assert_eq!(big(&stage, "cart:1").callers.iter().map(|one| one.requests).sum::<u64>(), 1);
}

#[test]
fn the_values_of_modules_and_newer_commands_have_sizes() {
    let mut stage = Stage::default();
    stage.run("JSON.GET doc:1", bulk(2 << 20)).run("VCARD vectors", integer(9000));
    stage.run(&format!("HSETEX h EX 9 FIELDS 40{}", " f v".repeat(40)), integer(1));
    stage.run(&format!("MSETEX 1 m {} EX 9", "v".repeat(500)), integer(1));
    assert_eq!(big(&stage, "doc:1").value_type, Some(ValueType::Json));
    assert_eq!(
        (big(&stage, "vectors").elements, big(&stage, "h").elements),
        (Some(9000), Some(40))
    );
    assert_eq!(big(&stage, "m").bytes, Some(500));
}

#[test]
fn cached_reads_do_not_count_as_reaching_redis_and_the_longest_ttl_is_kept() {
    let mut stage = Stage::default();
    stage.run("SETEX page:1 600 v", OK).run("SETEX page:1 60 v", OK);
    for handling in [Handling::Forwarded, Handling::Cached, Handling::Cached, Handling::Coalesced] {
        stage.handling = handling;
        stage.run("GET page:1", bulk(1));
    }
    let counts = stage.snapshot().window;
    for tally in [counts.hot_keys[0].tally, counts.groups[0].tally] {
        assert_eq!((tally.cached, tally.reached_redis()), (3, 3));
    }
    for calls in [counts.calls(), counts.clients[0].calls] {
        assert_eq!((calls.cached, calls.reached_redis()), (3, 3));
    }
    assert_eq!(counts.groups[0].expiry.as_ref().unwrap().longest_ttl, 600);
}
