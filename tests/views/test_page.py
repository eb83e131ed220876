"""The live page in headless Chromium."""

import os
import urllib.error
import urllib.parse

import pytest
from conftest import eventually, get
from playwright.sync_api import expect

HOSTILE = "<img src=x onerror=alert(1)></td>\u202e&amp;"


@pytest.fixture
def page(demo, open_page):
    return open_page(demo.page)


def test_it_shows_the_demos_story(page):
    # The pile-up may cost more than the flaw until it has left the window, which is at most 75 s long.
    first = page.locator("#findings li").first
    expect(first).to_contain_text("checkout_completion: Idle inside a transaction", timeout=120_000)
    expect(page.locator("#findings")).to_contain_text("_orders (id, sku, cents, paid) VALUES (...)")
    expect(page.locator("#held-legend")).to_contain_text("pool size 16")
    expect(page.locator("#idle-legend li")).to_have_count(2)
    expect(page.locator("#open-holds")).to_contain_text("checkout_completion")
    painted = """canvas => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data
        .filter((alpha, at) => at % 4 == 3 && alpha == 255).length / (canvas.width * canvas.height)"""
    eventually(lambda: all(page.locator(f"#{chart}-chart canvas").evaluate(painted) > 0.1 for chart in ["held", "idle"]))

    page.get_by_role("button", name="checkout_completion").click()
    expect(page.locator("#distribution-tag")).to_have_text("checkout_completion")
    expect(page.locator("#distribution")).to_contain_text("≤ 250 ms")
    if "SCREENSHOT" in os.environ:
        page.mouse.move(0, 0)
        page.screenshot(path=os.environ["SCREENSHOT"])

    page.set_viewport_size({"width": 400, "height": 800})
    eventually(lambda: page.evaluate("document.documentElement.scrollWidth") <= 400)

    # That job has ended, perhaps over a minute ago.
    page.select_option("#window", "all")
    # Its workers outnumber the pool. Whether a checkout gets far enough to wait for them is a matter of speed.
    page.get_by_role("button", name="invoice_export").click()
    expect(page.locator("#blocked-tag")).to_have_text("invoice_export")
    expect(page.locator("#blocked")).to_contain_text("invoice_exportthe pool")


def test_it_names_the_root_of_the_demos_pile_up(demo, page):
    # In a window that keeps growing, the pile-up becomes too small a share to be shown.
    page.goto(f"{demo.page}?window=0-{demo.story_end}")
    page.get_by_role("button", name="catalog_export").click()
    expect(page.locator("#blocked tr", has_text="a lock").first).to_contain_text("product_pagecatalog_export")
    # How many findings the demo has depends on the machine's speed, and the button is hidden when all fit.
    page.locator("#more").dispatch_event("click")
    expect(page.locator("#findings")).to_contain_text("of product_page wait for migration")


def test_a_hostile_tag_stays_text_and_its_row_agrees_with_the_metrics(demo, page):
    demo.sql(f"/* conn_tag='{urllib.parse.quote(HOSTILE)}' */ SELECT SLEEP(0.4) AS `<script>alert(2)</script>`;" * 3)
    page.select_option("#window", "all")
    row = page.locator("#tags tr", has_text="<img src=x onerror=alert(1)></td>\\u{202e}&amp;")
    expect(row.locator("td").nth(6)).to_have_text("3")
    metrics = dict(line.rsplit(" ", 1) for line in get(demo.page + "metrics").splitlines())
    held = float(metrics[f'holdup_hold_duration_seconds_sum{{conn_tag="{HOSTILE}"}}'])
    assert float(row.locator("td").nth(3).inner_text().removesuffix(" s")) == pytest.approx(held, abs=0.051)
    row.get_by_role("button").click()
    expect(page.locator("#distribution-tag")).to_contain_text("<img")
    expect(page.locator("#ended-holds")).to_contain_text("<script>alert(2)</script>")
    expect(page.locator("body img, body script")).to_have_count(0)


def test_it_says_when_its_figures_are_old(page):
    expect(page.locator("#status")).to_contain_text("Transaction mode")
    page.route("**/api/view*", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("These figures are old")
    page.unroute("**/api/view*")
    expect(page.locator("#trouble")).to_be_hidden()


@pytest.mark.parametrize("path", ["", "api/view", "api/stats", "metrics"])
def test_a_foreign_host_header_is_refused(demo, path):
    with pytest.raises(urllib.error.HTTPError, match="403"):
        get(demo.page + path, Host="shop.example")
