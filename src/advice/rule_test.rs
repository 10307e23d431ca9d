//! Writes a `[[test]]` for an offered rule: a made-up request that the rule matches.
//!
//! The statistics keep no arguments, so the request has to be invented. A few forms are tried, and
//! the policy's own checker says which one holds.

use toml::Value;

use super::globs::sample_key;
use super::rule::{Rule, toml_lines};
use crate::command::Command;
use crate::policy::PolicyFile;
use crate::resp::split_inline;

/// What may follow a command's name. `KEY` stands for the key.
const ARGUMENTS: &str = "KEY,KEY 1,KEY 1 1,KEY 1 EX 3600,KEY 1 1 1,KEY 1 1 1 1,KEY 1 1 1 1 1,\
    KEY 1 1 1 1 1 1,1 KEY,1 KEY 1,1 KEY 1 1";

/// `None` if no form fits the command. `if_enforced` is for a rule that is written as a dry run.
pub(super) fn for_rule(rule: &Rule, if_enforced: bool) -> Option<String> {
    let (command, enforced) = (rule.command?, rule.to_toml(false));
    let lines = requests(rule, command).into_iter().filter(|line| has_right_length(command, line));
    let mut tests = lines.map(|line| table(rule, &line, if_enforced));
    tests.find(|test| PolicyFile::parse("draft", &format!("{enforced}{test}")).is_ok())
}

/// The key as one word of a request.
pub(super) fn quoted(key: &str) -> String {
    let is_special = |letter: char| !letter.is_ascii_graphic() || "\"'\\".contains(letter);
    if key.is_empty() || key.contains(is_special) {
        return format!("\"{}\"", key.replace('\\', r"\\").replace('"', "\\\""));
    }
    key.to_owned()
}

fn requests(rule: &Rule, command: Command) -> Vec<String> {
    let name = command.name();
    match &rule.script {
        Some(function) if name.starts_with("fcall") => return vec![format!("FCALL {function} 0")],
        Some(sha) => return vec![format!("EVALSHA {sha:0<40} 0")],
        None => {}
    }
    let whole_range = match name {
        "xrevrange" | "zrevrangebylex" => Some("KEY + -"),
        "xrange" | "zrangebylex" => Some("KEY - +"),
        "zrevrangebyscore" => Some("KEY +inf -inf"),
        "zrangebyscore" => Some("KEY -inf +inf"),
        _ => name.ends_with("range").then_some("KEY 0 -1"),
    };
    let key = quoted(&sample_key(rule.keys.as_deref().unwrap_or("example")));
    let words = command.to_string().replace('|', " ");
    let forms = whole_range.into_iter().chain(ARGUMENTS.split(','));
    forms.map(|form| format!("{words} {}", form.replace("KEY", &key))).collect()
}

fn has_right_length(command: Command, line: &str) -> bool {
    let words = split_inline(line.as_bytes()).unwrap_or_default();
    command.runs_script() || command.accepts(words.len())
}

fn table(rule: &Rule, line: &str, if_enforced: bool) -> String {
    let text = |text: &str| Value::from(text).to_string();
    let fields = [
        ("command", Some(text(line))),
        ("client_name", rule.client_name.as_deref().map(text)),
        ("elements", rule.elements_over.map(|elements| (elements + 1).to_string())),
        ("value_size", rule.value_over.map(|bytes| text(&bytes.saturating_add(1).to_string()))),
        ("over_rate", rule.rate.map(|_| "true".to_owned())),
        ("expect", Some(text(rule.action.as_str()))),
        ("rule", Some(text(&rule.name()))),
        ("if_enforced", if_enforced.then(|| "true".to_owned())),
    ];
    format!("[[test]]\n{}", toml_lines(fields))
}
