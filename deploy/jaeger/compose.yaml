# Jaeger for a sidecar on this machine. It keeps traces in memory. See docs/telemetry.md.
name: sidecar-jaeger
services:
  jaeger:
    image: jaegertracing/jaeger:2.5.0
    ports:
      - 127.0.0.1:16686:16686  # the web page
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
