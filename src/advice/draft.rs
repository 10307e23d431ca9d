//! Drafts a whole policy from the findings, for `keyweir suggest`.
//!
//! The draft starts with an exemption for the job queues. Each finding's rule follows, with its
//! evidence as a comment and a test. A rule joins the draft only if the policy's own checker accepts
//! it below the earlier ones, with all of them enforced. So the draft always loads, and it still loads
//! when its reader removes a `dry_run` line.

use std::collections::BTreeSet;

use toml::Value;

use super::candidate::Candidate;
use super::globs::{exact_glob, group_glob, sample_key};
use super::interval::seconds;
use super::rule::Rule;
use super::workloads::{holds_jobs, is_busy_by_design};
use super::{Context, Finding, rule_test};
use crate::glob::Glob;
use crate::policy::{Action, PolicyFile};
use crate::stats::{Counts, HotKey};

const COMMENT_WIDTH: usize = 100;
const MOST_QUEUES: usize = 100;

#[derive(Default)]
struct Draft {
    text: String,
    /// The same rules, none of them a dry run.
    enforced: String,
}

/// `candidates` have their rules, whether or not the policy in force has them too.
pub(super) fn write(candidates: &[Candidate], counts: &Counts, context: &Context) -> String {
    let mut draft = Draft { text: header(counts, context), ..Draft::default() };
    draft.exempt_queues(&queue_globs(counts));
    let mut offers = Vec::new();
    let mut without_rule = Vec::new();
    for Candidate { finding, rule, .. } in candidates {
        match rule {
            Some(rule) => offers.push((finding, rule)),
            None => without_rule.push(finding),
        }
    }
    offers.sort_by_key(|(_, rule)| place(rule));
    offers.into_iter().for_each(|(finding, rule)| draft.add(finding, rule));
    for finding in without_rule {
        draft.comment(&format!("{} No rule of its own. {}", describe(finding), finding.advice));
    }
    if candidates.is_empty() {
        draft.comment("There is no finding, so no other rule is needed.");
    }
    draft.text
}

impl Draft {
    fn comment(&mut self, text: &str) {
        self.text += &format!("\n{}", comment(text));
    }

    fn exempt_queues(&mut self, globs: &BTreeSet<String>) {
        let Some(first) = globs.first() else { return };
        let keys = globs.iter().map(|glob| format!("  {},\n", Value::from(glob.as_str())));
        let keys = String::from_iter(keys);
        let rule =
            format!("[[rule]]\nname = \"job-queues\"\nkeys = [\n{keys}]\naction = \"allow\"\n");
        let command = Value::from(format!("TYPE {}", rule_test::quoted(&sample_key(first))));
        self.comment(
            "These keys look like job queues. A worker that is refused a command may lose its job, \
             so no rule below applies to them.",
        );
        self.text += &format!(
            "{rule}\n[[test]]\ncommand = {command}\nexpect = \"allow\"\nrule = \"job-queues\"\n"
        );
        self.enforced += &rule;
    }

    fn add(&mut self, finding: &Finding, rule: &Rule) {
        let is_dry_run = rule.starts_as_dry_run() || rule.action == Action::Ttl;
        let test = rule_test::for_rule(rule, is_dry_run).map(|test| format!("\n{test}"));
        let (test, enforced) = (test.unwrap_or_default(), rule.to_toml(false));
        if PolicyFile::parse("draft", &format!("{}{enforced}{test}", self.enforced)).is_err() {
            return self.comment(&format!(
                "{} Its rule '{}' is left out, because a rule above decides the same requests.",
                describe(finding),
                rule.name(),
            ));
        }
        self.comment(&describe(finding));
        self.text += &format!("{}{test}", rule.to_toml(is_dry_run));
        self.enforced += &enforced;
    }
}

/// The first rule that matches decides. So refusals come first, then the rules that do not end the
/// search, and a rule for one key comes before a rule for its group. Among equals, the rule for the
/// worse finding comes first.
fn place(rule: &Rule) -> (u8, bool) {
    let rank = match rule.action {
        Action::Allow | Action::Block => 0,
        Action::Delay | Action::Ttl => 1,
        Action::Cache | Action::Coalesce | Action::Lease => 2,
        Action::Scan | Action::Unlink => 3,
    };
    (rank, rule.keys.as_ref().is_none_or(|glob| glob.contains(['*', '?'])))
}

fn header(counts: &Counts, context: &Context) -> String {
    let proxies = match context.proxies {
        0 | 1 => "one proxy".to_owned(),
        count => format!("{count} proxies"),
    };
    let mut text = comment(&format!(
        "`keyweir suggest` drafted this policy from {} of traffic through {proxies}. Read it before \
         you use it. A rule with `dry_run = true` only counts the requests that it matches. Remove \
         that line to enforce the rule.",
        seconds(counts.span),
    ));
    let in_force = BTreeSet::from_iter(context.rules.iter().map(|rule| rule.name.as_str()));
    if !in_force.is_empty() {
        text += "#\n";
        text += &comment(&format!(
            "The draft does not copy the policy in force, and a problem that a rule has cured may \
             have no finding. Keep those of its rules that you still need: {}.",
            Vec::from_iter(in_force).join(", "),
        ));
    }
    text
}

/// The groups that hold jobs, and the single queues in other groups.
fn queue_globs(counts: &Counts) -> BTreeSet<String> {
    let groups = counts.groups.iter().filter(|group| holds_jobs(group));
    let mut globs = Vec::from_iter(groups.filter_map(|group| group_glob(&group.name)));
    for HotKey { key, .. } in counts.hot_keys.iter().filter(|key| is_busy_by_design(key)) {
        let glob = if key.hidden { group_glob(&key.group) } else { Some(exact_glob(&key.name)) };
        let is_covered =
            |glob: &String| globs.iter().any(|known| Glob::new(known).covers(&Glob::new(glob)));
        globs.extend(glob.filter(|glob| !glob.is_empty() && !is_covered(glob)));
    }
    globs.into_iter().take(MOST_QUEUES).collect()
}

fn describe(Finding { kind, severity, subject, evidence, .. }: &Finding) -> String {
    format!("{subject} ({}: {}). {evidence}", severity.as_str(), kind.as_str())
}

/// No name in `text` can end the comment, whatever the proxy that sent it has done.
pub fn comment(text: &str) -> String {
    let options = textwrap::Options::new(COMMENT_WIDTH)
        .initial_indent("# ")
        .subsequent_indent("# ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&text.replace(char::is_control, " "), options) + "\n"
}
