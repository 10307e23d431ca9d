# Each alert has a runbook of the same name in docs/alerts.md. They add up all sidecars of a job.
# Test a change with: promtool test rules config/prometheus/alerts.test.yml
groups:
  - name: keyweir-health
    rules:
      - alert: KeyweirDown
        expr: up{job=~".*keyweir.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "keyweir at {{ $labels.instance }} does not answer scrapes"

      - alert: KeyweirRedisUnreachable
        expr: count by (job) (keyweir_upstream_up == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Proxies that cannot reach Redis: {{ $value }}"

      - alert: KeyweirRefusingClients
        expr: sum by (job) (rate(keyweir_client_connections_refused_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: keyweir keeps turning connections away

      # Handshake errors, NOSCRIPT, redirects and the policy's refusals are other classes.
      - alert: KeyweirErrors
        expr: |
          (sum by (job) (rate(keyweir_errors_total{class="failed"}[5m])) > 0.1)
            / sum by (job) (rate(keyweir_commands_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail"

      # The histogram leaves out commands that block on purpose.
      - alert: KeyweirSlowReplies
        expr: |
          histogram_quantile(0.99, sum by (job, le) (rate(keyweir_command_duration_seconds_bucket[5m]))) > 0.05
            and sum by (job) (rate(keyweir_command_duration_seconds_count[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "p99 latency is {{ $value | humanizeDuration }}"

  - name: keyweir-keys
    rules:
      - alert: KeyweirHotKey
        expr: |
          sum by (job, db, key) (keyweir_hot_key_requests_per_second) > 1000
            > on (job) group_left () 0.1 * sum by (job) (rate(keyweir_commands_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }} gets {{ $value | humanize }} requests a second"

      - alert: KeyweirHotKeyBytes
        expr: sum by (job, db, key) (keyweir_hot_key_bytes_per_second) > 10 * 2^20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }} moves {{ $value | humanize1024 }}B a second"

      # A key is exported only for a minute after its use: the hour keeps a cron job from flapping.
      - alert: KeyweirBigValue
        expr: max by (job, db, key) (max_over_time(keyweir_big_key_bytes[1h])) > 5 * 2^20
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.key }} was read or written as {{ $value | humanize1024 }}B at once"

      - alert: KeyweirBigCollection
        expr: max by (job, db, key) (max_over_time(keyweir_big_key_elements[1h])) > 100000
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.key }} has {{ $value | humanize }} elements"

      - alert: KeyweirHeavyOperation
        expr: |
          max by (job, kind) (max_over_time(
            keyweir_findings{kind=~"keys-command|whole-collection-read|big-delete", severity!="notice"}[15m]
          ))
        labels: {severity: warning}
        annotations:
          summary: "An operation held Redis up: {{ $labels.kind }}"

      - alert: KeyweirMissFlood
        expr: |
          (sum by (job, group) (rate(keyweir_group_misses_total[5m])) > 50)
            > sum by (job, group) (rate(keyweir_group_hits_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Most reads of {{ $labels.group }} miss: {{ $value | humanize }} a second"

  - name: keyweir-policy
    rules:
      - alert: KeyweirBlocking
        expr: sum by (job, rule) (increase(keyweir_rule_matches_total{action="block", dry_run="false"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} is refusing requests"

      - alert: KeyweirScanFallbacks
        expr: sum by (job, rule, reason) (increase(keyweir_rewrite_fallbacks_total[10m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Rule {{ $labels.rule }} keeps falling back: {{ $labels.reason }}"

      - alert: KeyweirPolicyRejected
        expr: count by (job) (keyweir_policy_last_reload_successful == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Proxies that rejected their policy file: {{ $value }}"

      # Some policy is in force on fewer proxies than there are.
      - alert: KeyweirPolicyDrift
        expr: max by (job) (count by (job, hash) (keyweir_policy_info)) < count by (job) (keyweir_build_info)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The proxies do not all have the same policy
