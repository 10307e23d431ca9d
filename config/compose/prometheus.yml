---
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - keyweir/alerts.yml

scrape_configs:
  - job_name: keyweir
    static_configs:
      - targets: ["keyweir:9380"]
