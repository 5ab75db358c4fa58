# One GPU: `docker compose up`, from this folder. docs/deployment.md has the rest.
name: same

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # which rotates, unlike the default

services:
  server:
    <<: *service
    build:
      context: ..
      dockerfile: docker/Dockerfile
    ports:
      - "${SAME_HOST:-127.0.0.1}:${SAME_PORT:-8000}:8000"
    env_file:
      - path: .env
        required: false
    environment:
      # Fixed, whatever .env says. With `cuda`, a missing GPU is an error and not a smaller model.
      SAME_DEVICE: cuda
      SAME_HOST: 0.0.0.0
      SAME_PORT: 8000
      SAME_DATA_DIR: /same/data
      # Taken from the shell too.
      SAME_ADMIN_KEY:
      SAME_API_KEY:
      SAME_MODEL:
      SAME_DRAIN_SECONDS:
      HF_TOKEN:
    volumes:
      - data:/same/data
      - models:/same/models
      - kernels:/same/kernels
      - ../examples:/same/examples:ro
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
    # torch hands the weights to the trainer through shared memory. Docker's default is 64 MB.
    shm_size: 2gb
    # As process 1, the server would not hear SIGTERM until it had loaded the model.
    init: true
    stop_grace_period: 1m${SAME_DRAIN_SECONDS:-30}s

  # Hands Prometheus the API key and nothing else: the data directory also holds the admin key.
  metrics-key:
    <<: *service
    profiles: [monitoring]
    image: &prometheus prom/prometheus:v3.5.5
    restart: "no"
    user: root
    cap_add: [DAC_OVERRIDE]
    network_mode: none
    environment:
      SAME_API_KEY:
    entrypoint:
      - sh
      - -euc
      - key=$${SAME_API_KEY:-$$(cat /same/data/api.key)}; printf %s "$$key" > /same/key/api.key
    volumes:
      - data:/same/data:ro
      - metrics-key:/same/key
    depends_on:
      server:
        condition: service_healthy

  prometheus:
    <<: *service
    profiles: [monitoring]
    image: *prometheus
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - metrics-key:/same/key:ro
      - metrics:/prometheus
    depends_on:
      metrics-key:
        condition: service_completed_successfully

  grafana:
    <<: *service
    profiles: [monitoring]
    image: grafana/grafana:12.4.11
    ports:
      - 127.0.0.1:3000:3000
    environment:
      # Read-only and with no accounts, so there is no default password to forget.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/same.json
    volumes:
      - ./monitoring/grafana-source.yaml:/etc/grafana/provisioning/datasources/same.yaml:ro
      - ./monitoring/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/same.yaml:ro
      - ./monitoring/dashboard.json:/etc/grafana/dashboards/same.json:ro
    depends_on: [prometheus]

volumes:
  data:
  models:
  kernels:
  metrics:
  metrics-key:
