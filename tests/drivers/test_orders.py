"""The samples of docs/orders.md, with a least-privilege account, directly and through both modes.

Each program in orders/ loads its sample, and answers every line of its input: `ID<tab>ITEM<tab>QUANTITY` reserves, and
`ID<tab><tab>TOTAL` places the order.
"""

import os
import select
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest

import inventory
import neighbours
import rig
from programs import HERE, NAME
from routes import Route

SAMPLES = {
    "orders.rb": ("ruby", "place_order"),
    "reserve.py": ("python", "def reserve"),
    "django_orders.py": ("python", "django"),
    "sqlalchemy_orders.py": ("python", "sqlalchemy"),
    "orders.php": ("php", "placeOrder"),
    "Orders.java": ("java", "placeOrder"),
    "orders.mjs": ("js", "placeOrder"),
}
WITH_BOTH_PROTOCOLS = ["laravel", "node", "mariadb_connector_j"]
DRIVERS = [
    *((driver, "text") for driver in ["rails", "django", "sqlalchemy_mysqldb", "sqlalchemy_pymysql"]),
    *((driver, protocol) for driver in WITH_BOTH_PROTOCOLS for protocol in ["text", "prepared"]),
    ("connector_j", "prepared"),
]
# A CHECK constraint has failed, on MySQL and on MariaDB.
BAD_TOTAL = {"failed 3819", "failed 4025"}


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    samples, programs = tmp_path_factory.mktemp("samples"), HERE / "orders"
    for name, (language, word) in SAMPLES.items():
        opening = "<?php\n" if language == "php" else ""
        (samples / name).write_text(opening + inventory.block("orders.md", language, word))
    javac = ["javac", "-Xlint", "-Werror", "-d", samples, samples / "Orders.java", programs / "Jdbc.java"]
    subprocess.run(javac, check=True)

    def java(jar, scheme):
        return ["java", "-XX:TieredStopAtLevel=1", "-classpath", f"{samples}:{jar}", "Jdbc", scheme]

    commands = {
        "rails": ["ruby", programs / "rails.rb"],
        "django": [sys.executable, programs / "python.py", "django"],
        "sqlalchemy_mysqldb": [sys.executable, programs / "python.py", "mysqldb"],
        "sqlalchemy_pymysql": [sys.executable, programs / "python.py", "pymysql"],
        "laravel": ["php", programs / "laravel.php"],
        "node": ["node", programs / "node.mjs"],
        "connector_j": java(os.environ["CONNECTOR_J"], "mysql"),
        "mariadb_connector_j": java("/usr/share/java/mariadb-java-client.jar", "mariadb"),
    }
    return {name: ["env", f"SAMPLES={samples}", "LC_ALL=C.UTF-8", *command] for name, command in commands.items()}


@pytest.fixture(scope="module")
def shop(admin):
    with inventory.migrated_shop(admin) as service:
        service.login.run(inventory.block("orders.md", "sql", "CREATE TABLE orders"))
        yield service


@pytest.fixture(scope="module")
def account(admin, shop):
    return inventory.application_account(admin, shop.login)


@pytest.fixture(scope="module", params=["direct", *rig.MODES])
def way(request, account, tmp_path_factory):
    mode, directory = request.param, tmp_path_factory.mktemp("proxy")
    settings = inventory.block("orders.md", "toml", "[pool]").removeprefix("[pool]\n")
    proxying = rig.proxy(directory, mode, [account], neighbours.POOL_SIZE, settings if mode == "transaction" else "")
    with nullcontext() if mode == "direct" else proxying as proxy:
        yield Route(mode, replace(account, port=proxy.port) if proxy else account, account, proxy)


@contextmanager
def conversation(command, environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=environment, **pipes) as process:

        def ask(checkout_id, item, number):
            print(checkout_id, item, number, sep="\t", file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], rig.PATIENCE_SECONDS)[0], "the program did not answer"
            return process.stdout.readline().strip()

        try:
            yield ask
            process.stdin.close()
            assert process.wait(rig.PATIENCE_SECONDS) == 0
        finally:
            process.kill()


def counter(login, name):
    return int(login.run(f"SHOW GLOBAL STATUS LIKE '{name}'")[0][1])


@pytest.mark.parametrize(("driver", "protocol"), DRIVERS)
def test_a_sample_commits_the_order_with_its_claim(shop, commands, way, driver, protocol):
    hat = f"{driver}-{protocol}-{way.mode}"
    first, late, released, cut, unknown = (f"{hat}/{number} + {NAME}" for number in range(5))
    shop.set_stock(hat, 5)
    assert shop.reserve(late, hat, 1, ttl_seconds=0.001) == "reserved"

    def orders():
        return dict(shop.login.run(f"SELECT checkout_id, id FROM orders WHERE checkout_id LIKE '{hat}/%'"))

    environment = way.login.environment() | {"HOLDUP_API": shop.api}
    with way.measured() as measured, conversation([*commands[driver], protocol], environment) as ask:

        def order(checkout_id, total=100):
            return ask(checkout_id, "", total)

        assert [ask(first, hat, 6), ask(first, hat, 2)] == ["sold_out", "reserved"]
        assert order(first, total=-1) in BAD_TOTAL
        assert (orders(), shop.level(hat)) == ({}, (5, 2))
        assert order(first) == order(first) == f"order {orders()[first]}"
        assert (ask(first, hat, 2), shop.level(hat)) == ("already_claimed", (3, 0))

        executed = counter(shop.login, "Com_stmt_execute")
        assert order(unknown) == "refused not_found"
        # Oracle's driver sends a CALL as text, even where it prepares other statements.
        is_prepared = protocol == "prepared" and driver != "connector_j"
        assert (counter(shop.login, "Com_stmt_execute") > executed) == is_prepared

        assert [ask(released, hat, 1), ask(cut, hat, 2)] == ["reserved"] * 2
        shop.reservation("POST", released, "/release", {})
        shop.set_stock(hat, 1)
        assert [order(released), order(cut)] == ["refused already_released", "refused sold_out"]
        # Each of these would wait for a lock if a refusal had left its transaction open.
        assert shop.reservation("POST", cut, "/release", {})["outcome"] == "released"
        shop.set_stock(hat, 1)

        shop.wait_for_expiry(late)
        assert [order(late), ask(late, hat, 1)] == ["refused expired", "reserved"]
        assert order(late) == f"order {orders()[late]}"

    assert (set(orders()), shop.level(hat)) == ({first, late}, (0, 0))
    assert measured.pins == set()


def test_a_refund_needs_a_transaction_and_restocks_once(shop, way):
    refund = inventory.block("orders.md", "sql", "CALL restock").replace("hat", f"hat-{way.mode}")
    shop.set_stock(f"hat-{way.mode}", 0)
    with pytest.raises(Exception, match="1644, 'no_transaction:"):
        way.login.run(refund)
    level = f"SELECT on_hand FROM stock_levels WHERE shop_id = 1 AND item = 'hat-{way.mode}'"
    with way.measured() as measured:
        for ending, count in [("ROLLBACK", 0), ("COMMIT", 2), ("COMMIT", 2)]:
            assert way.login.run("BEGIN", refund, ending, level) == ((count,),)
    assert measured.pins == set()


def test_the_join_reads_only_the_rows_that_it_needs(shop, account):
    counts = [{"item": str(number), "on_hand": 9} for number in range(2_000)] + [{"item": "é", "on_hand": 9}]
    assert shop.call("POST", "/stock/imports", {"id": "catalog", "counts": counts})["outcome"] == "ok"
    assert [shop.reserve(item, item, 2) for item in ("7", "é")] == ["reserved"] * 2
    for kind, sku in [("INT", 7), ("VARCHAR(20) CHARSET latin1", "é"), ("VARCHAR(20) CHARSET utf8mb4", "é")]:
        table = f"CREATE TABLE products (sku {kind} PRIMARY KEY)"
        shop.login.run("DROP TABLE IF EXISTS products", table, f"INSERT INTO products VALUES ('{sku}'), (9999)")
        with account.connect() as connection, connection.cursor() as cursor:
            cursor.execute(inventory.block("orders.md", "sql", "LEFT JOIN"))
            assert {str(sku): available for sku, available in cursor.fetchall()} == {str(sku): 7, "9999": 0}
            cursor.execute("SHOW SESSION STATUS LIKE 'Handler_read%'")
            assert sum(int(count) for _, count in cursor.fetchall()) < 500, kind
