global:
  scrape_interval: 5s

scrape_configs:
  - job_name: same
    authorization:
      credentials_file: /same/key/api.key
    static_configs:
      - targets: ["server:8000"]
