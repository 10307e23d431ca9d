//! The dashboard and the alerts, against a real Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use keyweir::metrics::{CATALOG, PREFIX};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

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

fn panels() -> Vec<Value> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    dashboard["panels"].as_array().unwrap().clone()
}

/// A panel's queries, with Grafana's variables filled in.
fn queries(panel: &Value) -> Vec<String> {
    let variables =
        [("$job", "keyweir"), ("$instance", ".*"), ("$__rate_interval", "1m"), ("$__range", "1h")];
    let fill = |target: &Value| {
        let query = target["expr"].as_str().unwrap().to_owned();
        variables.iter().fold(query, |query, (name, value)| query.replace(name, value))
    };
    panel["targets"].as_array().into_iter().flatten().map(fill).collect()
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

    let mut empty = Vec::from_iter(panels().iter().flat_map(queries));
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

/// Asserts what a panel's first query returns, as labels and values, after a minute of the given series.
///
/// A series is a name without its prefix, labels without the job, and values in promtool's notation.
/// promtool has a clock of its own, so the result does not depend on the machine's speed.
fn assert_panel(title: &str, series: &[(&str, &str, &str)], expected: &[(&str, f64)]) {
    let is_wanted = |panel: &Value| panel["title"] == title && panel["type"] != "row";
    let panel = panels().into_iter().find(is_wanted).expect(title);
    let series = series.iter().map(|(name, labels, values)| {
        json!({"series": format!(r#"{PREFIX}{name}{{job="keyweir",{labels}}}"#), "values": values})
    });
    let samples = expected
        .iter()
        .map(|(labels, value)| json!({"labels": format!("{{{labels}}}"), "value": value}));
    let test = json!({"tests": [{
        "interval": "15s",
        "input_series": Vec::from_iter(series),
        "promql_expr_test": [
            {"expr": queries(&panel)[0], "eval_time": "1m", "exp_samples": Vec::from_iter(samples)},
        ],
    }]});
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, test.to_string()).unwrap();
    Finished::of(Command::new("promtool").args(["test", "rules"]).arg(file.path())).success();
}

#[test]
fn the_dashboard_shortens_a_sha_1_and_keeps_the_name_of_a_function() {
    let sha = r#"script="452537016f66992f925b0920bd51f7056216a0b0""#;
    let function = r#"script="reserve_stock_for_an_order""#;
    for (title, name) in
        [("Time by script", "script_time_ratio"), ("Calls by script", "script_requests_per_second")]
    {
        assert_panel(
            title,
            &[
                (name, &format!(r#"{sha},instance="a""#), "0.25x4"),
                (name, &format!(r#"{sha},instance="b""#), "0.5x4"),
                (name, function, "0.125x4"),
            ],
            &[
                (&format!(r#"{sha},name="452537016f66""#), 0.75),
                (&format!(r#"{function},name="reserve_stock_for_an_order""#), 0.125),
            ],
        );
    }
}

#[test]
fn the_dashboard_sets_a_process_apart_from_its_client() {
    for (title, name) in [
        ("Time by client and process", "client_time_ratio"),
        ("Requests by client and process", "client_requests_per_second"),
    ] {
        assert_panel(
            title,
            &[
                (name, r#"client="redis-py",process="python3 web.py""#, "0.5x4"),
                (name, r#"client="remote""#, "0.25x4"),
            ],
            &[
                (r#"client="redis-py",process="· python3 web.py""#, 0.5),
                (r#"client="remote""#, 0.25),
            ],
        );
    }
}

/// The table sorts by `importance`. The chart keeps the order of Prometheus, which sorts series by
/// their labels, so that label's name must come before `kind` in the alphabet.
#[test]
fn the_dashboard_ranks_findings_by_severity() {
    let series = [
        ("findings", r#"kind="slow-command",severity="critical",instance="a""#, "3x4"),
        ("findings", r#"kind="slow-command",severity="critical",instance="b""#, "1x4"),
        ("findings", r#"kind="hot-key-reads",severity="warning""#, "1x4"),
        ("findings", r#"kind="big-string",severity="notice""#, "1x4"),
    ];
    for (title, critical) in [("Findings now", 2.0), ("Findings over time", 3.0)] {
        let expected = [
            (r#"importance="1",kind="slow-command",severity="critical""#, critical),
            (r#"importance="2",kind="hot-key-reads",severity="warning""#, 1.0),
            (r#"importance="3",kind="big-string",severity="notice""#, 1.0),
        ];
        assert_panel(title, &series, &expected);
    }
}

#[test]
fn the_dashboard_leaves_out_commands_that_never_ran() {
    let series = [
        ("commands_total", r#"command="get""#, "0+30x4"),
        ("commands_total", r#"command="sort""#, "0x4"),
    ];
    assert_panel("Requests by command", &series, &[(r#"command="get""#, 2.0)]);
}

#[test]
fn the_dashboard_counts_proxies_down_to_zero() {
    assert_panel("Proxies", &[("build_info", r#"instance="a""#, "1x4")], &[("", 1.0)]);
    assert_panel("Proxies", &[("build_info", r#"instance="a""#, "1 1 stale")], &[("", 0.0)]);
}

/// A series ends when its key leaves the ranking. Its last value would then pass for the current one.
#[test]
fn no_legend_of_the_dashboard_shows_a_last_value() {
    for panel in panels() {
        let columns = panel["options"]["legend"]["calcs"].to_string();
        assert!(!columns.contains("last"), "{}", panel["title"]);
    }
}

#[test]
fn the_panels_of_the_dashboard_fill_its_grid_without_overlap() {
    let mut cells = BTreeSet::new();
    for panel in panels() {
        let [x, y, w, h] = ["x", "y", "w", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
        for cell in (y..y + h).flat_map(|row| (x..x + w).map(move |column| (row, column))) {
            assert!(cell.1 < 24 && cells.insert(cell), "{}", panel["title"]);
        }
    }
    assert_eq!(cells.len() as u64, (cells.last().unwrap().0 + 1) * 24);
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
