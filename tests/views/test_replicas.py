"""The compose file's primary, replica and proxy settings, run on throwaway servers, and every view of them."""

import contextlib
import json
import re
import subprocess
import urllib.parse

import pytest
import yaml
from playwright.sync_api import expect

from conftest import ENVIRONMENT, HOLDUP, ROOT, Demo, eventually, get, start_prometheus


def run_sql(port, user, password, sql):
    shell = ["mysql", "--no-defaults", "--comments", "--host=127.0.0.1", f"--port={port}", f"--user={user}"]
    subprocess.run(
        shell, input=sql, text=True, check=True, capture_output=True, env=ENVIRONMENT | {"MYSQL_PWD": password}
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The shop has read from the replica under one tag, and from the primary under another."""
    composed = json.loads(subprocess.check_output(["docker-compose", "config", "--format=json"], cwd=ROOT))
    services, setups = composed["services"], {name: file["content"] for name, file in composed["configs"].items()}
    secrets = services["proxy"]["environment"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        commands = [[HOLDUP.parent / "examples/throwaway", *services[name]["command"]] for name in ("mysql", "replica")]
        servers = [stack.enter_context(subprocess.Popen(command, **pipes)) for command in commands]
        primary, replica = (urllib.parse.urlsplit(server.stdout.readline().strip()) for server in servers)
        # The image does these for its variables, and then restarts the server.
        shop = f"CREATE USER shop IDENTIFIED BY '{secrets['SHOP_PASSWORD']}';"
        shop += "CREATE DATABASE shop; GRANT ALL ON shop.* TO shop;"
        restart = "START REPLICA; SET GLOBAL super_read_only = ON"
        following = setups["replica_setup"].replace("'mysql'", "'127.0.0.1'").replace("3306", str(primary.port))
        run_sql(primary.port, primary.username, primary.password, shop + setups["primary_setup"])
        run_sql(replica.port, replica.username, replica.password, following + restart)

        addresses = [f"--backend=127.0.0.1:{primary.port}", f"--replicas=127.0.0.1:{replica.port}"]
        command = [HOLDUP, "--json", "proxy", "--config", ROOT / "dashboards/holdup.toml", *addresses]
        command += ["--listen=127.0.0.1:0", "--http=127.0.0.1:0"]
        proxy = stack.enter_context(subprocess.Popen(command, env=ENVIRONMENT | secrets, **pipes))
        stack.callback(proxy.terminate)
        started = json.loads(proxy.stdout.readline())
        targets = {"holdup": started["http"], "shop": started["http"]}
        prometheus, url = start_prometheus(tmp_path_factory.mktemp("prometheus"), targets)
        stack.enter_context(prometheus)
        stack.callback(prometheus.terminate)
        views = Demo(f"http://{started['http']}/", url, "")

        def has_moved():
            reads = "/* conn_tag:product_page */ SELECT 1; /* conn_tag:checkout */ SELECT 1"
            run_sql(started["listen"].rpartition(":")[2], "shop", secrets["SHOP_PASSWORD"], reads)
            return views.ask("query", query='rate(holdup_routed_reads_total{route="replica"}[2m]) > 0')["result"]

        eventually(has_moved)
        yield views


def test_every_panel_and_alert_reads_series_that_exist(cluster):
    dashboard = json.loads((ROOT / "dashboards/grafana/dashboards/replicas.json").read_text())
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        query = re.sub(r"\$\w+", ".*", target["expr"].replace("$__rate_interval", "1h"))
        series = cluster.await_series(query)
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(series[0]["metric"]), target
    [group] = yaml.safe_load((ROOT / "dashboards/prometheus/replicas.rules.yml").read_text())["groups"]
    for name in (name for rule in group["rules"] for name in re.findall(r"holdup_\w+", rule["expr"])):
        cluster.await_series(name)


def test_the_metrics_are_well_formed_and_documented(cluster):
    metrics = get(cluster.page + "metrics")
    subprocess.run(["promtool", "check", "metrics"], input=metrics.encode(), check=True)
    documented = (ROOT / "docs/metrics.md").read_text()
    assert [name for name in re.findall(r"# TYPE (\w+)", metrics) if f"`{name}" not in documented] == []


def test_the_report_and_the_page_show_servers_and_reads(cluster, open_page):
    def report_of_a_sound_primary():
        """A server that takes over a second to answer a probe is shown as silent meanwhile."""
        report = subprocess.check_output([HOLDUP, "report", "--from", cluster.page], text=True, env=ENVIRONMENT)
        return re.search(r"\d +primary +ok .*of 12", report) and report

    report = eventually(report_of_a_sound_primary)
    assert re.search(r"checkout +\d+ +0\S*% +not_listed \d+", report), report
    page = open_page(cluster.page)
    page.select_option("#window", "all")
    expect(page.locator("#servers tr").last).to_contain_text("replica", timeout=30_000)
    expect(page.locator("#routes")).to_contain_text("not_listed")
    expect(page.locator("#routes")).to_be_visible()
