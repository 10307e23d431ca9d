//! Three incidents, staged on a real server beside healthy traffic, as `keyweir report` tells them.

use serde_json::Value as Json;

use crate::support::{Client, Keyweir, Redis, keyweir, wait_for};

/// Lower than the defaults, so that a slow machine can stage an incident too.
const RATES: &str = r#"
[findings]
hot_requests_per_second = 20
hot_bytes_per_second = "200kb"
misses_per_second = 10
"#;

struct Shop {
    proxy: Keyweir,
    redis: Redis,
}

impl Shop {
    fn open() -> Self {
        let redis = Redis::start();
        redis.client().pipeline((0..100).map(|id| format!("SET user:{id}:profile v")));
        Self { proxy: Keyweir::before(&redis.address()).config(RATES).start(), redis }
    }

    fn client(&self, name: &str) -> Client {
        let mut client = self.proxy.client();
        client.run(&format!("CLIENT SETNAME {name}"));
        client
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

    /// Repeats `incident` until the report opens with these kinds and subjects, from `client`.
    #[track_caller]
    fn expect(&self, client: &str, first: &[(&str, &str)], mut incident: impl FnMut(&mut Client)) {
        let mut culprit = self.client(client);
        let findings = wait_for(&format!("{first:?} first"), || {
            self.browse();
            incident(&mut culprit);
            let findings = self.findings();
            let named =
                findings.iter().map(|found| (found["kind"].as_str(), found["subject"].as_str()));
            let wanted = first.iter().map(|&(kind, subject)| (Some(kind), Some(subject)));
            named.take(first.len()).eq(wanted).then_some(findings)
        });
        assert!(findings[..first.len()].iter().all(|found| found["clients"][0]["name"] == client));
        let text = self.report(&[]);
        assert!(text.contains(first[0].1) && text.contains(client), "{text}");

        let rules: String = findings.iter().filter_map(|found| found["rule"].as_str()).collect();
        assert!(rules.contains("[[rule]]"));
        let policy = self.proxy.path("pasted.toml");
        std::fs::write(&policy, rules).unwrap();
        keyweir(&["check", policy.to_str().unwrap()]).success();
    }
}

#[test]
fn healthy_traffic_raises_nothing() {
    let shop = Shop::open();
    (0..50).for_each(|_| shop.browse());
    shop.proxy.expect_metric("keyweir_commands_total", &[("command", "get")], 5000.0);
    assert_eq!(shop.findings(), [] as [Json; 0]);
}

#[test]
fn one_key_is_hot_by_requests_and_another_only_by_bytes() {
    let shop = Shop::open();
    shop.redis.run("SET product:42 v");
    shop.redis.run(&format!("SET config:blob {}", "v".repeat(500_000)));
    let first = [("hot-key-reads", "product:42"), ("hot-key-bytes", "config:blob")];
    shop.expect("checkout", &first, |client| {
        client.pipeline(["GET product:42"; 200].into_iter().chain(["GET config:blob"; 4]));
    });
}

#[test]
fn a_cron_job_runs_keys_and_reads_a_huge_hash() {
    let shop = Shop::open();
    shop.redis.fill_keys("order", 20_000);
    shop.redis.fill_hash("report:all", 200_000);
    let first = [("keys-command", "KEYS"), ("whole-collection-read", "report:all")];
    shop.expect("cron", &first, |client| {
        client.run_raw("HGETALL report:all");
        client.run_raw("KEYS *");
    });
}

#[test]
fn most_reads_miss_on_random_users() {
    let shop = Shop::open();
    let mut random = fastrand::Rng::with_seed(1);
    shop.expect("scraper", &[("miss-flood", "user:*:profile")], |client| {
        client
            .pipeline((0..400).map(|_| format!("GET user:{}:profile", random.u32(100..9_999_999))));
    });
}
