apiVersion: 1

providers:
  - name: same-serve
    type: file
    options:
      path: /etc/grafana/dashboards
