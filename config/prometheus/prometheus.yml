# Scrapes keyweir and loads its alerts: prometheus --config.file=config/prometheus/prometheus.yml
global:
  # Hot and big keys cover the last minute, so a longer interval than that would miss some.
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The dashboard and the alerts add up all targets of a job, so give each Redis a job of its own,
  # with "keyweir" in its name.
  - job_name: keyweir
    static_configs:
      - targets: ["127.0.0.1:9380"]
    # Or one name with an address for each sidecar:
    # dns_sd_configs:
    #   - names: [keyweir.example.internal]
    #     type: A
    #     port: 9380
