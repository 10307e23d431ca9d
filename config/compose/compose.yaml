# Redis behind keyweir, with Prometheus and Grafana, for trying things out on one machine.
#
#   docker compose -f config/compose/compose.yaml up
#   redis-benchmark -p 6380 -t set,get -r 1000 -n 1000000
#
# keyweir's page is on localhost:9380, Prometheus on localhost:9090 and Grafana on localhost:3000.
# Nothing here has a password, so every port is published on loopback only.
---
name: keyweir

services:
  redis:
    image: redis:8

  keyweir:
    build: ../..
    environment:
      KEYWEIR_UPSTREAM: redis:6379
      KEYWEIR_LISTEN: 0.0.0.0:6380
      KEYWEIR_ADMIN: 0.0.0.0:9380
      KEYWEIR_POLICY: /etc/keyweir/policy.toml
      KEYWEIR_DATA_DIR: /var/lib/keyweir
    volumes:
      # The directory, because a mounted file keeps its old content when an editor replaces it.
      - .:/etc/keyweir:ro
      - history:/var/lib/keyweir
    ports:
      - 127.0.0.1:6380:6380
      - 127.0.0.1:9380:9380
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 30s
    depends_on: [redis]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus:/etc/prometheus/keyweir:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    volumes:
      - ../../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../../grafana/dashboards:/var/lib/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000

volumes:
  history:
