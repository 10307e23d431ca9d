# promtool test rules config/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: healthy traffic, with its harmless errors, blips and rollouts, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="keyweir", instance="a"}', values: 1x9 0 1x20}
      - {series: 'up{job="other", instance="c"}', values: 0x30}
      - {series: 'keyweir_upstream_up{job="keyweir", instance="a"}', values: 1x9 0 1x20}
      - {series: 'keyweir_upstream_oldest_request_seconds{job="keyweir", instance="a"}', values: 0x9 6 0.2x20}
      - {series: 'keyweir_upstream_stalled{job="keyweir", instance="a"}', values: 0x9 1 0x20}
      - {series: 'keyweir_stuck_workers{job="keyweir", instance="a"}', values: 0x30}
      - {series: 'keyweir_client_connections_refused_total{job="keyweir"}', values: 0x9 1x20}
      - {series: 'keyweir_commands_total{job="keyweir", command="get"}', values: 0+6000000x30}
      - {series: 'keyweir_errors_total{job="keyweir", class="failed"}', values: 0+600x30}
      - {series: 'keyweir_errors_total{job="keyweir", class="handshake"}', values: 0+600000x30}
      - {series: 'keyweir_errors_total{job="keyweir", class="noscript"}', values: 0+600000x30}
      - {series: 'keyweir_errors_total{job="keyweir", class="redirect"}', values: 0+600000x30}
      - {series: 'keyweir_command_duration_seconds_bucket{job="keyweir", le="0.001"}', values: 0+5990x30}
      - {series: 'keyweir_command_duration_seconds_bucket{job="keyweir", le="1"}', values: 0+6000x30}
      - {series: 'keyweir_command_duration_seconds_bucket{job="keyweir", le="+Inf"}', values: 0+6000x30}
      - {series: 'keyweir_command_duration_seconds_count{job="keyweir"}', values: 0+6000x30}
      - {series: 'keyweir_hot_key_requests_per_second{job="keyweir", db="0", key="k"}', values: 12000x30}
      - {series: 'keyweir_hot_key_requests_per_second{job="keyweir", db="0", key="celery"}', values: 50000x30}
      - {series: 'keyweir_hot_key_requests_per_second{job="keyweir", db="0", key="cached"}', values: 50000x30}
      - {series: 'keyweir_hot_key_bytes_per_second{job="keyweir", db="0", key="cached"}', values: 90000000x30}
      - {series: 'keyweir_hot_key_cached_ratio{job="keyweir", db="0", key="cached"}', values: 0.999x30}
      - {series: 'keyweir_cache_tracking_failures_total{job="keyweir", reason="closed"}', values: 0x5 1x24}
      - {series: 'keyweir_rule_delay_refusals_total{job="keyweir", rule="d", dry_run="true"}', values: 0+9x30}
      - {series: 'keyweir_hot_key_expected{job="keyweir", db="0", key="celery"}', values: 1x30}
      - {series: 'keyweir_hot_key_bytes_per_second{job="keyweir", db="0", key="k"}', values: 200000x30}
      - {series: 'keyweir_big_key_bytes{job="keyweir", db="0", key="k"}', values: 50000x30}
      - {series: 'keyweir_big_key_elements{job="keyweir", db="0", key="k"}', values: 4000x30}
      - {series: 'keyweir_findings{job="keyweir", kind="keys-command", severity="notice"}', values: 1x30}
      - {series: 'keyweir_findings{job="keyweir", kind="slow-command", severity="notice"}', values: 1x30}
      - {series: 'keyweir_findings{job="keyweir", kind="stampede", severity="warning"}', values: 1 1 stale}
      - {series: 'keyweir_group_hits_total{job="keyweir", group="denylist:*"}', values: 0x30}
      - {series: 'keyweir_group_misses_total{job="keyweir", group="denylist:*"}', values: 0+60000x30}
      - {series: 'keyweir_group_misses_expected{job="keyweir", group="denylist:*"}', values: 1x30}
      - {series: 'keyweir_rule_matches_total{job="keyweir", rule="c", action="block", dry_run="false"}', values: 0x30}
      - {series: 'keyweir_group_hits_total{job="keyweir", group="user:*"}', values: 0+540000x30}
      - {series: 'keyweir_group_misses_total{job="keyweir", group="user:*"}', values: 0+60000x30}
      - {series: 'keyweir_group_hits_total{job="keyweir", group="lock:*"}', values: 0x30}
      - {series: 'keyweir_group_misses_total{job="keyweir", group="lock:*"}', values: 0+60x30}
      - {series: 'keyweir_rule_matches_total{job="keyweir", rule="a", action="block", dry_run="true"}', values: 0+9x30}
      - {series: 'keyweir_rule_matches_total{job="keyweir", rule="b", action="scan", dry_run="false"}', values: 0+9x30}
      - {series: 'keyweir_rewrite_fallbacks_total{job="keyweir", rule="b", reason="changed"}', values: 0x4 1x25}
      - {series: 'keyweir_policy_last_reload_successful{job="keyweir"}', values: 1x9 0 0 1x20}
      - {series: 'keyweir_build_info{job="keyweir", instance="a"}', values: 1x30}
      - {series: 'keyweir_build_info{job="keyweir", instance="b"}', values: 1x30}
      - {series: 'keyweir_policy_info{job="keyweir", instance="a", hash="new"}', values: 1x30}
      - {series: 'keyweir_policy_info{job="keyweir", instance="b", hash="old"}', values: 1x5 stale}
      - {series: 'keyweir_policy_info{job="keyweir", instance="b", hash="new"}', values: _x6 1x24}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: health
    interval: 1m
    input_series:
      - {series: 'up{job="keyweir", instance="a"}', values: 0x20}
      - {series: 'keyweir_upstream_up{job="keyweir", instance="b"}', values: 0x20}
      - {series: 'keyweir_upstream_up{job="keyweir", instance="c"}', values: 0x20}
      - {series: 'keyweir_upstream_oldest_request_seconds{job="keyweir", instance="d"}', values: 9+60x20}
      - {series: 'keyweir_upstream_stalled{job="keyweir", instance="d"}', values: 1x20}
      - {series: 'keyweir_upstream_oldest_request_seconds{job="keyweir", instance="e"}', values: 0x20}
      - {series: 'keyweir_upstream_stalled{job="keyweir", instance="e"}', values: 1x20}
      - {series: 'keyweir_stuck_workers{job="keyweir", instance="f"}', values: 1x20}
      - {series: 'keyweir_client_connections_refused_total{job="keyweir"}', values: 70+5x20}
      - {series: 'keyweir_commands_total{job="keyweir", command="get"}', values: 0+6000x20}
      - {series: 'keyweir_errors_total{job="keyweir", class="failed"}', values: 0+300x20}
      - {series: 'keyweir_command_duration_seconds_bucket{job="keyweir", le="0.1"}', values: 0+5400x20}
      - {series: 'keyweir_command_duration_seconds_bucket{job="keyweir", le="0.25"}', values: 0+6000x20}
      - {series: 'keyweir_command_duration_seconds_bucket{job="keyweir", le="+Inf"}', values: 0+6000x20}
      - {series: 'keyweir_command_duration_seconds_count{job="keyweir"}', values: 0+6000x20}
    alert_rule_test:
      - alertname: KeyweirDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, instance: a, severity: critical}
            exp_annotations: {summary: keyweir at a does not answer scrapes}
      - alertname: KeyweirRedisUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, severity: critical}
            exp_annotations: {summary: "Proxies that cannot reach Redis: 2"}
      - alertname: KeyweirRedisStalled
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: keyweir, severity: critical}
            exp_annotations: {summary: "Proxies that get no answers from Redis: 2"}
      - alertname: KeyweirStuckWorker
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: keyweir, instance: f, severity: critical}
            exp_annotations: {summary: keyweir at f has stopped serving some of its clients}
      - alertname: KeyweirRefusingClients
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, severity: critical}
            exp_annotations: {summary: keyweir keeps turning connections away}
      - alertname: KeyweirErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, severity: warning}
            exp_annotations: {summary: 5% of requests fail}
      - alertname: KeyweirSlowReplies
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, severity: warning}
            exp_annotations: {summary: p99 latency is 235ms}

  - name: keys, hot only in the sum over two sidecars
    interval: 1m
    input_series:
      - {series: 'keyweir_commands_total{job="keyweir", command="get"}', values: 0+120000x20}
      - {series: 'keyweir_hot_key_requests_per_second{job="keyweir", instance="a", db="0", key="k"}', values: 600x20}
      - {series: 'keyweir_hot_key_requests_per_second{job="keyweir", instance="b", db="0", key="k"}', values: 600x20}
      - {series: 'keyweir_hot_key_bytes_per_second{job="keyweir", instance="a", db="0", key="k"}', values: 8388608x20}
      - {series: 'keyweir_hot_key_bytes_per_second{job="keyweir", instance="b", db="0", key="k"}', values: 8388608x20}
      - {series: 'keyweir_big_key_bytes{job="keyweir", db="0", key="k"}', values: 8388608 stale}
      - {series: 'keyweir_big_key_elements{job="keyweir", db="0", key="k"}', values: 200000 stale}
      - {series: 'keyweir_findings{job="keyweir", kind="keys-command", severity="critical"}', values: _x10 1 stale}
      - {series: 'keyweir_group_hits_total{job="keyweir", group="user:*"}', values: 0+1200x20}
      - {series: 'keyweir_group_misses_total{job="keyweir", group="user:*"}', values: 900+4800x20}
      - {series: 'keyweir_group_misses_expected{job="keyweir", group="user:*"}', values: 0x20}
    alert_rule_test:
      - alertname: KeyweirHotKey
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, db: "0", key: k, severity: warning}
            exp_annotations: {summary: k gets 1.2k requests a second}
      - alertname: KeyweirHotKeyBytes
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, db: "0", key: k, severity: warning}
            exp_annotations: {summary: k moves 16MiB a second}
      - alertname: KeyweirBigValue
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, db: "0", key: k, severity: info}
            exp_annotations: {summary: k was read or written as 8MiB at once}
      - alertname: KeyweirBigCollection
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, db: "0", key: k, severity: info}
            exp_annotations: {summary: k has 200k elements}
      - alertname: KeyweirHeavyOperation
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, kind: keys-command, severity: warning}
            exp_annotations: {summary: "An operation held Redis up: keys-command"}
      - alertname: KeyweirMissFlood
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, group: "user:*", severity: warning}
            exp_annotations: {summary: "Most reads of user:* miss: 80 a second"}

  - name: policy
    interval: 1m
    input_series:
      - {series: 'keyweir_rule_matches_total{job="keyweir", rule="a", action="block", dry_run="false"}', values: 0x15 1x5}
      - {series: 'keyweir_rewrite_fallbacks_total{job="keyweir", rule="b", reason="changed"}', values: 0+1x20}
      - {series: 'keyweir_policy_last_reload_successful{job="keyweir"}', values: 0x20}
      - {series: 'keyweir_build_info{job="keyweir", instance="a"}', values: 1x20}
      - {series: 'keyweir_build_info{job="keyweir", instance="b"}', values: 1x20}
      - {series: 'keyweir_policy_info{job="keyweir", instance="a", hash="new"}', values: 1x20}
      - {series: 'keyweir_policy_info{job="keyweir", instance="b", hash="old"}', values: 1x20}
    alert_rule_test:
      - alertname: KeyweirBlocking
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, rule: a, severity: warning}
            exp_annotations: {summary: Rule a is refusing requests}
      - alertname: KeyweirScanFallbacks
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, rule: b, reason: changed, severity: info}
            exp_annotations: {summary: "Rule b keeps falling back: changed"}
      - alertname: KeyweirPolicyRejected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, severity: warning}
            exp_annotations: {summary: "Proxies that rejected their policy file: 1"}
      - alertname: KeyweirPolicyDrift
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, severity: warning}
            exp_annotations: {summary: The proxies do not all have the same policy}

  - name: findings that are there at the first scrape
    interval: 1m
    input_series:
      - {series: 'keyweir_findings{job="keyweir", kind="keys-command", severity="warning"}', values: 1 stale}
      - {series: 'keyweir_findings{job="keyweir", kind="slow-command", severity="warning"}', values: 1 stale}
      - {series: 'keyweir_findings{job="keyweir", kind="expiry-avalanche", severity="warning"}', values: 1 stale}
      - {series: 'keyweir_findings{job="keyweir", kind="missing-ttl", severity="warning"}', values: 1 stale}
      - {series: 'keyweir_findings{job="keyweir", kind="stampede", severity="warning"}', values: 1 stale _x6 1 stale}
    alert_rule_test:
      - alertname: KeyweirHeavyOperation
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: keyweir, kind: keys-command, severity: warning}
            exp_annotations: {summary: "An operation held Redis up: keys-command"}
      - alertname: KeyweirSlowCommand
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: keyweir, kind: slow-command, severity: warning}
            exp_annotations: {summary: "Clients had to wait for Redis: slow-command"}
      - alertname: KeyweirExpiryAvalanche
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: keyweir, severity: info}
            exp_annotations: {summary: Many keys were set to expire at the same moment}
      - alertname: KeyweirMissingTtl
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: keyweir, severity: info}
            exp_annotations: {summary: Keys that normally expire were written without a TTL}
      - alertname: KeyweirStampede
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: keyweir, severity: warning}
            exp_annotations: {summary: Many clients keep rebuilding the same value at once}

  - name: refusals before the first scrape, after a start and again after a restart
    interval: 1m
    input_series:
      - series: 'keyweir_rule_matches_total{job="keyweir", instance="a", rule="a", action="block", dry_run="false"}'
        values: 3x45
      - {series: 'keyweir_process_start_time_seconds{job="keyweir", instance="a"}', values: 0x24 1500x20}
    alert_rule_test:
      - alertname: KeyweirBlocking
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: keyweir, rule: a, severity: warning}
            exp_annotations: {summary: Rule a is refusing requests}
      - {alertname: KeyweirBlocking, eval_time: 20m, exp_alerts: []}
      - alertname: KeyweirBlocking
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: keyweir, rule: a, severity: warning}
            exp_annotations: {summary: Rule a is refusing requests}
      - {alertname: KeyweirBlocking, eval_time: 40m, exp_alerts: []}

  - name: remedies that fall short
    interval: 1m
    input_series:
      - {series: 'keyweir_rule_delay_refusals_total{job="keyweir", rule="d", dry_run="false"}', values: 0+9x20}
      - {series: 'keyweir_cache_tracking_failures_total{job="keyweir", reason="refused"}', values: 0+6x20}
      - {series: 'keyweir_commands_total{job="keyweir", command="get"}', values: 0+240000x20}
      - {series: 'keyweir_hot_key_requests_per_second{job="keyweir", db="0", key="k"}', values: 4000x20}
      - {series: 'keyweir_hot_key_cached_ratio{job="keyweir", db="0", key="k"}', values: 0.5x20}
    alert_rule_test:
      - alertname: KeyweirDelayRefusing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, rule: d, severity: warning}
            exp_annotations: {summary: Rule d is refusing requests that would wait too long}
      - alertname: KeyweirCacheTrackingFails
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, reason: refused, severity: warning}
            exp_annotations: {summary: "Cache rules can only coalesce, because tracking fails: refused"}
      - alertname: KeyweirHotKey
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: keyweir, db: "0", key: k, severity: warning}
            exp_annotations: {summary: k gets 2k requests a second}
