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

      # The second condition still holds when the clients that waited have timed out and left.
      - alert: KeyweirRedisStalled
        expr: count by (job) (keyweir_upstream_oldest_request_seconds > 5 or keyweir_upstream_stalled == 1)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Proxies that get no answers from Redis: {{ $value }}"

      - alert: KeyweirStuckWorker
        expr: keyweir_stuck_workers > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "keyweir at {{ $labels.instance }} has stopped serving some of its clients"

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
      # The first key of a healthy cache can have a tenth of all requests, so this asks for a fifth.
      # This alert and the next leave out the reads that a cache or coalesce rule answered.
      - alert: KeyweirHotKey
        expr: |
          sum by (job, db, key) (
            keyweir_hot_key_requests_per_second * (1 - keyweir_hot_key_cached_ratio)
              or keyweir_hot_key_requests_per_second
          ) > 1000
            > on (job) group_left () 0.2 * sum by (job) (rate(keyweir_commands_total[5m]))
            unless on (job, db, key) keyweir_hot_key_expected
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }} gets {{ $value | humanize }} requests a second"

      - alert: KeyweirHotKeyBytes
        expr: |
          sum by (job, db, key) (
            keyweir_hot_key_bytes_per_second * (1 - keyweir_hot_key_cached_ratio)
              or keyweir_hot_key_bytes_per_second
          ) > 10 * 2^20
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
          )) > 0
        labels: {severity: warning}
        annotations:
          summary: "An operation held Redis up: {{ $labels.kind }}"

      - alert: KeyweirSlowCommand
        expr: |
          max by (job, kind) (max_over_time(
            keyweir_findings{kind=~"slow-command|external-stall", severity!="notice"}[15m]
          )) > 0
        labels: {severity: warning}
        annotations:
          summary: "Clients had to wait for Redis: {{ $labels.kind }}"

  - name: keyweir-caching
    rules:
      - alert: KeyweirMissFlood
        expr: |
          (sum by (job, group) (rate(keyweir_group_misses_total[5m])) > 50)
            > sum by (job, group) (rate(keyweir_group_hits_total[5m]))
            unless min by (job, group) (keyweir_group_misses_expected) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Most reads of {{ $labels.group }} miss: {{ $value | humanize }} a second"

      # A cold cache has one stampede as it fills, so this waits for more.
      - alert: KeyweirStampede
        expr: max by (job) (max_over_time(keyweir_findings{kind="stampede"}[10m])) > 0
        for: 12m
        labels: {severity: warning}
        annotations:
          summary: Many clients keep rebuilding the same value at once

      - alert: KeyweirExpiryAvalanche
        expr: max by (job) (max_over_time(keyweir_findings{kind="expiry-avalanche"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: Many keys were set to expire at the same moment

      - alert: KeyweirMissingTtl
        expr: max by (job) (max_over_time(keyweir_findings{kind="missing-ttl"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: Keys that normally expire were written without a TTL

  - name: keyweir-policy
    rules:
      # increase() cannot see refusals that came before the first scrape. The second condition
      # finds them in a series that is new, and the third in a proxy that has just restarted.
      - alert: KeyweirBlocking
        expr: |
          sum by (job, rule) (
            increase(keyweir_rule_matches_total{action="block", dry_run="false"}[10m]) > 0
            or (
              keyweir_rule_matches_total{action="block", dry_run="false"} > 0
                unless last_over_time(keyweir_rule_matches_total[1h] offset 10m)
            ) or (
              keyweir_rule_matches_total{action="block", dry_run="false"} > 0
                and on (job, instance) changes(keyweir_process_start_time_seconds[10m]) > 0
            )
          )
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} is refusing requests"

      - alert: KeyweirDelayRefusing
        expr: sum by (job, rule) (increase(keyweir_rule_delay_refusals_total{dry_run="false"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} is refusing requests that would wait too long"

      # One failure, as when Redis restarts, leaves the range before the alert fires.
      - alert: KeyweirCacheTrackingFails
        expr: sum by (job, reason) (increase(keyweir_cache_tracking_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Cache rules can only coalesce, because tracking fails: {{ $labels.reason }}"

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
