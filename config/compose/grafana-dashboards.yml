---
apiVersion: 1
providers:
  - name: keyweir
    options:
      path: /etc/grafana/keyweir
