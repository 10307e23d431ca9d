# Has the Prometheus Operator scrape every pod that is labelled `keyweir: sidecar`.
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: keyweir
  labels:
    # By default, kube-prometheus-stack ignores a PodMonitor unless this label is the name of its
    # Helm release. Nothing is then scraped, and no alert says so. This shows what yours demands:
    #   kubectl get prometheus --all-namespaces -o jsonpath='{.items[*].spec.podMonitorSelector}'
    release: kube-prometheus-stack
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
