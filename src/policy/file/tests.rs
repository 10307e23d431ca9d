use std::collections::BTreeSet;

use serde_json::Value;

use super::*;
use crate::policy::Action;

const DOCS: &str = concat!(
    include_str!("../../../docs/policy.md"),
    include_str!("../../../docs/policy-checks.md"),
    include_str!("../../../docs/policy-sizes.md"),
    include_str!("../../../docs/policy-hot-keys.md"),
    include_str!("../../../docs/policy-ttl.md"),
);

fn parse(text: &str) -> Result<PolicyFile, Rejected> {
    PolicyFile::parse("p.toml", text)
}

/// A rule named `name`, with fields parted by semicolons.
fn rule(name: &str, fields: &str) -> String {
    format!("[[rule]]\nname = '{name}'\n{}\n", fields.replace("; ", "\n"))
}

fn warnings(text: &str) -> String {
    parse(text).unwrap().warning_lines().collect()
}

#[test]
fn an_error_shows_the_line_a_caret_and_the_fix() {
    let text = rule("a", "action = 'block'; commands = ['GET', 'hgetal']");
    let rejected = parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap_err();
    let expected = r#"unknown command "HGETAL"
 --> p.toml:4:20
  |
4 | commands = ['GET', 'hgetal']
  |                    ^^^^^^^^
  |
  = help: did you mean HGETALL?"#;
    assert_eq!(rejected.to_string(), expected);
    assert_eq!(rejected.summary(), r#"p.toml:4: unknown command "HGETAL"; did you mean HGETALL?"#);
}

#[test]
fn each_mistake_in_a_rule_is_named() {
    for (fields, expected) in [
        ("commands = 'GET'", "p.toml:1: missing field `action`"),
        ("action = 'blok'", "did you mean block?"),
        ("action = 'deny'", "use one of: allow, block, scan, unlink"),
        ("action = ['block']", "cannot take a list"),
        ("action = 'block'; comands = 'GET'", "did you mean commands?"),
        ("action = 'block'; commands = []", "`commands` is empty"),
        ("action = 'block'; commands = ''", "unknown command"),
        ("action = 'block'; commands = 'KEYS, GET'", "is not one command"),
        ("action = 'block'; commands = 'CONFIG SETT'", "did you mean CONFIG SET?"),
        ("action = 'block'; commands = 'CONFIG.SET'", "did you mean CONFIG SET?"),
        ("action = 'block'; commands = 'GET user:1'", "use `keys`"),
        ("action = 'block'; commands = 'KEYS *'", "write KEYS alone"),
        ("action = 'block'; commands = 'JSON.*'", "is not one command"),
        (r#"action = 'block'; commands = "\u001b[31m""#, r"module:\u{1b}[31M"),
        ("action = 'block'; commands = 'FROBNICATE'", "\"module:FROBNICATE\""),
        ("action = 'block'; commands = '@dangerus'", "did you mean @dangerous?"),
        ("action = 'block'; commands = 'dangerous'", "did you mean @dangerous?"),
        ("action = 'scan'; commands = ['KEYS', 'GET']", "`scan` cannot apply to GET"),
        ("action = 'scan'; commands = 'JSON.GET'", "`scan` cannot apply to JSON.GET"),
        ("action = 'unlink'; commands = '@hash'", "`unlink` cannot apply to @hash"),
        ("action = 'block'; commands = 'GET'; elements_over = 1", "cannot apply to GET"),
        ("action = 'block'; commands = 'PING'; keys = '*'", "`keys` cannot apply to PING"),
        ("action = 'block'; elements_over = -1", "not a whole number"),
        ("action = 'block'; elements_over = 5.000", "not a whole number"),
        ("action = 'block'; value_over = '1 mbit'", "not a size"),
        ("action = 'block'; rate_over = 100", "not a rate"),
        ("action = 'block'; rate_per = 'key'", "`rate_per` needs `rate_over`"),
        ("action = 'block'; fallback = 'block'", "`fallback` needs `action = \"scan\"`"),
        ("action = 'block'; client_addresses = '10.0.0.0/33'", "not an IP address"),
        ("action = 'block'; dry_run = 'maybe'", "use one of: true, false"),
        ("action =\u{a0}'block'", "this is U+00A0"),
        ("action = 'block'; expires = 2027-01-15", "not a date and time with an offset"),
        ("action = 'block'; expires = 2027-01-15T09:00:00", "such as 2027-01-15T09:00:00Z"),
        ("action = 'block'; expires = '1h'", "not a date and time with an offset"),
        ("action = 'block'; scripts = 'return 1'", "neither a script's SHA-1 nor"),
        ("action = 'block'; scripts = ''", "neither a script's SHA-1 nor"),
        ("action = 'block'; scripts = 'top'; commands = 'GET'", "`scripts` cannot apply to GET"),
        ("action = 'cache'; commands = ['GET', 'SET']", "p.toml:4: `cache` cannot apply to SET"),
        ("action = 'cache'; commands = 'TTL'", "`cache` cannot apply to TTL"),
        ("action = 'coalesce'; commands = 'SRANDMEMBER'", "cannot apply to SRANDMEMBER"),
        ("action = 'cache'; max_age = 0", "p.toml:4: `max_age` must be from 1ms to 1m"),
        ("action = 'cache'; max_age = '61s'", "`max_age` must be from 1ms to 1m"),
        ("action = 'cache'; max_age = 5", "not a duration"),
        ("action = 'cache'; elements_over = 5", "`cache` cannot have `elements_over`"),
        ("action = 'coalesce'; max_age = '1s'", "`max_age` needs `action = \"cache\"`"),
        ("action = 'block'; max_wait = '1s'", "needs `action = \"delay\"` or `action = \"lease\"`"),
        ("action = 'delay'", "p.toml:3: `delay` needs `rate_over`"),
        ("action = 'delay'; rate_over = '1/s'; max_wait = '0s'", "`max_wait` must be from 1ms"),
        ("action = 'lease'", "`lease` needs `keys`"),
        ("action = 'lease'; keys = 'a'; commands = 'HGET'", "`lease` cannot apply to HGET"),
        ("action = 'lease'; keys = 'a'; rate_over = '1/s'", "`lease` cannot have `rate_over`"),
        ("action = 'ttl'; default_ttl = '1h'", "p.toml:3: `ttl` needs `keys`"),
        (
            "action = 'ttl'; keys = 'a'; keep_ttl = false",
            "needs `default_ttl`, `keep_ttl` or `jitter`",
        ),
        ("action = 'ttl'; keys = 'a'; default_ttl = 0", "p.toml:5: `default_ttl` must be at least"),
        ("action = 'ttl'; keys = 'a'; default_ttl = '200y'", "less than 100 years"),
        ("action = 'ttl'; keys = 'a'; default_ttl = '1h'; keep_ttl = true", "choose one"),
        ("action = 'ttl'; keys = 'a'; jitter = '51%'", "p.toml:5: `jitter` must be more than 0%"),
        ("action = 'ttl'; keys = 'a'; jitter = 'nan%'", "at most 50%"),
        ("action = 'ttl'; keys = 'a'; jitter = 0.2", "not a percentage"),
        (
            "action = 'ttl'; keys = 'a'; jitter = '9%'; commands = 'HSET'",
            "`ttl` cannot apply to HSET",
        ),
        ("action = 'ttl'; keys = 'a'; keep_ttl = true; commands = 'MSET'", "cannot apply to MSET"),
        ("action = block", "p.toml:3: "),
    ] {
        let rejected = parse(&rule("a", fields)).unwrap_err();
        assert!(rejected.summary().contains(expected), "{fields}: {}", rejected.summary());
    }
}

#[test]
fn each_mistake_in_a_file_is_named() {
    let allow = rule("a", "action = 'allow'");
    let many: String = (0..1001).map(|n| rule(&n.to_string(), "action = 'allow'")).collect();
    for (text, expected) in [
        (allow.repeat(2), "p.toml:5: duplicate rule name 'a'"),
        (allow.replace("[rule]", "[rules]"), "did you mean rule?"),
        (allow.replace("[[rule]]", ""), "start each rule with a line `[[rule]]`"),
        (many, "more than 1000 entries"),
        ("[[test]]\ncommand = 'GETT k'\nexpect = 'forward'".into(), "did you mean GET?"),
        ("[[test]]\ncommand = 'GET k'\nexpect = 'block'".into(), "expected block, got forward"),
        (
            format!("{allow}[[test]]\ncommand = 'GET k'\nexpect = 'allow'\nrule = 'b'"),
            "unknown rule",
        ),
    ] {
        let rejected = parse(&text).unwrap_err();
        assert!(rejected.summary().contains(expected), "{}", rejected.summary());
    }
}

#[test]
fn a_config_file_in_place_of_a_policy_is_not_quoted() {
    let text = format!("\nmask_secret = '31337'\n{}", rule("a", "action = 'allow'"));
    let error = parse(&text).unwrap_err().to_string();
    assert!(error.starts_with("p.toml:2: ") && error.contains("--config"), "{error}");
    assert!(!error.contains("31337"), "{error}");
}

#[test]
fn one_run_finds_every_mistake() {
    let text = rule("a", "action = 'blok'; keyz = 'k'") + &rule("b", "commands = 'GETT'");
    assert_eq!(parse(&text).unwrap_err().to_string().matches(" --> ").count(), 4);
}

#[test]
fn no_part_of_a_file_causes_a_panic() {
    let text = rule("é", "action = 'block'; keys = ['ü*', \"\\t\"]; [[test]]; command = 'GET ü'");
    let cuts = text.char_indices().map(|(at, _)| parse(&text[..at]));
    assert!(cuts.filter(Result::is_err).count() > text.len() / 2);
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let meaning = |text: &str| {
        let rules = parse(text).unwrap().rules;
        format!(
            "{:?}",
            rules.into_iter().map(|rule| Definition { span: 0..0, ..rule }).collect::<Vec<_>>()
        )
    };
    let clean = rule(
        "a",
        "action = 'block'; commands = ['CONFIG SET']; value_over = '1mb'; databases = [1]; \
         rate_over = '5/m'; dry_run = true; message = 'a b'; \
         expires = 2999-01-01T00:00:00Z",
    );
    for (from, to) in [
        ("[[rule]]", "\u{feff}[[rule]]"),
        ("[[rule]]", "[rule]"),
        ("\n", "\r\n"),
        ("\n", " \n\n"),
        ("['CONFIG SET']", "' config  set '"),
        ("CONFIG SET", "config|set"),
        ("1mb", "1 MB"),
        ("'1mb'", "1_048_576"),
        ("[1]", "'1'"),
        ("block", "BLOCK"),
        ("2999-01-01T00:00:00Z", "2999-01-01 02:00:00+02:00"),
        ("2999-01-01T00:00:00Z", "'2999-01-01t00:00z'"),
        ("5/m", "5 / min"),
        ("true", "'True'"),
        ("'a b'", "'''\r\na\r\n  b\r\n'''"),
    ] {
        assert_eq!(meaning(&clean.replace(from, to)), meaning(&clean), "{to:?}");
    }
    let hash = |text: &str| parse(text).unwrap().hash;
    assert_eq!(hash(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), hash(&clean));
    assert_ne!(hash(&clean.replace("1mb", "2mb")), hash(&clean));
}

#[test]
fn warns_of_a_rule_only_if_it_is_really_shadowed() {
    for (first, second, is_shadowed) in [
        ("action = 'allow'", "commands = 'KEYS'", true),
        ("action = 'block'; commands = '@admin'", "commands = 'CONFIG SET'", true),
        ("action = 'allow'; keys = 'a:*'", "commands = 'GET'; keys = 'a:b:*'", true),
        ("action = 'allow'; keys = 'a:*'", "commands = 'MGET'; keys = 'a:b:*'", false),
        ("action = 'block'; keys = 'a:b:*'", "keys = 'a:*'", false),
        ("action = 'block'; elements_over = 5", "elements_over = 9", true),
        ("action = 'block'; elements_over = 9", "elements_over = 5", false),
        ("action = 'scan'", "commands = 'HGETALL'; elements_over = 5", true),
        (
            "action = 'allow'; client_addresses = '10.0.0.0/8'",
            "client_addresses = '10.1.1.1'",
            true,
        ),
        ("action = 'cache'; keys = 'a*'", "commands = 'GET'; keys = 'ab'", true),
        ("action = 'cache'; keys = 'a*'", "commands = 'MGET'; keys = 'ab'", false),
        ("action = 'ttl'; keys = '*'; keep_ttl = true", "commands = 'SET'; keys = 'a'", false),
        ("action = 'allow'; scripts = 'top'", "scripts = 'rank'", false),
        ("action = 'allow'; expires = 2999-01-01T00:00:00Z", "commands = 'KEYS'", false),
        ("action = 'allow'; users = 'a'", "commands = 'KEYS'", false),
        ("action = 'allow'; dry_run = true", "commands = 'KEYS'", false),
        ("action = 'block'; rate_over = '1/s'", "commands = 'KEYS'", false),
    ] {
        let text = rule("a", first) + &rule("b", &format!("action = 'block'; {second}"));
        assert_eq!(warnings(&text).contains("'b' is shadowed by 'a'"), is_shadowed, "{text}");
    }
}

#[test]
fn warns_of_what_is_rarely_meant() {
    for (fields, expected) in [
        ("commands = ['HGETALL', 'SMEMBERS']", "blocks HGETALL and SMEMBERS unconditionally"),
        ("commands = '@set'; keys = '*'", "blocks SMEMBERS unconditionally"),
        ("keys = 'a[_-]b'", "put the `-` first"),
        ("scripts = 'e0e1'", "at least six digits"),
        ("keys = 'a'; expires = 2020-01-01T00:00:00Z", "'a' expired at 2020-01-01T00:00:00Z"),
        ("keys = '^user:.*'", "not a regular expression"),
        ("keys = 'a:*, b:*'", "the comma is part of it"),
        ("commands = ['GET', 'HGETALL']; elements_over = 1", "cannot apply to GET"),
    ] {
        let found = warnings(&rule("a", &format!("action = 'block'; {fields}")));
        assert!(found.contains(expected), "{fields}: {found}");
    }
}

#[test]
fn going_back_to_a_dry_run_fails_no_test() {
    let block = rule("a", "commands = 'KEYS'; action = 'block'");
    let test = |expect| format!("[[test]]\ncommand = 'KEYS *'\nexpect = '{expect}'\n");
    assert_eq!(warnings(&format!("dry_run = true\n{block}{}", test("block"))), "");
    assert_eq!(warnings(&format!("{block}dry_run = true\n{}", test("forward"))), "");
    assert!(warnings(&format!("{block}dry_run = true\n{}", test("block"))).contains("only when"));
    assert!(
        warnings(&format!("dry_run = true\n{block}{}", test("forward"))).contains("only while")
    );
    assert!(parse(&format!("dry_run = true\n{block}{}", test("scan"))).is_err());
    let scan = rule("b", "commands = 'KEYS'; action = 'scan'; dry_run = true");
    let both = format!("{block}dry_run = true\n{scan}{}", test("scan"));
    assert!(warnings(&both).contains("only when rule 'b'"));
}

#[test]
fn a_test_with_if_enforced_passes_whether_or_not_its_rule_is_a_dry_run() {
    let test = "[[test]]\ncommand = 'KEYS *'\nexpect = 'block'\nif_enforced = true";
    for dry_run in [true, false] {
        let block = rule("a", &format!("commands = 'KEYS'; action = 'block'; dry_run = {dry_run}"));
        assert_eq!(warnings(&format!("{block}{test}")), "");
        assert!(PolicyFile::parse("p", &(block + &test.replace("KEYS", "GET"))).is_err());
    }
}

#[test]
fn no_test_fails_because_a_rule_has_expired_or_has_not_yet() {
    for year in [1960, 2020, 2999] {
        let expires = format!("expires = {year}-01-01T00:00:00Z");
        let block = rule("a", &format!("commands = 'KEYS'; action = 'block'; {expires}"));
        let file = |expect| format!("{block}[[test]]\ncommand = 'KEYS *'\nexpect = '{expect}'\n");
        assert!(!warnings(&file("block")).contains("test"));
        assert!(warnings(&file("forward")).contains("only when rule 'a' has expired"));
        assert!(parse(&file("scan")).is_err());
    }
}

#[test]
fn warns_of_a_setting_that_has_less_effect_than_it_seems() {
    for (fields, expected) in [
        ("action = 'cache'; rate_over = '9/s'", "add `rate_per = \"key\"`"),
        ("action = 'ttl'; keys = 'a'; default_ttl = '30s'; jitter = '9%'", "a minute or more"),
    ] {
        assert!(warnings(&rule("a", fields)).contains(expected), "{fields}");
    }
}

#[test]
fn a_test_can_expect_a_rule_that_does_not_end_the_search() {
    let rules = rule("t", "action = 'ttl'; keys = '*'; default_ttl = '1h'")
        + &rule("d", "action = 'delay'; rate_over = '9/s'")
        + &rule("b", "action = 'block'; keys = 'no'")
        + &rule("c", "action = 'cache'");
    for (test, holds) in [
        ("command = 'SET k v'; expect = 'ttl'; rule = 't'", true),
        ("command = 'SET k v'; expect = 'forward'", false),
        ("command = 'SET k v NX'; expect = 'forward'", true),
        ("command = 'SET k v NX'; expect = 'ttl'", false),
        ("command = 'SET no v'; expect = 'ttl'", false),
        ("command = 'SET no v'; expect = 'block'", true),
        ("command = 'GET k'; expect = 'delay'", false),
        ("command = 'GET k'; expect = 'delay'; over_rate = true", true),
        ("command = 'GET k'; expect = 'cache'; over_rate = true", true),
    ] {
        let text = format!("{rules}[[test]]\n{}", test.replace("; ", "\n"));
        assert_eq!(parse(&text).is_ok(), holds, "{test}");
        for change in ["dry_run = true", "expires = 2020-01-01T00:00:00Z"] {
            let changed = text.replace("\naction", &format!("\n{change}\naction"));
            assert!(!holds || parse(&changed).is_ok(), "{test} with {change}");
        }
    }
}

#[test]
fn the_schema_and_the_docs_have_every_field_and_word() {
    let schema: Value =
        serde_json::from_str(include_str!("../../../config/policy.schema.json")).unwrap();
    let (rule, test) = (&schema["definitions"]["rule"], &schema["definitions"]["test"]);
    for (table, fields) in [(&schema, FIELDS), (rule, rule::FIELDS), (test, case::FIELDS)] {
        let described = table["properties"].as_object().unwrap().keys().map(String::as_str);
        assert_eq!(described.collect::<BTreeSet<_>>(), fields.iter().copied().collect());
        for field in fields {
            assert!(DOCS.contains(&format!("`{field}")) || DOCS.contains(&format!("[[{field}]]")));
        }
    }
    for (table, field, words) in [
        (rule, "action", &Action::ALL.map(Action::as_str)[..]),
        (rule, "rate_per", &rule::RATES_PER.map(|(word, _)| word)),
        (rule, "fallback", &rule::FALLBACKS.map(|(word, _)| word)),
        (test, "expect", &case::EXPECTATIONS.map(|(word, _)| word)),
    ] {
        assert_eq!(table["properties"][field]["enum"], Value::from(words));
    }
    for reason in crate::policy::Fallback::ALL {
        assert!(DOCS.contains(&format!("`{}`", reason.as_str())), "{reason:?}");
    }
}

#[test]
fn the_examples_in_the_docs_are_valid() {
    let examples = DOCS.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
    assert_eq!(examples.map(warnings).collect::<Vec<_>>(), [""; 13]);
}
