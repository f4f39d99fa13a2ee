apiVersion: 1
providers:
  - name: failover-sidecar
    type: file
    options: {path: /etc/grafana/dashboards}
