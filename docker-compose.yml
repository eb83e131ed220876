# The demo's shop behind the proxy, with a replica, Prometheus and Grafana: docker compose up --build --wait
name: holdup

x-health: &health
  interval: 3s
  timeout: 3s
  retries: 40

configs:
  primary_setup:
    content: |
      CREATE USER replica IDENTIFIED BY '${REPLICA_PASSWORD:-holdup-demo-replica}';
      GRANT REPLICATION SLAVE ON *.* TO replica;
      CREATE USER monitor IDENTIFIED BY '${MONITOR_PASSWORD:-holdup-demo-monitor}';
      GRANT REPLICATION CLIENT, PROCESS, SELECT, SHOW VIEW, TRIGGER ON *.* TO monitor;
  replica_setup:
    content: |
      CHANGE REPLICATION SOURCE TO SOURCE_HOST = 'mysql', SOURCE_PORT = 3306, SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1,
        SOURCE_USER = 'replica', SOURCE_PASSWORD = '${REPLICA_PASSWORD:-holdup-demo-replica}';
      SET PERSIST_ONLY super_read_only = ON;

services:
  mysql:
    image: mysql:8.4.2
    command: [--server-id=1, --gtid-mode=ON, --enforce-gtid-consistency=ON]
    configs:
      - { source: primary_setup, target: /docker-entrypoint-initdb.d/setup.sql }
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_DATABASE: shop
      MYSQL_USER: shop
      MYSQL_PASSWORD: ${SHOP_PASSWORD:-holdup-demo}
    healthcheck: &mysql-health
      <<: *health
      # Over TCP, because the server that initialises the data listens on its socket only.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --silent]

  replica:
    image: mysql:8.4.2
    command: [--server-id=2, --gtid-mode=ON, --enforce-gtid-consistency=ON]
    configs:
      - { source: replica_setup, target: /docker-entrypoint-initdb.d/setup.sql }
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      # The primary's time zones replicate. Loading its own would give it transactions that the primary lacks.
      MYSQL_INITDB_SKIP_TZINFO: "yes"
    depends_on:
      mysql: { condition: service_healthy }
    healthcheck: *mysql-health

  proxy:
    build: .
    command: [proxy, --config, /etc/holdup/holdup.toml]
    environment:
      SHOP_PASSWORD: ${SHOP_PASSWORD:-holdup-demo}
      MONITOR_PASSWORD: ${MONITOR_PASSWORD:-holdup-demo-monitor}
    volumes:
      - ./dashboards/holdup.toml:/etc/holdup/holdup.toml:ro
    ports:
      - 127.0.0.1:6033:6033
      - 127.0.0.1:9033:9033
    read_only: true
    stop_grace_period: 30s
    depends_on:
      mysql: { condition: service_healthy }
      replica: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9033/readyz"]

  shop:
    build: .
    command:
      - demo
      - --shop-only
      - --metrics=0.0.0.0:9034
      - --url=mysql://shop:${SHOP_PASSWORD:-holdup-demo}@proxy:6033/shop?ssl-mode=disabled
    read_only: true
    restart: on-failure
    depends_on:
      proxy: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9034/metrics"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./dashboards/prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:9090:9090
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/hold-time.json
    volumes:
      - ./dashboards/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./dashboards/grafana/dashboards:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on:
      prometheus: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
