# Goes in /etc/grafana/provisioning/dashboards, with grafana/dashboards at the path below.
apiVersion: 1
providers:
  - name: keyweir
    type: file
    options:
      path: /var/lib/grafana/dashboards
