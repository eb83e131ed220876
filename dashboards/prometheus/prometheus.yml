global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - "*.rules.yml"

scrape_configs:
  - job_name: holdup
    static_configs:
      - targets: ["proxy:9033"]
  - job_name: shop
    static_configs:
      - targets: ["shop:9034"]
