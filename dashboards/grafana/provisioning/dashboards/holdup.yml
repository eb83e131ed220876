apiVersion: 1
providers:
  - name: holdup
    folder: holdup
    type: file
    options:
      path: /etc/grafana/dashboards
