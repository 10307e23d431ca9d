//! `keyweir check`, `keyweir explain`, and a bad policy at start-up.

use std::fs;

use super::policy;
use crate::support::{Finished, Keyweir, Redis, keyweir, keyweir_command};

const DOCS: &str = concat!(
    include_str!("../../../docs/policy.md"),
    include_str!("../../../docs/policy-checks.md")
);

/// Runs `line` beside a `policy.toml` that holds `text`.
fn beside(text: impl AsRef<[u8]>, line: &str) -> Finished {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("policy.toml"), text).unwrap();
    Finished::of(keyweir_command().args(line.split(' ')).current_dir(&directory))
}

#[test]
fn the_ready_policies_pass_without_a_warning() {
    for name in ["hot-keys", "observe", "recommended", "strict"] {
        let path = format!("{}/config/policies/{name}.toml", env!("CARGO_MANIFEST_DIR"));
        assert!(!keyweir(&["check", "--deny-warnings", &path]).success().contains(" 0 tests"));
        let dry = format!("dry_run = true\n{}", fs::read_to_string(path).unwrap());
        assert!(
            name == "observe" || beside(dry, "check --deny-warnings policy.toml").code == Some(0)
        );
    }
}

#[test]
fn the_docs_show_what_check_and_explain_print() {
    let example = DOCS.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let line = "explain --policy policy.toml --elements 12000 HGETALL user:1";
    let shown = format!("$ keyweir {line}\n{}```", beside(example, line).success());
    assert!(DOCS.contains(&shown), "{shown}");
    let checked = beside(example.replace("\"HGETALL\"", "\"HGETAL\""), "check policy.toml");
    assert_eq!((checked.code, checked.stdout.as_str()), (Some(1), ""));
    assert!(DOCS.contains(&format!("policy.toml\n{}```", checked.stderr)), "{}", checked.stderr);
}

#[test]
fn a_warning_fails_only_when_asked_to() {
    let text = policy(&["action = 'block'; commands = 'HGETALL'"]);
    let checked = beside(&text, "check policy.toml");
    assert!(checked.success().contains("1 warning") && checked.stderr.starts_with("warning: "));
    assert_eq!(beside(&text, "check --deny-warnings policy.toml").code, Some(1));
}

#[test]
fn a_closed_pipe_does_not_turn_a_failure_into_a_success() {
    let good = crate::support::project_file("config/policies/observe.toml");
    let closed = || std::io::pipe().unwrap().1;
    let mut check = keyweir_command();
    check.arg("check").arg(good).arg("missing.toml").stdout(closed()).stderr(closed());
    assert_eq!(check.status().unwrap().code(), Some(1));
}

#[test]
fn a_file_that_cannot_be_read_gets_its_cause() {
    for (bytes, name, cause) in [
        (vec![], "missing.toml", "No such file"),
        (b"\xff\xfe#\0".to_vec(), "policy.toml", "UTF-8"),
        (vec![b'#'; 2 << 20], "policy.toml", "larger than 1 MiB"),
    ] {
        let checked = beside(bytes, &format!("check {name}"));
        assert_eq!(checked.code, Some(1));
        assert!(
            checked.stderr.contains(name) && checked.stderr.contains(cause),
            "{}",
            checked.stderr
        );
    }
}

#[test]
fn explain_works_on_a_file_whose_test_fails() {
    let text = policy(&["action = 'block'; elements_over = 5"])
        + "[[test]]\ncommand = 'GET k'\nexpect = 'block'";
    let explain = |words| {
        beside(&text, &format!("explain --policy policy.toml {words}")).success().to_owned()
    };
    assert!(explain("LRANGE l 0 -1").contains("try --elements"));
    assert!(explain("LRANGE l 0 -1 --elements 9").starts_with("block: rule 'r0'"));
    assert!(explain("LRANGE l -2 -1 --elements 9").starts_with("forward"));
}

#[test]
fn explain_shows_the_command_that_a_ttl_rule_makes() {
    let text = policy(&["action = 'ttl'; keys = 'page:*'; default_ttl = '1h'"]);
    for (words, first_line) in [
        ("SET page:1 html", "ttl: rule 'r0' applies; Redis gets SET page:1 html PX 3600000"),
        (
            "MSET page:1 a k b",
            "ttl: rule 'r0' applies; Redis gets MULTI; MSET page:1 a k b; PEXPIRE page:1 3600000; EXEC",
        ),
        ("SET page:1 html NX", "forward: no enforced rule matches"),
    ] {
        let explained = beside(&text, &format!("explain --policy policy.toml {words}"));
        assert_eq!(explained.success().lines().next(), Some(first_line));
    }
}

#[test]
fn a_bad_policy_stops_start_up_with_its_line_and_cause() {
    let (redis, text) = (Redis::start(), policy(&["action = 'scan'; commands = 'GET'"]));
    let mut proxy = Keyweir::before(&redis.address()).policy(&text).spawn();
    assert_eq!(proxy.process.wait().code(), Some(1));
    let log = proxy.process.log();
    assert!(log.contains("policy.toml:4") && log.contains("`scan` cannot apply to GET"), "{log}");
}
