"""The compose file, the image and the documented manifest, as far as they can be checked without Docker."""

import json
import re
import subprocess

import kubernetes_validate
import pytest
import yaml
from conftest import ENVIRONMENT, HOLDUP, ROOT, get


@pytest.fixture(scope="module")
def services():
    return json.loads(subprocess.check_output(["docker-compose", "config", "--format=json"], cwd=ROOT))["services"]


def test_every_service_is_pinned_checked_and_published_on_loopback_only(services):
    assert set(services) == {"mysql", "replica", "proxy", "shop", "prometheus", "grafana"}
    for service in services.values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all((ROOT / volume["source"]).exists() and volume["read_only"] for volume in service.get("volumes", []))


def test_the_proxy_starts_with_the_composed_settings(services):
    on_loopback = ["--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--backend=127.0.0.1:1", "--replicas=127.0.0.1:2"]
    command = [HOLDUP, "--json", "proxy", "--config", services["proxy"]["volumes"][0]["source"], *on_loopback]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT | services["proxy"]["environment"]) as proxy:
        try:
            assert "holdup_pool_size 12" in get(f"http://{json.loads(proxy.stdout.readline())['http']}/metrics")
        finally:
            proxy.terminate()


def test_the_image_passes_its_linter_and_is_not_root():
    subprocess.run(["hadolint", ROOT / "Dockerfile"], check=True)
    assert re.search(r"^USER [1-9]\d*", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def test_the_sidecar_fits_the_kubernetes_schema_and_the_proxys_options():
    [manifest] = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL))
    kubernetes_validate.validate(manifest, "1.33", strict=True)
    [sidecar] = manifest["spec"]["template"]["spec"]["initContainers"]
    usage = subprocess.check_output([HOLDUP, "proxy", "--help"], text=True)
    assert all(variable["name"] in usage for variable in sidecar["env"])
