//! The dashboard and the alerts, against a real Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use keyweir::metrics::{CATALOG, PREFIX};
use serde_json::Value;

use crate::support::{Finished, Keyweir, Port, Process, Redis, eventually, http};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/prometheus");
const DASHBOARD: &str = include_str!("../../grafana/dashboards/keyweir.json");
const ALERTS: &str = include_str!("../../config/prometheus/alerts.yml");

const POLICY: &str = "
[[rule]]
name = 'scan'
commands = ['KEYS']
action = 'scan'

[[rule]]
name = 'try'
commands = ['GET']
action = 'block'
dry_run = true

[[rule]]
name = 'estimate'
keys = ['user:*']
action = 'cache'
dry_run = true

[[rule]]
name = 'cache'
keys = ['user:1']
action = 'cache'

[[rule]]
name = 'slow'
commands = ['EVAL']
rate_over = '1000/s'
action = 'delay'

[[rule]]
name = 'expire'
keys = ['user:*']
action = 'ttl'
default_ttl = '1h'
";

/// The queries of every panel, with Grafana's variables filled in.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let variables =
        [("$job", "keyweir"), ("$instance", ".*"), ("$__rate_interval", "1m"), ("$__range", "1h")];
    let fill = |target: &Value| {
        let query = target["expr"].as_str().unwrap().to_owned();
        variables.iter().fold(query, |query, (name, value)| query.replace(name, value))
    };
    targets.map(fill).collect()
}

/// The numbers that a query returns.
fn ask(prometheus: &str, query: &str) -> Vec<f64> {
    let encoded = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
    let reply = http(prometheus, &format!("GET /api/v1/query?query={encoded}"), prometheus);
    let reply = reply.unwrap().json();
    let series = reply["data"]["result"].as_array().unwrap().iter();
    series.map(|one| one["value"][1].as_str().unwrap().parse().unwrap()).collect()
}

#[test]
fn every_query_of_the_dashboard_returns_data() {
    let redis = Redis::start();
    redis.fill_hash("wide", 6_000);
    let proxies = [(); 2].map(|()| Keyweir::with_policy(&redis, POLICY));
    let targets = format!("{:?}", proxies.each_ref().map(|proxy| proxy.admin.address()));
    let example = fs::read_to_string(format!("{FOLDER}/prometheus.yml")).unwrap();
    let config = example.replace(r#"["127.0.0.1:9380"]"#, &targets).replace("15s", "1s");
    assert!(config.contains(&targets));
    let path = |name| proxies[0].path(name);
    fs::write(path("prometheus.yml"), config).unwrap();
    fs::write(path("alerts.yml"), ALERTS).unwrap();

    let port = Port::reserve();
    let address = port.address();
    let mut prometheus = Process::spawn(
        Command::new("prometheus")
            .arg(format!("--config.file={}", path("prometheus.yml").display()))
            .arg(format!("--storage.tsdb.path={}", path("data").display()))
            .arg(format!("--web.listen-address={address}")),
    );
    prometheus.wait_until_ready(|| {
        http(&address, "GET /-/ready", &address).is_ok_and(|response| response.status == 200)
    });
    eventually("both proxies to be scraped", || ask(&address, "sum(up)") == [2.0]);

    let mut empty = dashboard_queries();
    assert!(empty.len() > 30);
    let mut clients = proxies.each_ref().map(Keyweir::client);
    eventually("every query to return data", || {
        for client in &mut clients {
            // A key is exported by name only once it is in repeated use.
            client.pipeline(["SET user:1 a", "GET user:1", "GET user:2"].repeat(10));
            (0..5).for_each(|_| _ = client.run("GET user:1"));
            client.run_raw("HGETALL wide");
            client.pipeline(["MULTI", "KEYS *", "EXEC"]);
            client.call(&["EVAL", "return 1", "0"]);
        }
        empty.retain(|query| !ask(&address, query).iter().any(|value| value.is_finite()));
        eprintln!("{} queries without data, such as {:?}", empty.len(), empty.first());
        empty.is_empty()
    });
    let hot = r#"count(keyweir_hot_key_requests_per_second{key="user:1"})"#;
    eventually("a hot key from each proxy", || ask(&address, hot) == [2.0]);
}

#[test]
fn each_alert_fires_in_a_test_stays_quiet_on_healthy_data_and_has_a_runbook() {
    let tests = format!("{FOLDER}/alerts.test.yml");
    Finished::of(Command::new("promtool").args(["test", "rules", &tests])).success();

    let names = |text: &str, before: &str| {
        let names = text.lines().filter_map(|line| line.trim().strip_prefix(before));
        BTreeSet::from_iter(names.map(str::to_owned))
    };
    let alerts = names(ALERTS, "- alert: ");
    assert_eq!(names(&fs::read_to_string(tests).unwrap(), "- alertname: "), alerts);
    assert_eq!(names(include_str!("../../docs/alerts.md"), "### "), alerts);
}

#[test]
fn alerts_and_runbooks_name_only_metrics_that_exist() {
    let texts = [ALERTS, include_str!("../../docs/alerts.md")];
    let words =
        texts.iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    for name in words.filter_map(|word| word.strip_prefix(PREFIX)) {
        let family = name.trim_end_matches("_bucket").trim_end_matches("_count");
        assert!(CATALOG.iter().any(|spec| spec.name == family), "{name}");
    }
}

/// Prometheus reports none of these mistakes. It only scrapes nothing, and then no alert can fire.
#[test]
fn the_pod_monitor_is_picked_up_and_finds_the_sidecar() {
    let monitor = include_str!("../../config/kubernetes/podmonitor.yaml");
    let sidecar = include_str!("../../config/kubernetes/sidecar.yaml");
    let (metadata, spec) = monitor.split_once("\nspec:").unwrap();
    assert!(metadata.contains("\n    release: "), "kube-prometheus-stack demands this label");
    let line_after = |start| spec.split_once(start).unwrap().1.trim().lines().next().unwrap();
    assert!(sidecar.contains(line_after("matchLabels:")));
    assert!(sidecar.contains(&format!("name: {}", line_after("- port:"))));
}
