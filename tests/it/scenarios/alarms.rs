//! Checks that the traffic which a proxy has seen raises no alarm. `tests/apps` uses this too.

use std::fs;
use std::process::Command;
use std::time::UNIX_EPOCH;

use serde_json::json;

use crate::support::{Finished, Keyweir, project_file};

/// A busy test machine really does pause Redis, and keyweir is right to report that. These are the
/// alerts that remain.
const FIRING: &str = r#"count_over_time(ALERTS{
    alertstate="firing", alertname!="KeyweirSlowReplies", kind!="external-stall"
}[20m])"#;

/// Nothing is critical, no offered rule refuses a request, and no alert fires.
#[track_caller]
pub fn assert_no_alarm(proxy: &Keyweir) {
    for finding in proxy.api("findings")["findings"].as_array().unwrap() {
        let is_critical = finding["severity"] == "critical" && finding["kind"] != "external-stall";
        let rule = finding["rule"].as_str().unwrap_or_default();
        let refuses = rule.contains("\"block\"") || rule.contains("\"delay\"");
        assert!(!is_critical && !refuses, "{finding:#}");
    }
    evaluate_alerts(proxy).success();
}

/// Evaluates the real alert rules as if the traffic so far went on for 20 minutes. If one
/// fires, promtool fails and prints its name.
pub fn evaluate_alerts(proxy: &Keyweir) -> Finished {
    let metrics = proxy.metrics();
    let started = metrics.sum("keyweir_process_start_time_seconds", &[]);
    let minutes = (UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - started).max(1.0) / 60.0;
    let series = metrics.samples.iter().map(|sample| {
        let labels = sample.labels.iter().map(|(name, value)| format!(",{name}={value:?}"));
        let is_counter =
            ["_total", "_bucket", "_count", "_sum"].iter().any(|end| sample.name.ends_with(end));
        let step = if is_counter { sample.value / minutes } else { 0.0 };
        json!({
            "series": format!("{}{{job=\"keyweir\"{}}}", sample.name, String::from_iter(labels)),
            "values": format!("{}+{step}x20", sample.value),
        })
    });
    // JSON is also YAML.
    let test = json!({
        "rule_files": [project_file("config/prometheus/alerts.yml")],
        "evaluation_interval": "1m",
        "tests": [{
            "interval": "1m",
            "input_series": Vec::from_iter(series),
            "promql_expr_test": [{"expr": FIRING, "eval_time": "20m", "exp_samples": []}],
        }],
    });
    let path = proxy.path("alerts.test.yml");
    fs::write(&path, test.to_string()).unwrap();
    Finished::of(Command::new("promtool").args(["test", "rules"]).arg(path))
}
