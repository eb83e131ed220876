"""examples/checkout.py, with a crash at each of its steps."""

import subprocess
import sys

import pytest

import inventory
import rig

SHIPPED = (0, "ship 2 hat from default\n")


@pytest.fixture
def shop(admin):
    with inventory.migrated_shop(admin) as service:
        service.set_stock("hat", 3)
        yield service


def checkout(shop, *options, checkout_id="cart/1"):
    command = [sys.executable, rig.ROOT / "examples/checkout.py", checkout_id, "hat", "2", *options]
    environment = {"HOLDUP_API": shop.api, "ORDERS_URL": inventory.url(shop.login)}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=rig.PATIENCE_SECONDS)
    return ran.returncode, ran.stdout + ran.stderr


def books(shop):
    """Whether each payment and each order is refunded, and the hats on hand and held."""
    tables = (shop.login.run(f"SELECT is_refunded FROM example_{table}") for table in ("payments", "orders"))
    return *([is_refunded for (is_refunded,) in rows] for rows in tables), shop.level("hat")


@pytest.mark.parametrize("step", ["payment", "claim", "commit"])
def test_a_second_run_completes_a_checkout_that_crashed(shop, step):
    assert checkout(shop, "--crash-after", step) == (9, f"crashing after the {step}\n")
    assert books(shop) == (([0], [0], (1, 0)) if step == "commit" else ([0], [], (3, 2)))
    assert checkout(shop) == SHIPPED
    assert checkout(shop, checkout_id="cart/2")[1].startswith("sold_out")
    assert books(shop) == ([0], [0], (1, 0))


def test_a_recovery_after_the_hold_has_expired_reserves_again_or_pays_back(shop):
    assert checkout(shop, "--ttl", "0.01", "--crash-after", "payment")[0] == 9
    shop.wait_for_expiry("cart/1")
    assert shop.reserve("rival", "hat", 2) == "reserved"
    assert checkout(shop)[1].startswith("sold_out")
    assert books(shop) == ([1], [], (3, 2))

    shop.reservation("POST", "rival", "/release", {})
    assert checkout(shop) == SHIPPED
    assert books(shop) == ([0], [0], (1, 0))


def test_a_refund_restocks_once_however_often_it_runs(shop):
    assert checkout(shop, "--crash-after", "claim")[0] == 9
    assert checkout(shop, "--refund") == (1, "this checkout has no order\n")
    assert checkout(shop) == SHIPPED
    assert checkout(shop, "--refund", "--crash-after", "restock")[0] == 9
    assert books(shop) == ([0], [0], (1, 0))
    assert checkout(shop, "--refund", "--crash-after", "commit")[0] == 9
    assert books(shop) == ([0], [1], (3, 0))
    assert checkout(shop, "--refund") == (0, "refunded\n")
    assert checkout(shop) == (1, "this checkout is over, and has no order to ship\n")
    assert books(shop) == ([1], [1], (3, 0))
