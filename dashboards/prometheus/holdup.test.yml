# For `promtool test rules`. Each case has a series that must raise the alert, and one that must not.
rule_files: [holdup.rules.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="holdup", instance="a"}', values: "0x20" }
      - { series: 'up{job="holdup", instance="b"}', values: "1x20" }
      - { series: 'holdup_held_seconds_total{conn_tag="pay", state="idle"}', values: "0+600x20" }
      - { series: 'holdup_held_seconds_total{conn_tag="cart", state="idle"}', values: "0+180x20" }
      - { series: 'holdup_held_seconds_total{conn_tag="scan", state="busy"}', values: "0+600x20" }
      - { series: 'holdup_oldest_hold_seconds{conn_tag="etl", instance="a"}', values: "0+60x20" }
      - { series: 'holdup_oldest_hold_seconds{conn_tag="pay", instance="a"}', values: "2x20" }
      - { series: 'holdup_clients_turned_away_total{instance="a"}', values: "0x17 3 3 3" }
      - { series: 'holdup_clients_turned_away_total{instance="b"}', values: "7x20" }
    alert_rule_test:
      - eval_time: 20m
        alertname: HoldupProxyDown
        exp_alerts:
          - exp_labels: { severity: critical, job: holdup, instance: a }
            exp_annotations: { summary: The proxy at a does not answer. }
      - eval_time: 20m
        alertname: HoldupIdleHolder
        exp_alerts:
          - exp_labels: { severity: warning, conn_tag: pay }
            exp_annotations: { summary: "pay keeps 10 connections idle. `holdup report` names the statement." }
      - eval_time: 20m
        alertname: HoldupStuckHold
        exp_alerts:
          - exp_labels: { severity: warning, conn_tag: etl, instance: a }
            exp_annotations: { summary: etl has held a connection for over 5 minutes. The page at a has its thread id. }
      - eval_time: 20m
        alertname: HoldupTooManyConnections
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "Clients of a were turned away. `holdup report` names the idle connections." }

  - interval: 1m
    input_series:
      - { series: 'holdup_held_connections{conn_tag="export"}', values: "8x20" }
      - { series: 'holdup_held_connections{conn_tag="capped"}', values: "2x20" }
      - { series: 'holdup_blocked_seconds_total{conn_tag="pay", by="export"}', values: "0+180x20" }
      - { series: 'holdup_blocked_seconds_total{conn_tag="export", by="export"}', values: "0+900x20" }
      - { series: 'holdup_blocked_seconds_total{conn_tag="capped", by="capped"}', values: "0+900x20" }
      - { series: 'holdup_wait_refusals_total{conn_tag="pay"}', values: "0+1x20" }
      - { series: 'holdup_wait_refusals_total{conn_tag="cart"}', values: "4x20" }
      - { series: 'holdup_pool_size{instance="a"}', values: "10x20" }
      - { series: 'holdup_pool_size{instance="b"}', values: "50x20" }
      - { series: 'holdup_pool_pinned_connections{instance="a"}', values: "6x20" }
      - { series: 'holdup_pool_pinned_connections{instance="b"}', values: "6x20" }
    alert_rule_test:
      - eval_time: 20m
        alertname: HoldupCallerBlocksOthers
        exp_alerts:
          - exp_labels: { severity: warning, by: export }
            exp_annotations: { summary: "export keeps 3 statements of other tags waiting. Fix it, or give it a budget." }
      - eval_time: 20m
        alertname: HoldupPoolRefuses
        exp_alerts:
          - exp_labels: { severity: critical, conn_tag: pay }
            exp_annotations: { summary: pay was refused a pooled connection. }
      - eval_time: 20m
        alertname: HoldupPoolMostlyPinned
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: Pins keep over half of the pool at a. }

  - interval: 1m
    input_series:
      - { series: 'holdup_inventory_requests_total{operation="claim", outcome="claimed"}', values: "0+95x20" }
      - { series: 'holdup_inventory_requests_total{operation="claim", outcome="error"}', values: "0+5x20" }
      - { series: 'holdup_inventory_requests_total{operation="reserve", outcome="sold_out"}', values: "0+900x20" }
      - { series: 'holdup_inventory_requests_total{operation="reserve", outcome="error"}', values: "0+1x20" }
      - { series: 'holdup_inventory_request_duration_seconds_bucket{operation="claim", le="0.1"}', values: "0+90x20" }
      - { series: 'holdup_inventory_request_duration_seconds_bucket{operation="claim", le="1"}', values: "0+100x20" }
      - { series: 'holdup_inventory_request_duration_seconds_bucket{operation="claim", le="+Inf"}', values: "0+100x20" }
      - { series: 'holdup_inventory_request_duration_seconds_bucket{operation="reserve", le="0.1"}', values: "0+900x20" }
      - { series: 'holdup_inventory_request_duration_seconds_bucket{operation="reserve", le="+Inf"}', values: "0+901x20" }
    alert_rule_test:
      - eval_time: 20m
        alertname: HoldupReservationsFail
        exp_alerts:
          - exp_labels: { severity: critical, operation: claim }
            exp_annotations: { summary: 5% of claim calls fail. }
      - eval_time: 20m
        alertname: HoldupReservationsSlow
        exp_alerts:
          - exp_labels: { severity: warning, operation: claim }
            exp_annotations: { summary: The p99 of claim is over 500 ms. }

  # A busy pod does not hide a quiet one that fails, and the processes of one pod are added up.
  - interval: 1m
    input_series:
      - { series: 'holdup_inventory_requests_total{holdup_pod="east", pod="a", operation="claim", outcome="claimed"}', values: "0+9000x20" }
      - { series: 'holdup_inventory_requests_total{holdup_pod="west", pod="a", operation="claim", outcome="error"}', values: "0+5x20" }
      - { series: 'holdup_inventory_requests_total{holdup_pod="west", pod="b", operation="claim", outcome="claimed"}', values: "0+5x20" }
    alert_rule_test:
      - eval_time: 20m
        alertname: HoldupReservationsFail
        exp_alerts:
          - exp_labels: { severity: critical, holdup_pod: west, operation: claim }
            exp_annotations: { summary: 50% of claim calls fail in the pod west. }

  - interval: 1m
    input_series:
      - { series: 'holdup_locks_visible{instance="a"}', values: "1x20" }
      - { series: 'holdup_locks_visible{instance="b"}', values: "0x20" }
      - { series: 'holdup_lock_wait_seconds_total{instance="a", conn_tag="checkout", by="reprice"}', values: "0+2400x20" }
      - { series: 'holdup_lock_wait_seconds_total{instance="a", conn_tag="cart", by="cart"}', values: "0+30x20" }
      - { series: 'holdup_blocked_seconds_total{instance="a", conn_tag="page", by="reprice"}', values: "0+180x20" }
      - { series: 'holdup_blocked_seconds_total{instance="b", conn_tag="page", by="checkout"}', values: "0+240x20" }
      - { series: 'holdup_oldest_wait_seconds{conn_tag="page"}', values: "4x20" }
      - { series: 'holdup_oldest_wait_seconds{conn_tag="cart"}', values: "0.1x20" }
    alert_rule_test:
      - eval_time: 20m
        alertname: HoldupLockPileUp
        exp_alerts:
          - exp_labels: { severity: critical, by: reprice }
            exp_annotations: { summary: "reprice holds a lock that 40 statements wait for. `holdup report` has the chain." }
      - eval_time: 20m
        alertname: HoldupCallerBlocksOthers
        exp_alerts:
          - exp_labels: { severity: warning, by: reprice }
            exp_annotations: { summary: "reprice keeps 3 statements of other tags waiting. Fix it, or give it a budget." }
          - exp_labels: { severity: warning, by: checkout, locks: hidden }
            exp_annotations:
              summary: "checkout has the connections that 4 statements wait for. It may only be waiting for a lock: locks cannot be seen without a [monitor] account."
      - eval_time: 20m
        alertname: HoldupPoolStalled
        exp_alerts:
          - exp_labels: { severity: critical, conn_tag: page }
            exp_annotations: { summary: page waits over 2 seconds for a pooled connection. }
