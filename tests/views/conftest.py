"""One run of the demo, scraped by a real Prometheus, for all the tests."""

import json
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import time
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parent.parent.parent
HOLDUP = Path(os.environ["BUILT"]) / "holdup"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("HOLDUP_")}
expect.set_options(timeout=30_000)


def get(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(urllib.request.Request(url, headers=headers), timeout=30).read().decode()


@dataclass
class Demo:
    page: str
    prometheus: str
    shell: str
    story_end: int = 0

    def ask(self, path, **parameters):
        return json.loads(get(f"{self.prometheus}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"))["data"]

    def await_series(self, query):
        """The query's result, once a scrape has given it a finite value."""

        def with_a_value():
            series = self.ask("query", query=query)["result"]
            return any(math.isfinite(float(each["value"][1])) for each in series) and series

        return eventually(with_a_value, query)

    def sql(self, sql):
        subprocess.run(self.shell, shell=True, input=sql.encode(), check=True, capture_output=True)


def read_until(stream, text):
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, f"the demo ended without saying {text!r}:\n{seen}"
        seen += line
    return seen


def eventually(holds, what="the condition"):
    deadline = time.monotonic() + 60
    while not (found := holds()):
        assert time.monotonic() < deadline, f"{what} never held"
        time.sleep(0.2)
    return found


def answers(url):
    try:
        get(url)
    except OSError:
        return False
    return True


def start_prometheus(home, targets):
    """With the shipped configuration and rules, but for where and how often it scrapes."""
    config = yaml.safe_load((ROOT / "dashboards/prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(ROOT / "dashboards/prometheus" / pattern) for pattern in config["rule_files"]]
    for job in config["scrape_configs"]:
        job["static_configs"] = [{"targets": [targets[job["job_name"]]]}]
    (home / "prometheus.yml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = [f"--config.file={home}/prometheus.yml", f"--storage.tsdb.path={home}/data", "--log.level=warn"]
    server = subprocess.Popen(["prometheus", f"--web.listen-address={address}", *options])
    eventually(lambda: answers(f"http://{address}/-/ready"))
    return server, f"http://{address}"


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo once it has told its story and reopened the first shop."""
    with subprocess.Popen([HOLDUP, "demo", "--seconds=3600"], stdout=subprocess.PIPE, text=True, env=ENVIRONMENT) as shop:
        try:
            opening = read_until(shop.stdout, "Measuring")
            proxy, metrics = re.findall(r": http://([\d.:]+)/", opening)
            server, url = start_prometheus(tmp_path_factory.mktemp("prometheus"), {"holdup": proxy, "shop": metrics})
            with server:
                try:
                    read_until(shop.stdout, "open again")
                    shell = re.search(r".*--defaults-file.*", opening)[0]
                    demo = Demo(f"http://{proxy}/", url, shell, math.ceil(time.time()))
                    demo.await_series(f"count(up == 1 and timestamp(up) > {demo.story_end}) == 2")
                    yield demo
                finally:
                    server.terminate()
        finally:
            shop.send_signal(signal.SIGINT)
            ending = shop.stdout.read()
    assert shop.returncode == 0, ending


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))


@pytest.fixture
def open_page(browser):
    """A test fails if its page logs an error, opens a dialog or asks another address for anything."""
    faults = []
    context = browser.new_context(viewport={"width": 1400, "height": 1090}, locale="en-GB")

    def opened(url):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: line.type == "error" and "net::ERR_" not in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.goto(url)
        return page

    yield opened
    for page in context.pages:
        page.unroute_all(behavior="ignoreErrors")
    context.close()
    assert faults == []
