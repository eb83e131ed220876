"""The rollout's dashboard, against a Prometheus that scrapes `holdup serve` at the stage `shadow`."""

import itertools
import json
import os
import re
import subprocess
import time
import urllib.request
from contextlib import ExitStack

import pytest
from conftest import ENVIRONMENT, HOLDUP, ROOT, Demo, get, read_until, start_prometheus

DASHBOARD = json.loads((ROOT / "dashboards/grafana/dashboards/rollout.json").read_text())


def buy(service, order):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"{service}v1/shops/1/reservations/{order}"
    cart = json.dumps({"lines": [{"item": "hat", "quantity": 1}]}).encode()
    opener.open(urllib.request.Request(url, cart, {"Content-Type": "application/json"}, method="PUT"))
    opener.open(urllib.request.Request(url + "/claim", method="POST"))


@pytest.fixture(scope="module")
def rollout(tmp_path_factory):
    with ExitStack() as running:

        def start(*command, **options):
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)
            running.enter_context(process)
            running.callback(process.terminate)
            return process.stdout

        home = tmp_path_factory.mktemp("rollout")
        mysql = start(HOLDUP.parent / "examples/throwaway").readline().strip()
        redis = start(os.environ["REDIS_SERVER"], "--port", "0", "--unixsocket", "socket", "--save", "", cwd=home)
        read_until(redis, "Ready to accept connections")
        environment = ENVIRONMENT | {"HOLDUP_URL": mysql, "HOLDUP_REDIS": f"unix://{home}/socket"}
        for command in ["migrate", "stock set hat 100000", "rollout set shadow"]:
            subprocess.run([HOLDUP, *command.split()], env=environment, check=True)
        address = json.loads(start(HOLDUP, "--json", "serve", "--listen=127.0.0.1:0", env=environment).readline())["listen"]
        server, url = start_prometheus(home, {"holdup": address, "shop": address})
        running.enter_context(server)
        running.callback(server.terminate)

        rollout, deadline = Demo(f"http://{address}/", url, ""), time.monotonic() + 60
        for order in itertools.count():
            assert time.monotonic() < deadline, "Prometheus saw no comparisons"
            buy(rollout.page, order)
            time.sleep(0.2)
            if order > 10 and rollout.ask("query", query="changes(holdup_rollout_comparisons_total[2m]) > 2")["result"]:
                break
        yield rollout


def test_every_variable_and_panel_has_data(rollout):
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert rollout.ask(f"label/{label}/values", **{"match[]": series}), variable["name"]
    for target in (target for panel in DASHBOARD["panels"] for target in panel["targets"]):
        query = re.sub(r"\$\w+", ".*", target["expr"].replace("$__rate_interval", "1h"))
        series = rollout.await_series(query)
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(series[0]["metric"]), target


def test_the_reservations_dashboard_offers_the_pods(rollout):
    variables = json.loads((ROOT / "dashboards/grafana/dashboards/reservations.json").read_text())["templating"]["list"]
    [query] = [variable["query"] for variable in variables if variable["name"] == "pod"]
    series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
    assert rollout.ask(f"label/{label}/values", **{"match[]": series}) == ["default"]


def test_the_metrics_are_well_formed_and_documented(rollout):
    metrics = get(rollout.page + "metrics")
    subprocess.run(["promtool", "check", "metrics"], input=metrics.encode(), check=True)
    # Kubernetes's service discovery takes this label for the name of the process.
    assert not re.search(r'[{,]pod="', metrics)
    documented = (ROOT / "docs/rollout.md").read_text() + (ROOT / "docs/http-api.md").read_text()
    names = re.findall(r"# TYPE (?:holdup_rollout_|(?=holdup_http_))(\w+)", metrics)
    assert names and [name for name in names if name not in documented] == []
