# A router, CPU workers, Prometheus and Grafana. docs/deployment.md lists the variables.
name: sluice

x-sluice: &sluice
  restart: unless-stopped
  # Longer than the programs' drain of 25 s.
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  router:
    <<: *sluice
    image: sluice-router:0.1.0
    build: {context: .., dockerfile: deploy/Dockerfile.router}
    entrypoint: [/usr/bin/sluice-router]
    command: [--host=0.0.0.0, "--workers-dns=worker:9001"]
    environment: [SLUICE_API_KEY]
    ports:
      - ${SLUICE_HOST:-127.0.0.1}:8000:8000
      - ${SLUICE_HOST:-127.0.0.1}:8001:8001

  worker:
    <<: *sluice
    image: sluice-worker-cpu:0.1.0
    build: {context: .., dockerfile: deploy/Dockerfile.worker-cpu}
    entrypoint: [/usr/bin/sluice-worker]
    command:
      - --host=0.0.0.0
      - --model=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
      # They divide the machine's cores and memory.
      - --replicas-on-device=${WORKERS:-2}
    environment: [HF_HOME=/cache, HF_TOKEN, HF_ENDPOINT]
    volumes: ["models:/cache"]
    deploy:
      replicas: ${WORKERS:-2}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../helm/sluice/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sluice-latency.json
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/sluice.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/sluice.yaml:ro
      - ../helm/sluice/files/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  models:
  metrics:
