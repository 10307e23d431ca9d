use super::*;
use crate::clock::Moment;
use crate::resp::OversizedRequest;

fn refusal(verdict: Verdict) -> String {
    let Verdict::Block(text) = verdict else { panic!("{verdict:?}") };
    text
}

#[test]
fn commands_and_keys_match_as_documented() {
    for (conditions, blocked, passed) in [
        ("commands = 'config'", "CONFIG NOVEL", "GET config"),
        ("commands = 'CONFIG SET'", "config set a b", "CONFIG GET a"),
        ("commands = '@dangerous'", "CLIENT KILL x", "CLIENT ID"),
        ("commands = ['@all', 'SELECT']", "SELECT 1", "MULTI"),
        ("commands = '@slow'", "SET k v", "EXEC"),
        ("commands = '@transaction'", "MULTI", "SELECT 1"),
        ("commands = 'DEBUG SLEEP'", r#"debug "sleep\x00x" 1"#, "DEBUG JMAP"),
        ("commands = 'module:k2'", "K2 *", "K3 *"),
        ("commands = 'JSON.GET'; keys = 'a*'", "json.get ab $", "JSON.GET b a"),
        ("commands = 'module:JSON.GET'; keys = 'a*'", "JSON.GET ab", "JSON.GET b a"),
        ("commands = 'FT.SEARCH'; keys = 'a*'", "ft.search ab q", "FT.SEARCH b a"),
        ("commands = 'TS.QUERYINDEX'; keys = 'a=*'", "TS.QUERYINDEX a=1", "TS.QUERYINDEX b=1"),
        ("commands = 'JSON.DEBUG MEMORY'", "JSON.DEBUG MEMORY k", "JSON.DEBUG HELP"),
        ("commands = '@json'; keys = 'a*'", "JSON.MGET b a $", "GET a"),
        ("commands = '@write'", "JSON.SET k $ 1", "JSON.GET k"),
        ("scripts = 'E0E1F9FA'", "EVAL 'return 1' 0", "EVAL 'return 2' 0"),
        (
            "scripts = 'e0e1f9fa'",
            "EVALSHA_RO E0E1F9FABFC9D4800C877A703B823AC0578FF8DB 0",
            "FCALL e0e1f9fab 0",
        ),
        ("scripts = ['top*', 'Rank']", "FCALL_RO rANK 0", "FCALL ranking 0"),
        ("scripts = 'top*'", "FCALL Top10 0", "GET top10"),
        ("keys = 'a*'", "MSET b 1 a 2", "MSET b a"),
        ("keys = 'a*'", "EVAL s 1 a", "EVAL a 0 a"),
        (r"keys = '\*'", "KEYS *", "KEYS a*"),
        ("keys = '*'", "GET ''", "PING"),
        ("value_over = 3", "SET k four", "SET k two"),
    ] {
        let live = live(&[&format!("action = 'block'; {conditions}")]);
        assert!(blocks(&live, blocked) && !blocks(&live, passed), "{conditions}");
    }
}

#[test]
fn the_shortcut_for_one_key_is_right_for_every_command() {
    for command in crate::command::Command::all().filter(|&one| commands::has_one_key(one)) {
        let long = case(&format!("{command} k {}", "1 STORE ".repeat(20)));
        assert_eq!(conditions::subjects(&long.context()).collect::<Vec<_>>(), [b"k"], "{command}");
    }
}

#[test]
fn allow_wants_every_key_and_at_least_one() {
    let live = live(&["action = 'allow'; keys = 'a*'", "action = 'block'"]);
    let lines = ["MGET a1 a2", "MGET a1 b", "EVAL s 0", "PING"];
    assert_eq!(lines.map(|line| blocks(&live, line)), [false, true, true, true]);
}

#[test]
fn a_refusal_gives_the_rule_the_figures_and_the_message() {
    let big = Case { elements: Some(12_000), ..case("hgetall secret") };
    let refuse = |rule| refusal(evaluate(&live(&[rule]), &big.context()));
    let start = "ERR keyweir: HGETALL blocked by rule 'r0':";
    assert_eq!(refuse("action = 'block'"), format!("{start} the command did not run"));
    assert_eq!(
        refuse("action = 'block'; elements_over = 5000; message = \"Use\\r\\nHSCAN.\""),
        format!("{start} Use HSCAN. (12000 elements, limit 5000; the command did not run)")
    );
    let live = live(&["action = 'scan'; fallback = 'block'"]);
    let Verdict::Scan(rule) = evaluate(&live, &big.context()) else { panic!() };
    assert!(
        refusal(rule.fall_back(&big.context(), Fallback::Transaction)).contains("inside MULTI")
    );
    assert!(live.report().rules[0].fallbacks.contains(&(Fallback::Transaction, 1)));
}

#[test]
fn an_unknown_identity_never_helps_a_request_past_a_block() {
    let live = live(&[
        "action = 'allow'; users = 'default'",
        "action = 'scan'; databases = 0",
        "action = 'scan'; fallback = 'block'; users = 'ops'",
        "action = 'block'; client_names = 'cron'; databases = 7",
    ]);
    let keys = case("KEYS *");
    let context =
        RequestContext { unknown: UnknownIdentity { db: true, client: true }, ..keys.context() };
    assert!(refusal(evaluate(&live, &context)).contains("'r3'"));
}

#[test]
fn an_unknown_identity_never_helps_a_request_past_a_scan_that_falls_back_to_a_block() {
    let (scan, keys) = ("action = 'scan'; fallback = 'block'; databases = 7", case("KEYS *"));
    let context =
        RequestContext { unknown: UnknownIdentity { db: true, client: false }, ..keys.context() };
    for rules in [&[scan][..], &[scan, "action = 'allow'"]] {
        assert!(matches!(evaluate(&live(rules), &context), Verdict::Scan(_)));
    }
}

#[test]
fn needs_only_what_a_rule_within_reach_asks() {
    let live = live(&[
        "action = 'block'; elements_over = 1; dry_run = true",
        "action = 'allow'; keys = 'queue:*'",
        "action = 'block'; commands = 'SMEMBERS'; users = 'batch'; elements_over = 1",
        "action = 'block'; commands = 'GET'; rate_over = '1/s'",
        "action = 'scan'; commands = 'HGETALL'",
    ]);
    let needs = |line| live.current().needs(&case(line).context());
    let none = Needs::default();
    let dry = Needs { dry_run_elements: true, ..none };
    assert_eq!(["SMEMBERS queue:1", "HGETALL queue:1", "HKEYS h"].map(needs), [dry; 3]);
    assert_eq!(needs("SMEMBERS s"), Needs { identity: true, ..dry });
    assert_eq!(needs("GET k"), Needs { login: true, ..none });
    assert_eq!(needs("HGETALL h"), Needs { elements: true, ..dry });
    assert_eq!(matches(&live), [0; 5]);
}

#[test]
fn a_dry_file_asks_for_the_sizes_that_the_enforced_file_would() {
    let rules = text(&[
        "action = 'allow'; keys = 'queue:*'",
        "action = 'block'; commands = ['HSET', 'DEL']; elements_over = 1",
    ]);
    let [enforced, dry] = ["", "dry_run = true\n"]
        .map(|top| LivePolicy::from_text(&format!("{top}{rules}")).unwrap());
    for (line, asks) in
        [("HSET h f v", true), ("DEL h", true), ("DEL queue:1", false), ("HKEYS h", false)]
    {
        let needs = |live: &LivePolicy| live.current().needs(&case(line).context());
        assert_eq!(needs(&enforced), Needs { elements: asks, ..Needs::default() }, "{line}");
        assert_eq!(needs(&dry), Needs { dry_run_elements: asks, ..Needs::default() }, "{line}");
    }
}

#[test]
fn a_dry_run_spends_one_rate_for_each_connection_whenever_it_learns_the_size() {
    let live = live(&[
        "action = 'block'; elements_over = 5; rate_over = '1/h'; rate_per = 'connection'; dry_run = true",
    ]);
    let read = case("HGETALL h");
    let RequestContext { now, command, client, db, .. } = read.context();
    let completed =
        CompletedRequest { now, command, key: Some(b"h"), client, db, elements: Some(9) };
    for _connection in 0..3 {
        let (mut rates, mut deferred) = (ConnectionRates::default(), Vec::new());
        for elements in [Some(9), None] {
            let context = RequestContext { elements, ..read.context() };
            live.current()
                .evaluate(&context, &mut rates, &mut |rule| deferred.push(Arc::clone(rule)));
        }
        deferred[0].evaluate_deferred(&completed, &mut rates);
    }
    assert_eq!(matches(&live), [3]);
}

#[test]
fn a_client_that_is_not_logged_in_spends_no_shared_rate() {
    let (live, get) = (live(&["action = 'block'; rate_over = '1/h'"]), case("GET k"));
    for _ in 0..3 {
        evaluate(&live, &RequestContext { logged_in: false, ..get.context() });
    }
    assert_eq!([(); 2].map(|()| blocks(&live, "GET k")), [false, true]);
}

#[test]
fn a_dry_run_checks_the_size_and_then_the_rate_by_the_reply() {
    let live = live(&["action = 'block'; elements_over = 5; rate_over = '1/h'; dry_run = true"]);
    let read = case("HGETALL h");
    let RequestContext { now, command, client, db, .. } = read.context();
    for elements in [None, Some(5), Some(6), Some(7)] {
        let completed = CompletedRequest { now, command, key: Some(b"h"), client, db, elements };
        let mut deferred_rules =
            |rule: &Arc<Rule>| rule.evaluate_deferred(&completed, &mut Default::default());
        live.current().evaluate(
            &read.context(),
            &mut ConnectionRates::default(),
            &mut deferred_rules,
        );
    }
    let rule = &live.report().rules[0];
    assert_eq!((rule.matches, rule.undecided), (1, 1));
    let measured = rule.examples[0].measured.as_deref();
    assert_eq!(measured, Some("7 elements, limit 5; a rate of 2/h, limit 1/h"));
}

#[test]
fn in_a_dry_file_allow_still_exempts() {
    let rules = text(&["action = 'allow'; keys = 'a'", "action = 'block'", "action = 'block'"]);
    let live = LivePolicy::from_text(&format!("dry_run = true\n{rules}")).unwrap();
    assert!(!blocks(&live, "GET a") && !blocks(&live, "GET b"));
    assert_eq!(matches(&live), [1, 1, 1]);
}

#[test]
fn a_large_request_is_counted_once_whichever_part_shows_the_match() {
    let live = live(&[
        "action = 'block'; keys = 'first'; dry_run = true",
        "action = 'block'; keys = 'last'; dry_run = true",
        "action = 'block'; keys = 'last'",
    ]);
    let mset = case(&format!("MSET first {} last 1", "x".repeat(200)));
    let (mut large, mut rates) = (OversizedRequest::new(1000), ConnectionRates::default());
    let (start, end) = mset.request.encoded().split_at(100);
    let policy = live.current();
    let verdicts = [(start, Stage::Start), (end, Stage::End)].map(|(part, stage)| {
        large.feed(part, |_| false).unwrap();
        let context = RequestContext { request: large.outline(), stage, ..mset.context() };
        policy.evaluate(&context, &mut rates, &mut |_| {}).verdict
    });
    assert!(matches!(verdicts, [Verdict::Forward, Verdict::Block(_)]));
    assert_eq!(matches(&live), [1, 1, 1]);
}

#[test]
fn examples_are_the_latest_distinct_ones() {
    let live = live(&["action = 'block'"]);
    for (second, key) in (0..30).chain([29, 25]).enumerate() {
        let get = case(&format!("GET {key}"));
        evaluate(
            &live,
            &RequestContext { now: Moment(second as u64 * 1_000_000), ..get.context() },
        );
    }
    let examples = live.report().rules.remove(0).examples;
    let keys: Vec<_> = examples.into_iter().filter_map(|example| example.key).collect();
    assert_eq!(keys.join(&b' '), b"25 29 28 27 26 24 23 22 21 20");
}

#[test]
fn an_argument_is_shown_as_a_key_only_if_the_table_or_the_rule_takes_it_for_one() {
    for (conditions, line, key) in [
        ("commands = 'module:LOGIN'", "LOGIN hunter2", None),
        ("commands = 'JSON.GET'; keys = '*'", "JSON.GET k", Some(&b"k"[..])),
        ("commands = 'KEYS'", "KEYS k", Some(b"k")),
    ] {
        let live = live(&[&format!("action = 'block'; {conditions}")]);
        assert!(blocks(&live, line));
        assert_eq!(live.report().rules[0].examples[0].key.as_deref(), key, "{line}");
    }
}

/// `explain` goes rule by rule, so this shows that the index drops no rule that matches.
#[test]
fn the_proxy_and_explain_agree_on_random_policies() {
    const CONDITIONS: [&[&str]; 7] = [
        &["commands = 'GET'", "commands = ['MGET', 'KEYS']", "commands = ['A.B', '@hash']"],
        &[
            "keys = 'a*'",
            "keys = ['*b', 'ba']",
            "keys = 'a?b'",
            "keys = ['*bb*', 'a*a*']",
            "keys = ['', '*ab*']",
            "keys = '[ab]b*a'",
        ],
        &["users = 'a'", "users = '*ba*'", "users = ['ab*', '*a']"],
        &["client_names = ''", "client_names = 'b?'"],
        &["databases = 1", "databases = [0, 257]"],
        &["client_addresses = '10.0.0.0/15'", "client_addresses = ['::ffff:10.2.0.1', 'a00::/8']"],
        &["value_over = 4", "value_over = 6"],
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let word = |random: &mut fastrand::Rng| -> String {
        (0..random.usize(..4)).map(|_| random.char('a'..='b')).collect()
    };
    let mut deciding_rules = std::collections::BTreeSet::new();
    for count in [1, 2, 3, 5, 8, 20, 50, 130, 300] {
        let rule = |_| {
            let mut fields = vec![["action = 'allow'", "action = 'block'"][random.usize(..2)]];
            for choices in CONDITIONS {
                fields.extend(random.choice(choices).filter(|_| random.usize(..count + 2) > 1));
            }
            fields.join("; ")
        };
        let text = text(&(0..count).map(rule).collect::<Vec<_>>());
        let (file, live) =
            (PolicyFile::parse("", &text).unwrap(), LivePolicy::from_text(&text).unwrap());
        let mut expected = vec![0; count];
        for _ in 0..300 {
            let name = random.choice(["GET", "MGET", "KEYS", "HGETALL", "a.b", "PING"]).unwrap();
            let address = random.choice(["10.1.0.1", "::ffff:10.2.0.1", "a00::1", "unix"]).unwrap();
            let case = Case {
                client: Arc::new(Client {
                    user: word(&mut random).into(),
                    name: word(&mut random).into(),
                    ..Client::new(address.parse().ok())
                }),
                db: random.choice([0, 1, 257]).unwrap(),
                value_size: Some(random.u64(..10)),
                ..case(&format!("{name} '{}' '{}'", word(&mut random), word(&mut random)))
            };
            let explanation = case.explain(file.rules());
            if explanation.deciding_rule.is_some() {
                expected[explanation.steps.len() - 1] += 1;
                deciding_rules.insert(explanation.steps.len());
            }
            evaluate(&live, &case.context());
        }
        assert_eq!(matches(&live), expected, "{text}");
    }
    assert!(
        deciding_rules.len() > 20 && deciding_rules.last() > Some(&index::CHUNK_LEN),
        "{deciding_rules:?}"
    );
}

#[test]
fn every_refusal_by_a_rate_has_the_same_text() {
    let live = live(&["action = 'block'; rate_over = '1/h'; value_over = 1"]);
    assert!(!blocks(&live, "SET k first"));
    for line in ["SET k second", "SET k and-a-third"] {
        assert_eq!(
            refusal(evaluate(&live, &case(line).context())),
            "ERR keyweir: SET blocked by rule 'r0': over the rate limit of 1/h; the command did not run"
        );
    }
    let measured = live.report().rules.remove(0).examples.remove(0).measured.unwrap();
    assert!(measured.ends_with("a rate of 3/h, limit 1/h"), "{measured}");
}

#[test]
fn a_masked_example_names_only_a_key_that_is_big_or_in_repeated_use() {
    let thresholds = crate::stats::Thresholds::default();
    assert_eq!(
        (examples::BIG_BYTES, examples::BIG_ELEMENTS),
        (thresholds.big_bytes.as_usize(), thresholds.big_elements)
    );
    assert_eq!(examples::REPEATED_USE, crate::stats::REPEATED_USE);
    let naming = crate::key::Naming::default();
    let sized = |line, elements, value_size| Case { elements, value_size, ..case(line) };
    for (case, times, shown) in [
        (case("DEL reset:a8Kx9Qp2"), 9, None),
        (case("DEL cart"), 10, Some("cart")),
        (sized("HGETALL cart", Some(4_999), None), 1, None),
        (sized("HGETALL cart", Some(5_000), None), 1, Some("cart")),
        (sized("DEL token cart", Some(5_000), None), 1, None),
        (sized("SET page v", None, Some(10 << 10)), 1, Some("page")),
        (sized("MSET token v page v", None, Some(10 << 10)), 1, None),
        (sized("EVAL source 1 token", None, Some(10 << 10)), 1, None),
        (case("KEYS session:*"), 1, Some("session:*")),
        (sized("KEYS reset:a8Kx9Qp2*", Some(9_000), None), 1, None),
    ] {
        let live = live(&["action = 'block'"]);
        (0..times).for_each(|_| drop(evaluate(&live, &case.context())));
        let example = live.report().rules.remove(0).examples.remove(0);
        assert_eq!(example.shown_key(&naming).as_deref(), shown, "{example:?}");
        assert!(example.shown_key(&naming.local()).is_some());
    }
}

#[test]
fn an_example_names_a_script_by_its_sha() {
    let live = live(&["action = 'block'"]);
    assert!(blocks(&live, "EVAL 'return 1' 0"));
    let script = live.report().rules.remove(0).examples.remove(0).script;
    assert_eq!(script.unwrap(), b"e0e1f9fabfc9d4800c877a703b823ac0578ff8db");
}

#[test]
fn the_policy_knows_what_its_enforced_rules_can_do_to_each_command() {
    let live = live(&[
        "action = 'block'; commands = ['HGETALL', 'GET']; keys = 'a'; dry_run = true",
        "action = 'scan'; commands = ['HGETALL', 'HKEYS']; elements_over = 9",
        "action = 'scan'; commands = 'HKEYS'; elements_over = 5; fallback = 'block'",
        "action = 'block'; commands = 'SET'; keys = 'a'",
    ]);
    let policy = live.current();
    let effects = |name| {
        let command = crate::command::Command::named(name).unwrap();
        let effects = [Policy::scans, Policy::may_refuse, Policy::refuses_by_key];
        (effects.map(|effect| effect(&policy, command)), policy.element_limits_for(command))
    };
    assert_eq!(effects("get"), ([false; 3], &[][..]));
    assert_eq!(effects("hgetall"), ([true, false, false], &[9][..]));
    assert_eq!(effects("hkeys"), ([true, true, false], &[5, 9][..]));
    assert_eq!(effects("set"), ([false, true, true], &[][..]));
}

#[test]
fn the_digest_tells_rules_apart_only_by_action_and_conditions() {
    let digest = |rule: &str| live(&[rule]).report().rules[0].digest;
    let rule = "action = 'block'; commands = ['GET', 'SET']; keys = ['a', 'b']; rate_over = '1/s'";
    for (from, to, is_same) in [
        ("'GET', 'SET'", "'set', 'get'", true),
        ("'a', 'b'", "'b', 'a'", true),
        ("'1/s'", "'9/m'; dry_run = true; message = 'No.'; expires = 2999-01-01T00:00:00Z", true),
        ("'1/s'", "'1/s'; rate_per = 'key'", false),
        ("'1/s'", "'1/s'; users = 'a'", false),
        ("'a', 'b'", "'a'", false),
        ("'SET'", "'DEL'", false),
        ("block", "allow", false),
    ] {
        assert_eq!(digest(&rule.replace(from, to)) == digest(rule), is_same, "{to}");
    }
}
