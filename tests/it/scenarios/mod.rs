//! Traffic staged on a real server, and what `keyweir report` says about it.
//!
//! Incidents must be named with their key and client, and healthy workloads must raise no alarm.
//! These tests assert nothing that depends on the machine's speed. How soon an incident is named,
//! and how severe it is, is tested on a virtual clock in `src/advice/tests`.

mod alarms;
mod cures;
mod healthy;
mod incidents;
mod rules;

use serde_json::Value as Json;

use crate::support::{Client, Keyweir, Redis, eventually, keyweir, wait_for};

/// Lower than the defaults, so that a slow machine can stage an incident too.
const RATES: &str = r#"
[findings]
hot_requests_per_second = 20
hot_bytes_per_second = "200kb"
misses_per_second = 10
"#;

/// A proxy with healthy traffic from the client `web`.
struct Shop {
    proxy: Keyweir,
    redis: Redis,
}

impl Shop {
    fn open() -> Self {
        Self::with(Redis::start(), "")
    }

    /// `config` is added to the config file. The policy starts with no rule that matters.
    fn with(redis: Redis, config: &str) -> Self {
        redis.client().pipeline((0..100).map(|id| format!("SET user:{id}:profile v")));
        let proxy = Keyweir::before(&redis.address()).config(&format!("{RATES}{config}"));
        Self { proxy: proxy.policy("dry_run = false").start(), redis }
    }

    fn client(&self, name: &str) -> Client {
        let mut client = self.proxy.client();
        client.run(&format!("CLIENT SETNAME {name}"));
        client
    }

    /// Replaces the policy, and waits until it is in force.
    fn install(&self, policy: &str) {
        let reloads = || self.proxy.metrics().sum("keyweir_policy_reloads_total", &[]);
        let before = reloads();
        std::fs::write(self.proxy.path("policy.toml"), policy).unwrap();
        eventually("the policy to be reloaded", || reloads() > before);
    }

    fn browse(&self) {
        self.client("web").pipeline((0..100).map(|id| format!("GET user:{id}:profile")));
    }

    fn report(&self, flags: &[&str]) -> String {
        let admin = self.proxy.admin.address();
        keyweir(&[&["report", "--admin", &admin], flags].concat()).success().to_owned()
    }

    fn findings(&self) -> Vec<Json> {
        let report: Json = serde_json::from_str(&self.report(&["--json"])).unwrap();
        report["findings"].as_array().unwrap().clone()
    }

    /// Repeats `incident` as `client` until the report has this finding, and returns it.
    #[track_caller]
    fn expect(
        &self,
        (kind, subject, client): (&str, &str, &str),
        mut incident: impl FnMut(&mut Client),
    ) -> Json {
        let mut culprit = self.client(client);
        let finding = self.wait_for_finding(kind, subject, || incident(&mut culprit), |_| true);
        assert_eq!(finding["clients"][0]["name"], client, "{finding:#}");
        let text = self.report(&[]);
        // The report may shorten a SHA-1.
        assert!(
            text.contains(subject.get(..12).unwrap_or(subject)) && text.contains(client),
            "{text}"
        );

        let findings = self.findings();
        let rules: String = findings.iter().filter_map(|found| found["rule"].as_str()).collect();
        let policy = self.proxy.path("pasted.toml");
        std::fs::write(&policy, format!("dry_run = false\n{rules}")).unwrap();
        keyweir(&["check", policy.to_str().unwrap()]).success();
        finding
    }

    /// Repeats `traffic` until a finding of this kind and subject satisfies `holds`.
    #[track_caller]
    fn wait_for_finding(
        &self,
        kind: &str,
        subject: &str,
        mut traffic: impl FnMut(),
        holds: impl Fn(&Json) -> bool,
    ) -> Json {
        wait_for(&format!("{kind} for {subject}"), || {
            self.browse();
            traffic();
            let mut findings = self.findings().into_iter();
            let finding =
                findings.find(|found| found["kind"] == kind && found["subject"] == subject);
            finding.inspect(|finding| eprintln!("{finding}")).filter(&holds)
        })
    }
}

fn text<'a>(finding: &'a Json, field: &str) -> &'a str {
    finding[field].as_str().unwrap_or_default()
}
