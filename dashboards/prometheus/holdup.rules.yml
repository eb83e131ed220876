groups:
  - name: holdup-proxy
    rules:
      - alert: HoldupProxyDown
        expr: up{job="holdup"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The proxy at {{ $labels.instance }} does not answer."

      - alert: HoldupIdleHolder
        expr: |
          sum by (conn_tag) (rate(holdup_held_seconds_total{state="idle"}[5m])) > 2
          and
          sum by (conn_tag) (rate(holdup_held_seconds_total{state="idle"}[5m]))
            > scalar(sum(rate(holdup_held_seconds_total[5m]))) / 4
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.conn_tag }} keeps {{ printf "%.0f" $value }} connections idle. `holdup report` names the statement.'

      - alert: HoldupStuckHold
        expr: holdup_oldest_hold_seconds > 300
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.conn_tag }} has held a connection for over 5 minutes. The page at {{ $labels.instance }} has its thread id."

      - alert: HoldupLockPileUp
        expr: sum by (by) (rate(holdup_lock_wait_seconds_total[2m])) > 2
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.by }} holds a lock that {{ printf "%.0f" $value }} statements wait for. `holdup report` has the chain.'

      - alert: HoldupCallerBlocksOthers
        # The second line leaves out the time that a tag waits on itself, as it does under a budget.
        expr: |
          sum by (by) (
            rate(holdup_blocked_seconds_total[5m])
            unless on (conn_tag, by) label_replace(holdup_held_connections, "by", "$1", "conn_tag", "(.*)")
            unless on (instance) holdup_locks_visible == 0
          ) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.by }} keeps {{ printf "%.0f" $value }} statements of other tags waiting. Fix it, or give it a budget.'

      # The same for proxies that cannot tell a slow caller from one that waits for a lock.
      - alert: HoldupCallerBlocksOthers
        expr: |
          sum by (by) (
            (rate(holdup_blocked_seconds_total[5m]) and on (instance) holdup_locks_visible == 0)
            unless on (conn_tag, by) label_replace(holdup_held_connections, "by", "$1", "conn_tag", "(.*)")
          ) > 1
        for: 5m
        labels: { severity: warning, locks: hidden }
        annotations:
          summary: '{{ $labels.by }} has the connections that {{ printf "%.0f" $value }} statements wait for. It may only be waiting for a lock: locks cannot be seen without a [monitor] account.'

      - alert: HoldupPoolStalled
        expr: max by (conn_tag) (holdup_oldest_wait_seconds) > 2
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.conn_tag }} waits over 2 seconds for a pooled connection."

      - alert: HoldupPoolRefuses
        expr: sum by (conn_tag) (increase(holdup_wait_refusals_total[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.conn_tag }} was refused a pooled connection."

      - alert: HoldupTooManyConnections
        expr: increase(holdup_clients_turned_away_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Clients of {{ $labels.instance }} were turned away. `holdup report` names the idle connections."

      - alert: HoldupPoolMostlyPinned
        expr: holdup_pool_pinned_connections / holdup_pool_size > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Pins keep over half of the pool at {{ $labels.instance }}."

  - name: holdup-reservations
    rules:
      - alert: HoldupReservationsFail
        expr: |
          sum by (holdup_pod, operation) (rate(holdup_inventory_requests_total{outcome=~"error|timeout|overloaded"}[5m]))
            / sum by (holdup_pod, operation) (rate(holdup_inventory_requests_total[5m])) > 0.01
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.operation }} calls fail{{ with $labels.holdup_pod }} in the pod {{ . }}{{ end }}."

      - alert: HoldupReservationsSlow
        expr: |
          histogram_quantile(0.99,
            sum by (holdup_pod, operation, le) (rate(holdup_inventory_request_duration_seconds_bucket{operation=~"reserve|claim.*"}[5m]))
          ) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The p99 of {{ $labels.operation }} is over 500 ms{{ with $labels.holdup_pod }} in the pod {{ . }}{{ end }}."
