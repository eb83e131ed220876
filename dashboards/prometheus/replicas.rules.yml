groups:
  - name: holdup-replicas
    rules:
      - alert: HoldupNoPrimary
        expr: max by (instance) (holdup_server_primary) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The proxy at {{ $labels.instance }} has no primary. Its log says why."

      - alert: HoldupServerUnfit
        expr: max by (server, state) (holdup_server_state{state!~"ok|unmonitored|lagging"})
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The server {{ $labels.server }} is in the state {{ $labels.state }}."

      - alert: HoldupReplicaLags
        expr: max by (server) (holdup_server_lag_seconds) > 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The replica {{ $labels.server }} is over 5 seconds behind."

      - alert: HoldupReadsFallBack
        expr: |
          sum by (conn_tag) (rate(holdup_routed_reads_total{route=~"lag|no_replica|no_gtids|replica_failed"}[5m]))
            / sum by (conn_tag) (rate(holdup_routed_reads_total[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Most reads of {{ $labels.conn_tag }} go to the primary for want of a current replica."
