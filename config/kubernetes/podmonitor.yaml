# Has the Prometheus Operator scrape every pod that is labelled `keyweir: sidecar`.
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: keyweir
spec:
  selector:
    matchLabels:
      keyweir: sidecar
  podMetricsEndpoints:
    - port: keyweir-admin
      interval: 15s
      relabelings:
        - targetLabel: job
          replacement: keyweir
