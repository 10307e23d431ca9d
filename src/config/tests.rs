use std::collections::BTreeSet;

use clap::Args;

use super::*;

const EXAMPLE: &str = include_str!("../../config/keyweir.toml");
const MANUAL: &str = include_str!("../../docs/operations.md");

fn parse(text: &str) -> Result<Settings> {
    Settings::parse(text, Path::new("etc/keyweir.toml"))
}

fn meaning(text: &str) -> String {
    format!("{:?}", parse(text).unwrap())
}

/// The example file with the settings of the chosen paragraphs switched on.
fn example_with(chosen: impl Fn(&str) -> bool) -> String {
    let switch_on = |line: &str| match line.strip_prefix('#') {
        Some(rest) if rest.starts_with(char::is_alphabetic) => format!("{rest}\n"),
        _ => format!("{line}\n"),
    };
    let paragraphs = EXAMPLE.split("\n\n").filter(|paragraph| chosen(paragraph));
    paragraphs.flat_map(str::lines).map(switch_on).collect()
}

/// The keys that a table takes, as the error for an unknown one lists them.
fn keys_of(header: &str) -> BTreeSet<String> {
    let error = toml::from_str::<Settings>(&format!("{header}\nunknown = 1")).unwrap_err();
    error.message().split('`').skip(3).step_by(2).map(str::to_owned).collect()
}

#[test]
fn the_example_file_shows_the_true_defaults() {
    assert_eq!(meaning(EXAMPLE), meaning(""));
    assert_eq!(meaning(&example_with(|paragraph| !paragraph.contains("Example:"))), meaning(""));
}

#[test]
fn the_example_file_and_the_manual_have_every_setting() {
    let text = example_with(|_| true);
    assert_ne!(meaning(&text), meaning(""));
    let example: toml::Table = text.parse().unwrap();
    assert_eq!(BTreeSet::from_iter(example.keys().cloned()), keys_of(""));
    for (name, value) in &example {
        let Some(table) = value.as_table() else {
            assert!(MANUAL.contains(&format!("`{name}`")), "the manual lacks {name}");
            continue;
        };
        let (shown, all) =
            (BTreeSet::from_iter(table.keys().cloned()), keys_of(&format!("[{name}]")));
        // The fields of [mute] are the kinds of finding, of which the example needs only a few.
        assert!(if name == "mute" { shown.is_subset(&all) } else { shown == all }, "[{name}]");
        assert!(MANUAL.contains(&format!("`[{name}]`")), "the manual lacks [{name}]");
    }
}

#[test]
fn the_manual_has_every_flag_with_its_setting_and_default() {
    let command = Flags::augment_args(clap::Command::new("run"));
    let (settings, _) = MANUAL.split_once("Only in the file:").unwrap();
    let rows: Vec<_> = settings.lines().filter(|line| line.starts_with("| `--")).collect();
    assert_eq!(rows.len(), command.get_arguments().count());
    for flag in command.get_arguments() {
        let (long, name) = (flag.get_long().unwrap(), flag.get_id().as_str());
        assert_eq!(flag.get_env().unwrap(), &*format!("KEYWEIR_{}", name.to_uppercase()));
        let row = rows.iter().find(|row| row.starts_with(&format!("| `--{long}` |")));
        let row = row.unwrap_or_else(|| panic!("the manual lacks --{long}"));
        assert_eq!(keys_of("").contains(name), name != "config");

        let help = flag.get_help().unwrap().to_string();
        if let Some((_, default)) = help.split_once("[default: ") {
            let default = default.trim_end_matches(']');
            assert!(row.contains(&format!("| `{default}` |")), "{row}");
            let value = default.parse::<i64>().map_or(toml::Value::from(default), Into::into);
            assert_eq!(meaning(&format!("{name} = {value}")), meaning(""));
        }
    }
}

#[test]
fn a_file_as_people_type_it_means_the_same() {
    let clean = "admin = ['a:1']\nlog_format = 'json'\nkey_names = 'plain'\ngroups = ['x*']\n";
    let typed =
        "\u{feff}admin = 'A:1 '\r\n\r\nlog_format = 'JSON'\r\nkey_names='Plain'\r\ngroups='x*'";
    assert_eq!(meaning(typed), meaning(clean));
    assert_ne!(meaning(clean), meaning(""));
    assert_eq!(meaning("[mute]\nMiss_Flood = 'a:*'"), meaning("mute.miss-flood = ['a:*']"));
    assert_eq!(parse("mute.miss-flood = ['a:*', 'b']").unwrap().mute.len(), 2);
}

#[test]
fn paths_start_from_the_files_directory() {
    let settings = parse("policy = 'p.toml'\nlisten = 'unix://s'\nlisten_ca = '/ca'").unwrap();
    assert_eq!(settings.policy, Some("etc/p.toml".into()));
    assert_eq!(settings.listen, Address::Unix("etc/s".into()));
    assert_eq!(settings.listen_ca, Some("/ca".into()));
    assert_eq!(parse("admin = 'unix://a'").unwrap().admin, [Address::Unix("etc/a".into())]);
}

#[test]
fn an_error_names_file_line_and_cause_but_no_secret() {
    let too_many = format!("groups = {:?}", ["x"; 501]);
    for (line, cause) in [
        ("upstream = 'redis://:31337@cache'", "may not hold a user or password"),
        ("admin = ['a:1', '31337@b:2']", "may not hold a user or password"),
        ("admin = 'rediss://a:1'", "plain HTTP"),
        ("mask_secret = 31337", "expected a quoted string"),
        ("mask_secret = \"31337", "string"),
        ("mask_secret = ' '", "the secret is empty"),
        ("secret_keys = 'otp:*, reset:*'", "the comma is part of it"),
        ("secret_keys = ['a:*', '^otp:.*']", "not a regular expression"),
        ("password = '31337'", "unknown field `password`"),
        ("max_client = 5", "did you mean `max_clients`?"),
        ("max-clients = 5", "did you mean `max_clients`?"),
        ("threads = 0", "from 1 to 256"),
        ("threads = '2'", "a whole number, without quotes"),
        ("multiplex = 'yes'", "true or false"),
        ("findings.node_skew = '3.5'", "a number, without quotes"),
        ("scan = 5", "a [table]"),
        ("max_clients = 0", "from 1 up"),
        ("grace_period = 30", "with its unit"),
        ("connect_timeout = '0s'", "0s is not between 1ms and 8h"),
        ("keepalive = '500ms'", "500ms is not between 1s and 8h"),
        ("log_level = 'loud'", "expected one of `error`"),
        ("scan.memory = 256", "256 B is not between 1 KiB and 1 TiB"),
        ("scan.page = 0", "0 is not between"),
        ("scan.concurrent = 0", "from 1 up"),
        ("mute.miss-flod = 'a:*'", "did you mean `miss-flood`?"),
        ("mute.subject = 'a:*'", "[mute] takes the kinds of finding"),
        ("mute.stampede = 'a:*, b:*'", "the comma is part of it"),
        ("mute.stampede = true", "a string or a list of strings"),
        ("mute = ['miss-flood']", "a [mute] table"),
        ("threads =\u{a0}2", "U+00A0"),
        ("[[rule]]", "rules belong in the file that --policy names"),
        (&too_many, "at most 500"),
    ] {
        let error = format!("{:#}", parse(&format!("# first\n\n{line}\n")).unwrap_err());
        assert!(error.starts_with("etc/keyweir.toml:3: ") && error.contains(cause), "{error}");
        assert!(!error.contains("31337") && !error.contains('\n'), "{error}");
    }
}

#[test]
fn the_files_in_the_deployment_examples_are_valid() {
    let embedded = |name: &str| {
        let manifest = include_str!("../../config/kubernetes/sidecar.yaml");
        let lines = manifest.split_once(&format!("  {name}: |\n")).unwrap().1.lines();
        let block = lines.take_while(|line| line.is_empty() || line.starts_with("    "));
        Vec::from_iter(block).join("\n")
    };
    assert_eq!(parse(&embedded("keyweir.toml")).unwrap().scan.memory, 64 << 20);
    for policy in [&embedded("policy.toml"), include_str!("../../config/compose/policy.toml")] {
        assert_eq!(crate::policy::LivePolicy::from_text(policy).unwrap().report().rules.len(), 1);
    }
}
