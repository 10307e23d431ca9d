//! The policy that `keyweir suggest` prints always loads, whatever the traffic was.

use super::*;
use crate::client::Client;
use crate::policy::{Action, PolicyFile};
use crate::resp::Shape;

const INCIDENTS: usize = 14;

fn run(stage: &mut Stage, line: &str, key: &[u8], reply: Shape) {
    let words = line.split(' ').map(|word| if word == "KEY" { key } else { word.as_bytes() });
    stage.call_words(&Vec::from_iter(words), Some(reply), None);
}

/// Stages one kind of trouble on `key`, or on a group whose name starts with it.
fn stage_incident(stage: &mut Stage, incident: usize, key: &[u8]) {
    let mut repeat = |steps, lines: &[&str], reply| {
        stage.over(1, steps, |stage, _| lines.iter().for_each(|line| run(stage, line, key, reply)));
    };
    let member = |at: u64| [key, format!(":{at}").as_bytes()].concat();
    match incident {
        0 => repeat(600, &["GET KEY"], bulk(9)),
        1 => repeat(200, &["GET KEY", "GET KEY", "GET KEY", "INCR KEY"], integer(1)),
        2 => repeat(300, &["LPUSH KEY job", "RPOP KEY"], integer(1)),
        3 => repeat(12, &["HGETALL KEY"], array(20_000)),
        4 => repeat(2, &["ZRANGEBYSCORE KEY 0 9", "KEYS KEY"], array(20_000)),
        5 => repeat(1, &["SCARD KEY", "DEL KEY"], integer(9000)),
        6 => repeat(1, &[&format!("SET KEY {}", "v".repeat(300_000))], OK),
        7 => {
            repeat(30, &["GET KEY"], NULL);
            repeat(30, &["SET KEY v"], OK);
        }
        8 => stage.over(1, 600, |stage, at| {
            run(stage, "GET KEY", &member(at), if at % 20 == 0 { bulk(1) } else { NULL });
        }),
        9 => stage.over(1, 1200, |stage, at| run(stage, "SETEX KEY 600 v", &member(at), OK)),
        10 => stage.over(1, 30, |stage, at| {
            run(stage, "SET KEY v EX 90", &member(at), OK);
            run(stage, "SET KEY v", &member(at), OK);
        }),
        11 => _ = stage.run("PING", OK).slow(&format!("EVALSHA {SCRIPT} 0"), OK, 3000),
        12 => _ = stage.run("PING", OK).slow("FCALL monthly_report 0", OK, 3000),
        _ => stage.over(12, 120, |stage, _| run(stage, "SADD KEY a", key, integer(100))),
    }
    stage.wait(4000);
}

/// The draft passes its checks, also once its reader has enforced every rule.
#[track_caller]
fn checked_draft(snapshot: &Snapshot, context: &Context) -> (String, PolicyFile) {
    let text = draft_policy(snapshot, &Thresholds::default(), context);
    let parse = |text: &str| {
        PolicyFile::parse("draft", text).unwrap_or_else(|error| panic!("{error}\n{text}"))
    };
    let file = parse(&text);
    parse(&text.replace("\ndry_run = true\n", "\n"));
    assert_eq!(file.test_count(), file.rules().len(), "{text}");
    for rule in file.rules() {
        let can_refuse = matches!(rule.action, Action::Block | Action::Delay);
        assert!(rule.dry_run || !(can_refuse || rule.action == Action::Ttl), "{text}");
        assert_eq!(rule.expires().is_some(), can_refuse, "{text}");
    }
    (text, file)
}

#[test]
fn each_incident_gets_its_rule_with_a_readable_name_and_no_warning() {
    let expected: [&[&str]; INCIDENTS] = [
        &["cache-shop-item"],
        &["coalesce-shop-item"],
        &["job-queues"],
        &["scan-hgetall-shop-item"],
        &["limit-zrangebyscore-shop-item", "scan-keys"],
        &["unlink-del"],
        &["limit-set-shop-item"],
        &["lease-shop-item"],
        &["delay-get-shop-item"],
        &["jitter-shop-item"],
        &["expire-shop-item"],
        &["throttle-0123456789ab"],
        &["throttle-monthly-report"],
        &["cap-sadd-shop-item"],
    ];
    for (incident, names) in expected.into_iter().enumerate() {
        let mut stage = Stage::default();
        stage_incident(&mut stage, incident, b"shop:item");
        let (text, file) = checked_draft(&stage.snapshot(), &Context::default());
        assert_eq!(Vec::from_iter(file.rules().iter().map(|rule| &rule.name)), names, "{text}");
        assert_eq!(file.warnings(), "");
    }
}

#[test]
fn without_findings_the_draft_is_an_empty_policy() {
    let in_force = context("[[rule]]\nname = 'mine'\naction = 'allow'", &[], &Naming::default());
    let (text, file) = checked_draft(&Snapshot::default(), &in_force);
    assert!(file.rules().is_empty() && text.contains("no finding"), "{text}");
    assert!(text.contains("mine."), "{text}");
}

#[test]
fn of_two_rules_that_decide_the_same_requests_one_is_left_out() {
    let mut stage = Stage::default();
    [7, 0].into_iter().for_each(|incident| stage_incident(&mut stage, incident, b"page"));
    let (text, file) = checked_draft(&stage.snapshot(), &Context::default());
    assert!(file.rules().len() == 1 && text.contains("This needs no action"), "{text}");

    // A key that does harm is offered both rules.
    stage.over(1, 60_000, |stage, _| _ = stage.run("GET page", bulk(1)));
    let (text, file) = checked_draft(&stage.snapshot(), &Context::default());
    assert!(file.rules().len() == 1 && text.contains("'lease-page'"), "{text}");
}

#[test]
fn any_names_in_any_fleet_give_a_policy_that_loads() {
    let pieces =
        b"a,B,page,queue,lock,7,:,:,-,_, ,*,?,[,],\\,\\x41,\",',''',#,\n,\r,\t,\0,\x7f,\xff,\
                   \xc3\xa9,\xe2\x80\xa8,^,$,{,},ann@example.com,\n[[rule]]\n,KEY";
    let pieces = Vec::from_iter(pieces.split(|&byte| byte == b','));
    let mut rules = 0;
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut name = || -> Vec<u8> {
            let length = if random.u8(..20) == 0 { 200 } else { random.usize(..6) };
            (0..length).flat_map(|_| pieces[random.usize(..pieces.len())]).copied().collect()
        };
        let (keys, client) = ([name(), name(), name()], name());
        let (mut total, mut fleet) = (Snapshot::default(), Context::default());
        for _ in 0..random.usize(1..3) {
            let client = Client { name: client.clone(), ..Client::new(None) }.into();
            let mut stage = Stage { client, ..Stage::default() };
            for _ in 0..4 {
                stage_incident(&mut stage, random.usize(..INCIDENTS), &keys[random.usize(..3)]);
            }
            total.merge(&if seed % 2 == 0 { stage.snapshot() } else { stage.masked() });
            fleet.merge(&context("", &[], &Naming::default()));
        }
        let (text, file) = checked_draft(&total, &fleet);
        assert!(seed % 2 == 0 || !text.contains("ann@example.com"), "{text}");
        found_in(&total, &fleet);
        rules += file.rules().len();
    }
    assert!(rules > 80, "only {rules} rules were drafted");
}
