use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;

use tempfile::NamedTempFile;

use super::*;
use crate::clock::Moment;
use crate::key::Naming;

const NO_KEYS: &str = "action = 'block'; commands = 'KEYS'";
const NO_GET: &str = "action = 'block'; commands = 'GET'";

fn loaded(rules: &[&str]) -> (NamedTempFile, LivePolicy) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text(rules)).unwrap();
    let live = LivePolicy::load(file.path(), Naming::default()).unwrap();
    (file, live)
}

fn poll(live: &LivePolicy, times: usize) {
    (0..times).for_each(|_| live.poll());
}

#[test]
fn a_valid_half_of_a_file_that_is_being_written_is_never_used() {
    let (file, live) = loaded(&[NO_GET, NO_KEYS]);
    for (part, polls) in [(String::new(), 6), (text(&[NO_GET]), 1), (text(&[NO_GET, NO_KEYS]), 9)] {
        fs::write(&file, part).unwrap();
        poll(&live, polls);
        assert!(blocks(&live, "KEYS *"));
    }
    assert_eq!(live.report().reloads, 0);
    fs::write(&file, text(&[NO_GET])).unwrap();
    poll(&live, 2);
    assert!(!blocks(&live, "KEYS *"));
    fs::write(&file, "").unwrap();
    poll(&live, 7);
    assert_eq!((live.report().rules.len(), live.report().reloads), (0, 2));
}

#[test]
fn a_policy_from_a_pipe_stays_in_force() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(text(&[NO_KEYS]).as_bytes()).unwrap();
    drop(writer);
    let path = format!("/dev/fd/{}", reader.as_raw_fd());
    let live = LivePolicy::load(path.as_ref(), Naming::default()).unwrap();
    poll(&live, 9);
    live.reload();
    assert!(blocks(&live, "KEYS *"));
}

#[test]
fn a_bad_or_missing_file_fails_once_and_keeps_the_last_good_policy() {
    let (file, live) = loaded(&[NO_KEYS]);
    let good = live.report();
    fs::write(&file, "[[test]]\ncommand = 'KEYS *'\nexpect = 'block'").unwrap();
    poll(&live, 9);
    assert!(live.report().last_error.unwrap().contains(":2: test failed"));
    fs::remove_file(&file).unwrap();
    poll(&live, 9);
    let bad = live.report();
    assert_eq!((bad.last_reload_successful, bad.reload_failures, bad.hash), (false, 2, good.hash));
    assert!(blocks(&live, "KEYS *"));
    fs::write(&file, text(&[NO_KEYS])).unwrap();
    poll(&live, 2);
    assert!(live.report().last_reload_successful);
}

#[test]
fn every_kind_of_bucket_outlives_a_reload() {
    for per in ["rule", "key", "connection"] {
        let rule = format!("{NO_GET}; rate_over = '1/h'; rate_per = '{per}'");
        let ((file, live), get, mut rates) = (loaded(&[&rule]), case("GET k"), Default::default());
        assert!(matches!(
            live.current().evaluate(&get.context(), &mut rates, &mut |_| {}).verdict,
            Verdict::Forward
        ));
        fs::write(&file, text(&[NO_KEYS]).replace("r0", "new") + &text(&[rule + "; keys = 'k'"]))
            .unwrap();
        live.reload();
        let policy = live.current();
        let verdict = policy.evaluate(&get.context(), &mut rates, &mut |_| {}).verdict;
        assert!(matches!(verdict, Verdict::Block(_)), "{per}");
        assert_eq!(matches(&live), [0, 1]);
    }
}

#[test]
fn counts_outlive_a_reload_but_not_the_end_of_a_dry_run() {
    let (file, live) = loaded(&[NO_KEYS, &format!("{NO_GET}; dry_run = true")]);
    assert!(blocks(&live, "KEYS *") && !blocks(&live, "GET k"));
    fs::write(&file, text(&[NO_KEYS, NO_GET])).unwrap();
    live.reload();
    assert_eq!(matches(&live), [1, 0]);
}

#[test]
fn a_simulator_counts_what_a_log_cannot_decide_apart() {
    let rules = text(&[
        "action = 'block'; commands = 'GET'; users = 'default'",
        "action = 'block'; elements_over = 5; dry_run = true",
        "action = 'block'; rate_over = '1/h'; rate_per = 'connection'",
    ]);
    let mut simulator = PolicySimulator::new(&PolicyFile::parse("", &rules).unwrap());
    for (connection, line) in [(1, "GET k"), (2, "GET k"), (1, "HGETALL h")] {
        let case = case(line);
        simulator.evaluate(connection, Default::default(), &case.request.view(), &case.client, 0);
    }
    let counts = simulator.report().rules.into_iter().map(|rule| (rule.matches, rule.undecided));
    assert_eq!(counts.collect::<Vec<_>>(), [(0, 2), (0, 1), (1, 0)]);
    assert!(simulator.notes()[0].contains("`users` of rule 'r0'") && simulator.notes().len() == 2);
}

#[test]
fn a_rule_stops_matching_when_it_expires_and_then_costs_nothing() {
    let (_file, live) =
        loaded(&[&format!("{NO_GET}; expires = 2999-01-01T01:00:00+01:00"), NO_KEYS]);
    let (get, end) = (case("GET k"), Moment(32_472_144_000_000_000));
    let is_blocked = |now| {
        matches!(evaluate(&live, &RequestContext { now, ..get.context() }), Verdict::Block(_))
    };
    assert_eq!([Moment(end.0 - 1), end].map(is_blocked), [true, false]);
    for (now, is_watched) in [(Moment(end.0 - 1), true), (end, false)] {
        live.retire_expired_rules(now);
        assert_eq!(live.current().watches(get.context().command), is_watched);
    }
    assert!(blocks(&live, "KEYS *"));
    let report = live.report();
    assert_eq!(
        (report.rules[0].expires, report.reloads, matches(&live)),
        (Some(end), 0, vec![1, 1])
    );
}
