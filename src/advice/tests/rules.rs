//! The rules that findings offer, and how findings take the policy and the mutes into account.

use super::*;
use crate::glob::Glob;
use crate::stats::Handling;

#[test]
fn a_rule_that_is_wider_than_its_finding_says_so_and_is_a_dry_run() {
    let offered = |line: &str, reply| {
        let findings = found_in(&often(line, reply).masked(), &Context::default());
        assert!(!format!("{findings:?}").contains("example"));
        findings[0].rule.clone()
    };
    for (line, reply) in
        [("GET cart:ann@example.com", bulk(1)), ("SMEMBERS cart:ann@example.com", array(9000))]
    {
        let rule = offered(line, reply).unwrap();
        for part in ["wider than the finding", r#"keys = ["cart:*"]"#, "dry_run = true"] {
            assert!(rule.contains(part), "{rule}");
        }
    }
    let exact = offered("SMEMBERS cart:7", array(9000)).unwrap();
    assert!(!exact.contains('#') && !exact.contains("dry_run"), "{exact}");
    assert_eq!(offered("GET ann@example.com:17", bulk(1)), None, "*:* would match nearly all keys");
}

#[test]
fn no_rule_refuses_a_queue_even_when_it_does_harm() {
    for line in ["LPUSH emails job", "XADD events * a b", "ZADD schedule 1 job", "LLEN celery"] {
        let findings = found(&staged(1, 12_000, |stage, _| _ = stage.run(line, integer(1))));
        assert_eq!(findings[0].severity, Severity::Warning, "{line}");
        assert!(findings.iter().all(|finding| finding.rule.is_none()), "{findings:#?}");
    }
    let mut stage = Stage::default();
    stage.run("PING", OK).slow(&format!("EVALSHA {SCRIPT} 1 bull:mail:failed"), OK, 3000);
    assert_eq!(first(&stage, Kind::SlowCommand, SCRIPT, "web").rule, None);
}

#[test]
fn a_rule_that_the_policy_has_is_not_offered_again() {
    let stage = often("GET product:42", bulk(1));
    let offered = found(&stage).remove(0).rule.unwrap() + "dry_run = true\n";
    let with = |policy: &str| {
        let finding =
            found_in(&stage.snapshot(), &context(policy, &[], &Naming::default())).remove(0);
        (finding.rule.is_some(), finding.handling.unwrap_or_default())
    };
    let renamed = offered.replace("name = \"cache", "name = \"mine");
    let same_name = offered.replace("keys = [\"product:42\"]", "keys = [\"product:*\"]");
    for policy in [&offered, &renamed, &same_name] {
        let (is_offered, handling) = with(policy);
        assert!(!is_offered && handling.contains("is a dry run"), "{policy}{handling}");
    }
    let (is_offered, handling) = with(&renamed.replace("dry_run = true", ""));
    assert!(!is_offered && handling.contains("is in force"), "{handling}");
    assert_eq!(with(&renamed.replace("product:42", "product:43")), (true, String::new()));
}

#[test]
fn a_key_whose_requests_are_refused_is_only_a_notice() {
    let mut stage = staged(2, 24_000, |stage, _| _ = stage.run("GET k", bulk(1)));
    assert_eq!(found(&stage)[0].severity, Severity::Critical);
    stage.handling = Handling::Refused;
    stage.over(12, 4800, |stage, _| _ = stage.fail("GET k", "ERR"));
    let finding = first(&stage, Kind::HotReads, "k", "web");
    assert_eq!((finding.severity, finding.rule), (Severity::Notice, None));
    let handling = "The policy refused 100% of these requests. None of them reaches Redis.";
    assert_eq!(finding.handling.unwrap(), handling);
}

#[test]
fn refusing_a_few_requests_of_a_hot_key_does_not_withdraw_its_cure() {
    for (every, is_mentioned) in [(500, false), (20, true)] {
        let stage = staged(6, 1200, |stage, at| {
            stage.handling = Handling::Forwarded;
            stage.run("GET k", bulk(1));
            if at % every == 0 {
                stage.handling = Handling::Refused;
                stage.fail("DEL k", "ERR");
            }
        });
        let finding = first(&stage, Kind::HotReads, "k", "web");
        assert_eq!((finding.rule.is_some(), finding.handling.is_some()), (true, is_mentioned));
    }
}

#[test]
fn a_mute_hides_one_kind_for_a_key_or_its_group_whether_or_not_names_are_masked() {
    let stage = often("GET cart:ann@example.com", bulk(1));
    for (kind, subject, is_muted) in [
        (Kind::HotReads, "cart:ann@example.com", true),
        (Kind::HotReads, "cart:*", true),
        (Kind::HotReads, "*", true),
        (Kind::HotReads, "cart:bob@example.com", false),
        (Kind::HotWrites, "cart:*", false),
    ] {
        let mutes = [Mute { kind, subject: Glob::new(subject) }];
        let remote = context("", &mutes, &Naming::default());
        assert!(!format!("{remote:?}").contains("example"));
        assert_eq!(found_in(&stage.masked(), &remote).is_empty(), is_muted, "{subject}");
        let local = context("", &mutes, &Naming::default().local());
        assert_eq!(found_in(&stage.snapshot(), &local).is_empty(), is_muted, "{subject}");
    }
}
