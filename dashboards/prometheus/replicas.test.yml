# For `promtool test rules`. Each alert has a series that must raise it, and one that must not.
rule_files: [replicas.rules.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'holdup_server_primary{instance="a", server="db-1"}', values: "0x20" }
      - { series: 'holdup_server_primary{instance="b", server="db-1"}', values: "0x20" }
      - { series: 'holdup_server_primary{instance="b", server="db-2"}', values: "1x20" }
      - { series: 'holdup_server_state{server="db-1", state="stopped"}', values: "1x20" }
      - { series: 'holdup_server_state{server="db-2", state="ok"}', values: "1x20" }
      - { series: 'holdup_server_lag_seconds{server="db-1"}', values: "0+60x20" }
      - { series: 'holdup_server_lag_seconds{server="db-3"}', values: "0.1x20" }
      - { series: 'holdup_routed_reads_total{conn_tag="catalog", route="lag"}', values: "0+900x20" }
      - { series: 'holdup_routed_reads_total{conn_tag="catalog", route="replica"}', values: "0+100x20" }
      - { series: 'holdup_routed_reads_total{conn_tag="pay", route="not_listed"}', values: "0+900x20" }
    alert_rule_test:
      - eval_time: 20m
        alertname: HoldupNoPrimary
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: The proxy at a has no primary. Its log says why. }
      - eval_time: 20m
        alertname: HoldupServerUnfit
        exp_alerts:
          - exp_labels: { severity: warning, server: db-1, state: stopped }
            exp_annotations: { summary: The server db-1 is in the state stopped. }
      - eval_time: 20m
        alertname: HoldupReplicaLags
        exp_alerts:
          - exp_labels: { severity: warning, server: db-1 }
            exp_annotations: { summary: The replica db-1 is over 5 seconds behind. }
      - eval_time: 20m
        alertname: HoldupReadsFallBack
        exp_alerts:
          - exp_labels: { severity: warning, conn_tag: catalog }
            exp_annotations: { summary: Most reads of catalog go to the primary for want of a current replica. }
