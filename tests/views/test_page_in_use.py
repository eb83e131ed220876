"""The page as an operator uses it during an incident, on a proxy that sees only the test's traffic."""

import json
import re
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import expect

from conftest import ENVIRONMENT, HOLDUP, eventually, get

LONG_TAG = "Billing::MonthlyInvoiceReconciliationJob"
# A finding that costs less than a second is dropped as the window grows.
LASTING_SECONDS = 1.1


@dataclass
class Quiet:
    page: str
    shell: str
    process: subprocess.Popen

    def sql(self, sql):
        subprocess.run(self.shell, shell=True, input=sql.encode(), check=True, capture_output=True)

    def hold(self, tag, seconds=0.2):
        self.sql(f"/* conn_tag:{tag} */ BEGIN;\nsystem sleep {seconds}\nCOMMIT;")


@pytest.fixture
def proxy(demo):
    """In session mode, in front of the demo's."""
    backend = re.search(r"port=(\d+)", Path(re.search(r"--defaults-file=(\S+)", demo.shell)[1]).read_text())[1]
    addresses = ["--listen=127.0.0.1:0", "--http=127.0.0.1:0", f"--backend=127.0.0.1:{backend}"]
    with subprocess.Popen([HOLDUP, "--json", "proxy", *addresses], stdout=subprocess.PIPE, env=ENVIRONMENT) as process:
        try:
            started = json.loads(process.stdout.readline())
            shell = f"{demo.shell} --port={started['listen'].rpartition(':')[2]}"
            yield Quiet(f"http://{started['http']}/", shell, process)
        finally:
            process.kill()


@pytest.fixture
def page(proxy, open_page):
    proxy.hold("first", LASTING_SECONDS)
    proxy.hold("second", 0.1)
    page = open_page(proxy.page)
    expect(page.locator("#tags")).to_contain_text("second")
    return page


def amend_views(page, **fields):
    page.route("**/api/view*", lambda route: route.fulfill(json=route.fetch().json() | fields))


def waits(count, waiter, holder):
    return [{"conn_tag": f"{waiter}{n}", "by": holder, "seconds": 500 - n} for n in range(count)]


def test_selected_text_stays_while_the_rest_is_live_and_a_dead_proxy_shows(proxy, page):
    page.locator("#findings li b").first.select_text()
    selected = page.evaluate("getSelection().toString()")
    proxy.hold("third")
    expect(page.locator("#tags")).to_contain_text("third")
    expect(page.locator("#held-back")).to_contain_text("selected text is not updated")
    assert page.evaluate("getSelection().toString()") == selected != ""

    page.set_viewport_size({"width": 1280, "height": 400})
    page.locator("#ended-holds").scroll_into_view_if_needed()
    proxy.process.kill()
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"These figures are old: they are from .+, \d+ s ago"))
    assert page.evaluate("scrollY") > 400
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


def test_a_tag_that_arrives_late_draws_no_spike(proxy, page):
    proxy.sql("BEGIN; DO 1;\nsystem sleep 4\nDO 1 /* conn_tag:late */;\nsystem sleep 2\nCOMMIT;")
    expect(page.locator("#held-legend")).to_contain_text("late")
    chart = json.loads(get(proxy.page + "api/view"))["timeline"]
    stacked = [sum(layers) for layers in zip(*(tag["connections"] for tag in chart["tags"]), strict=True)]
    assert 0.9 < max(stacked) < 1.1
    assert 0.9 < max(chart["idle"]) < 1.1


def test_a_pause_keeps_its_moment_whatever_is_chosen(proxy, page):
    for number in range(3):
        proxy.hold(f"more{number}", LASTING_SECONDS)
    expect(page.locator("#tags")).to_contain_text("more2")
    expect(page.locator("#open-holds")).to_contain_text("None is open")
    expect(page.locator("#more")).to_be_visible()
    page.get_by_label("Pause").check()
    # Each window is fetched at the pause.
    fetched = "query => performance.getEntriesByName(`${location.origin}/api/view?${query}`).length"
    eventually(lambda: all(page.evaluate(fetched, query) for query in ["window=all", "since=600"]))
    proxy.hold("afterwards")

    page.get_by_role("button", name="second").click()
    expect(page.locator("#distribution-tag")).to_have_text("second")
    page.get_by_role("button", name=re.compile(r"Show \d+ more")).click()
    expect(page.locator("#more")).to_have_text("Show fewer")
    for window in ["all", "10m", "minute"]:
        page.select_option("#window", window)
        page.wait_for_timeout(800)
        assert "afterwards" not in page.locator("main").inner_text()
    expect(page.locator("#held-back")).to_contain_text("Paused")
    page.get_by_label("Pause").uncheck()
    expect(page.locator("#tags")).to_contain_text("afterwards")


def test_the_waits_follow_the_chosen_tag_and_say_what_is_left_out(page):
    amend_views(page, blocked=waits(60, "waiter", "first"), lock_waits=waits(2, "victim", "second"))
    expect(page.locator("#blocked-note")).to_contain_text("And 12 more")
    page.get_by_role("button", name="second").click()
    expect(page.locator("#blocked td:first-child")).to_have_text(["victim0", "victim1"])
    expect(page.locator("#blocked-note")).not_to_contain_text("more")


def test_a_click_survives_a_refresh_between_press_and_release(proxy, page):
    # The same figures each time, so that the button stays under the pointer.
    amend_views(page, **json.loads(get(proxy.page + "api/view")) | {"clients": 77})
    expect(page.locator("#status")).to_contain_text("77 clients")
    page.get_by_role("button", name="second").hover()
    page.mouse.down()
    for _ in range(2):
        page.wait_for_event("requestfinished")
    page.mouse.up()
    expect(page.locator("#distribution-tag")).to_have_text("second")


def test_the_address_keeps_the_tag_and_the_window(page):
    page.get_by_role("button", name="second").click()
    page.select_option("#window", "10m")
    page.reload()
    expect(page.locator("#distribution-tag")).to_have_text("second")
    expect(page.locator("#window")).to_have_value("10m")
    page.go_back()
    expect(page.locator("#window")).to_have_value("minute")


def test_dragging_over_a_chart_shows_that_time(proxy, page):
    eventually(lambda: len(json.loads(get(proxy.page + "api/view"))["timeline"]["seconds"]) >= 3)
    page.reload()
    expect(page.locator("#held-legend")).to_contain_text("clients")
    chart = page.locator("#held-chart .u-over")
    chart.drag_to(chart, source_position={"x": 20, "y": 50}, target_position={"x": 400, "y": 50}, steps=5)
    expect(page).to_have_url(re.compile(r"window=\d+-\d+"))
    start, end = map(int, re.search(r"window=(\d+)-(\d+)", page.url).groups())

    def has_ended():
        view = json.loads(get(f"{proxy.page}api/view?from={start}&to={end}"))
        return end <= view["until_seconds"] < view["now_seconds"] - 1

    eventually(has_ended)
    proxy.hold("afterwards")
    page.reload()
    expect(page.locator("#status")).to_contain_text(", up to ")
    expect(page.locator("#tags")).not_to_contain_text("afterwards")


@pytest.mark.parametrize("width", [360, 1280])
def test_long_tags_fit_the_page(proxy, page, width):
    proxy.hold(LONG_TAG, 0.5)
    chain = {"sentence": f"{LONG_TAG} holds `prices`", "statement": "UPDATE prices", "thread_id": 7}
    pool = {"size": 9, "lent": 9, "pinned": 0, "waiting": 1}
    amend_views(page, blocked=waits(3, LONG_TAG, LONG_TAG), lock_chains=[chain], pool=pool, are_locks_visible=True)
    page.set_viewport_size({"width": width, "height": 800})
    page.get_by_role("button", name=LONG_TAG).click()
    expect(page.locator("#warnings")).to_contain_text(LONG_TAG)
    eventually(lambda: page.evaluate("document.documentElement.scrollWidth") <= width)
    spills = "box => box.scrollWidth > box.clientWidth"
    for table in ["blocked", "tags"] if width == 1280 else ["blocked"]:
        assert not page.locator(f".scrolls:has(#{table})").evaluate(spills), table
    assert not page.locator("#findings").evaluate(spills)


@pytest.fixture
def refusing_address():
    """Bound without listening, so that no other process can get the port."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


def test_it_does_not_say_that_all_is_well_while_mysql_is_unreachable(refusing_address, open_page):
    addresses = ["--listen=127.0.0.1:0", "--http=127.0.0.1:0", f"--backend={refusing_address}"]
    with subprocess.Popen([HOLDUP, "--json", "proxy", *addresses], stdout=subprocess.PIPE, env=ENVIRONMENT) as process:
        try:
            page = open_page(f"http://{json.loads(process.stdout.readline())['http']}/")
            expect(page.locator("#warnings")).to_contain_text("cannot reach the backend")
            expect(page.locator("#findings")).not_to_contain_text("Nothing to fix")
        finally:
            process.kill()
