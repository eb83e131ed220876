"""The commands of "Back up and restore" in docs/stock-database.md."""

import itertools
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import MySQLdb
import pytest

import inventory
import rig

PAGE = "stock-database.md"
DUMP = inventory.block(PAGE, "sh", "mysqldump")
RESTORE = inventory.block(PAGE, "sh", "< shop.sql")


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shell(login, script, **variables):
    """Runs lines of the page with this login, and with its database in place of the page's."""
    dump, client = "mysqldump", "mysql"
    if "MariaDB" in login.run("SELECT VERSION()")[0][0]:
        dump, client, script = "mariadb-dump", "mariadb", script.replace("--set-gtid-purged=OFF", "")
    for name in ("=shop.", " shop ", " restored "):
        script = script.replace(name, name[0] + login.database + name[-1])
    where = f"--no-defaults --host=127.0.0.1 --port={login.port} --user={login.user}"
    functions = f'mysqldump() {{ command {dump} {where} "$@"; }}; mysql() {{ command {client} {where} "$@"; }}\n'
    environment = inventory.environment(login) | {"MYSQL_PWD": login.password} | variables
    return rig.output(["bash", "-euo", "pipefail", "-c", functions + script], environment).decode()


def order(login, checkout_id):
    claim, insert = f"CALL claim_reservation(1, '{checkout_id}')", f"INSERT INTO orders VALUES ('{checkout_id}')"
    try:
        login.run("BEGIN", claim, insert, "COMMIT")
    except MySQLdb.OperationalError as error:
        return error.args[1].partition(":")[0] if error.args[0] == 1644 else error.args[0]
    return "ordered"


def restock(login, change_id):
    login.run("BEGIN", f"CALL restock(1, '{change_id}', 'cap', 'default', 10)", "COMMIT")


@pytest.fixture
def owner(admin):
    owner = admin.new_shop()
    inventory.holdup(owner, "migrate")
    owner.run("CREATE TABLE orders (id VARCHAR(40) PRIMARY KEY)")
    return owner


def test_a_dump_of_a_busy_shop_agrees_with_its_orders_under_another_name_and_account(admin, owner):
    stop, sold = threading.Event(), []

    def keep_buying(buyer):
        for number in itertools.takewhile(lambda _: not stop.is_set(), range(10_000)):
            checkout_id = f"hat-{buyer}-{number}"
            assert (shop.reserve(checkout_id, "hat", 1), order(owner, checkout_id)) == ("reserved", "ordered")
            sold.append(checkout_id)

    with inventory.serving(owner) as shop, ThreadPoolExecutor(3) as threads:
        shop.set_stock("hat", 100_000)
        shop.set_stock("cap", 10)
        assert [shop.reserve(name, "cap", 1, ttl_seconds=3600) for name in ("before", "across")] == ["reserved"] * 2
        assert order(owner, "before") == "ordered"
        restock(owner, "before")
        buyers = [threads.submit(keep_buying, buyer) for buyer in range(3)]
        try:
            inventory.wait_until(lambda: len(sold) >= 10 or any(buyer.done() for buyer in buyers))
            shell(owner, DUMP)
        finally:
            stop.set()
            for buyer in buyers:
                buyer.result()
        assert shop.reserve("after", "cap", 1) == "reserved"
        assert [order(owner, "across"), order(owner, "after")] == ["ordered"] * 2
        restock(owner, "after")

    restored = admin.new_shop()
    load, rest = RESTORE.split("\n", 1)
    shell(restored, load)
    assert order(restored, "across") == 1305
    shell(restored, rest)
    with inventory.serving(restored) as shop:
        [(hats,)] = restored.run("SELECT COUNT(*) FROM orders WHERE id LIKE 'hat-%'")
        assert hats >= 10
        assert (shop.level("hat")[0], shop.level("cap")) == (100_000 - hats, (19, 1))

        outcomes = [order(restored, name) for name in ("before", "across", "after")]
        assert outcomes == ["already_claimed", "ordered", "not_found"]
        assert (shop.reserve("after", "cap", 1), order(restored, "after")) == ("reserved", "ordered")
        restock(restored, "before")
        restock(restored, "after")
        assert shop.level("cap") == inventory.Service(owner, "").level("cap") == (27, 0)
    inventory.holdup(restored, "audit")


def test_a_dump_that_names_a_definer_needs_an_administrator_and_not_the_definer(admin, owner):
    inventory.holdup(owner, "stock", "set", "cap", "1")
    shell(owner, "mysqldump --single-transaction --hex-blob --no-tablespaces --routines shop > shop.sql")
    admin.run(f"DROP USER {owner.user}", f"DROP DATABASE {owner.database}")

    by_admin, by_other = admin.new_shop(), admin.new_shop()
    shell(replace(admin, database=by_admin.database), "mysql restored < shop.sql")
    with pytest.raises(AssertionError, match="ERROR 1227"):
        # MariaDB's shell prints the whole statement before the error.
        shell(by_other, "mysql restored < shop.sql 2>&1 | grep ^ERROR")
    by_other.run("DROP VIEW stock_levels")
    inventory.holdup(by_other, "migrate")

    for restored in (by_admin, by_other):
        restock(restored, "van")
        assert restored.run("SELECT item, on_hand FROM stock_levels") == ((b"cap", 11),)


@pytest.fixture
def redis(tmp_path):
    """The path of a new server's socket."""
    socket = tmp_path / "redis"
    command = [os.environ["REDIS_SERVER"], "--port", "0", "--unixsocket", socket, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            inventory.wait_until(socket.exists)
            yield socket
        finally:
            server.kill()


@pytest.mark.parametrize(("stage", "later", "held"), [("redis", "shadow", 0), ("shadow", "mysql", 2), ("mysql", "", 2)])
def test_a_rollout_goes_back_to_the_dump_once_its_keys_are_deleted(admin, owner, redis, stage, later, held):
    client = Path(shutil.which(os.environ["REDIS_SERVER"])).with_name("redis-cli")
    Path("redis-cli").write_text(f'#!/bin/sh\nexec "{client}" -s "{redis}" "$@"\n')
    Path("redis-cli").chmod(0o755)
    path = f"{Path.cwd()}:{inventory.environment(owner)['PATH']}"

    def run(login, script, **variables):
        return shell(login, script, HOLDUP_REDIS=f"redis+unix://{redis}", PATH=path, **variables)

    run(owner, f"holdup stock set hat 10; holdup rollout set {stage} --force; holdup reserve a hat=2 --ttl 1h")
    # The command's own copy to the other store is given only half a second, so a repair makes sure of it.
    run(owner, f"holdup sweep; {DUMP} holdup claim a; holdup reserve b hat=3; holdup stock add hat 100")
    run(owner, f"redis-cli set holdup:another-pod 1; holdup rollout set {later or stage} --force")

    restored = admin.new_shop()
    load, rest = RESTORE.split("\n", 1)
    run(restored, load)
    [(pattern,)] = restored.run(inventory.block(PAGE, "sql", "rollout_id"))
    run(restored, inventory.block(PAGE, "sh", "redis-cli"), PATTERN=pattern)
    assert run(restored, "redis-cli --scan").split() == ["holdup:another-pod"]
    run(restored, rest)

    def counts():
        return [int(count) for count in run(restored, "holdup stock show hat").split()[-3:]]

    assert counts() == [10, held, 10 - held]
    run(restored, "holdup reserve a hat=2 --ttl 1h; holdup claim a; holdup reserve b hat=8; holdup audit")
    assert counts() == [8, 8, 0]
