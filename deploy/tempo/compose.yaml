# Grafana, Tempo and Prometheus for a sidecar on this machine. See docs/telemetry.md.
name: sidecar-grafana
services:
  tempo:
    image: grafana/tempo:2.6.1
    command: [-config.file=/etc/tempo.yaml]
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    volumes:
      - ./tempo.yaml:/etc/tempo.yaml:ro
      - tempo:/var/tempo

  prometheus:
    image: prom/prometheus:v2.42.0
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes:
      - ../prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.3.0
    depends_on: [tempo, prometheus]
    ports:
      - 127.0.0.1:3000:3000
    environment:
      # No login, so keep the port on loopback. Explore, where traces are read, needs the Editor role.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/failover.json
    volumes:
      - ../grafana/datasources.yaml:/etc/grafana/provisioning/datasources/sidecar.yaml:ro
      - ../grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/sidecar.yaml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/failover.json:ro

volumes:
  tempo:
  prometheus:
