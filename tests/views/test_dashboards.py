"""The dashboards and alerts, against Grafana's model and a Prometheus that scrapes the demo."""

import enum
import importlib
import json
import re
import subprocess
import typing

import pytest
import yaml
from conftest import ROOT, eventually, get
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import prometheus
from grafana_foundation_sdk.models.dashboard import Dashboard

PROMETHEUS = ROOT / "dashboards/prometheus"
FILES = sorted((ROOT / "dashboards/grafana/dashboards").glob("*.json"))
# The demo runs neither a rollout nor the HTTP service, and has no pods or replicas.
NOT_IN_THE_DEMO = re.compile(r"holdup_(rollout|http|routed|server_lag)_|holdup_pod!=")

each_dashboard = pytest.mark.parametrize("dashboard", [json.loads(file.read_text()) for file in FILES], ids=lambda d: d["uid"])


def assert_kept(ours, theirs, path):
    if isinstance(ours, dict):
        for key, value in ours.items():
            assert key in theirs, f"the model has no {path}.{key}"
            assert_kept(value, theirs[key], f"{path}.{key}")
    elif isinstance(ours, list):
        for index, (our, their) in enumerate(zip(ours, theirs, strict=True)):
            assert_kept(our, their, f"{path}[{index}]")
    else:
        assert ours == theirs, path


def assert_enums_are_valid(model):
    if isinstance(model, list):
        for item in model:
            assert_enums_are_valid(item)
    elif hasattr(model, "to_json"):
        for name, hint in typing.get_type_hints(type(model)).items():
            value = getattr(model, name)
            kinds = [kind for kind in typing.get_args(hint) or [hint] if kind is not type(None)]
            if value is not None and len(kinds) == 1 and isinstance(kinds[0], enum.EnumType):
                kinds[0](value)
            assert_enums_are_valid(value)


def assert_fits(model, data):
    """Reading drops the keys that the model does not have."""
    read = model.from_json(data)
    assert_kept(data, json.loads(JSONEncoder().encode(read)), model.__name__)
    assert_enums_are_valid(read)


@each_dashboard
def test_it_fits_grafanas_model(dashboard):
    register_default_plugins()
    assert_fits(Dashboard, dashboard)
    for panel in dashboard["panels"]:
        assert_fits(importlib.import_module(f"grafana_foundation_sdk.models.{panel['type']}").Options, panel["options"])
        assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
        for target in panel["targets"]:
            assert_fits(prometheus.Dataquery, target)
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(dashboard["panels"])


@pytest.mark.parametrize("mistake", [{"titel": "x"}, {"templating": {"list": [{"name": "x", "type": "qeury"}]}}])
def test_the_model_notices_mistakes(mistake):
    with pytest.raises((AssertionError, ValueError)):
        assert_fits(Dashboard, mistake)


@each_dashboard
def test_every_variable_and_panel_has_data(demo, dashboard):
    values = {"__rate_interval": "1h"}

    def filled(query):
        return re.sub(r"\$(\w+)", lambda name: values[name[1]], query)

    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
            choices = demo.ask(f"label/{label}/values", **{"match[]": series})
            assert choices or NOT_IN_THE_DEMO.search(series), variable["name"]
            values[variable["name"]] = variable["allValue"]
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            demo.ask("query", query=filled(target["expr"]))
            if not NOT_IN_THE_DEMO.search(target["expr"]):
                series = demo.await_series(filled(target["expr"]))
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(series[0]["metric"]), target


def test_the_alerts_fire_when_they_should():
    subprocess.run(["promtool", "check", "config", PROMETHEUS / "prometheus.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", *PROMETHEUS.glob("*.test.yml")], check=True)


def test_the_alerts_read_series_that_exist_and_notice_the_demos_flaw(demo):
    groups = yaml.safe_load((PROMETHEUS / "holdup.rules.yml").read_text())["groups"]
    for rule in (rule for group in groups for rule in group["rules"]):
        for selector in re.findall(r"(?:holdup_(?!pod\b)\w+|\bup\b)(?:{.*?})?", rule["expr"]):
            assert demo.ask("query", query=selector)["result"], selector

    def evaluated_rules():
        rules = [rule for group in demo.ask("rules")["groups"] for rule in group["rules"]]
        return all(rule["health"] != "unknown" for rule in rules) and rules

    rules = eventually(evaluated_rules)
    assert {rule["health"] for rule in rules} == {"ok"}
    idle = next(rule for rule in rules if rule["name"] == "HoldupIdleHolder")
    query = idle["query"].replace("[5m]", "[4s]")
    flawed = [{"conn_tag": "checkout_completion"}]
    eventually(lambda: [each["metric"] for each in demo.ask("query", query=query)["result"]] == flawed)


def test_the_metrics_are_well_formed_and_documented(demo):
    metrics = get(demo.page + "metrics")
    subprocess.run(["promtool", "check", "metrics"], input=metrics.encode(), check=True)
    documented = (ROOT / "docs/metrics.md").read_text()
    assert [name for name in re.findall(r"# TYPE (\w+)", metrics) if f"`{name}" not in documented] == []
