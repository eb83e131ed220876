"""The SQL and the code of docs/existing-inventory.md, beside concurrent writers and with a crash at every step."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import MySQLdb
import pytest

import inventory

PAGE = "existing-inventory.md"
LEVELS = ["READ COMMITTED", "REPEATABLE READ"]
DUPLICATE_KEY, DEADLOCK = 1062, 1213
SIGNS = {"sell": -1, "receive": 1, "write_off": -1}


class Crash(Exception):
    pass


class Attempt:
    """A transaction that runs the page's code. It dies just before or just after one of its statements or requests."""

    def __init__(self, shop, level, crash_at=None):
        self.shop, self.level, self.crash_at, self.steps = shop, level, crash_at, itertools.count()
        self.page = {"send": self.send}
        exec(shop.code, self.page)

    def step(self):
        if next(self.steps) == self.crash_at:
            raise Crash

    def send(self, method, path, body):
        if path == "/stock/changes":
            self.shop.requests.append((method, path, body))
        self.step()
        outcome = self.shop.service.call(method, path, body)["outcome"]
        self.step()
        return outcome

    def execute(self, sql, values=None):
        self.step()
        self.cursor.execute(sql, values)
        self.step()

    def fetchone(self):
        return self.cursor.fetchone()

    def run(self, function, *arguments, event_id=None):
        with closing(self.shop.account.connect()) as connection:
            self.cursor = connection.cursor()
            self.cursor.execute(f"SET TRANSACTION ISOLATION LEVEL {self.level}")
            self.cursor.execute("BEGIN")
            if event_id:
                self.execute("INSERT INTO events VALUES (%s)", [event_id])
            self.page[function](self, *arguments)
            self.execute("COMMIT")


class Shop:
    def __init__(self, admin, service):
        self.service, self.account = service, inventory.application_account(admin, service.login)
        self.code = compile("".join(inventory.blocks(PAGE, "python")), PAGE, "exec")
        # Every stock change that was sent or about to be, for the network to deliver late.
        self.requests = []
        admin.run(
            f"USE {service.login.database}",
            "CREATE TABLE products (sku VARCHAR(40) PRIMARY KEY, quantity INT NOT NULL)",
            "CREATE TABLE events (id VARCHAR(40) PRIMARY KEY)",
            inventory.block(PAGE, "sql", "ALTER TABLE"),
            inventory.block(PAGE, "sql", "CREATE TRIGGER"),
        )

    def add_products(self, counts):
        self.account.run(*(f"INSERT INTO products VALUES ('{sku}', {count}, FALSE)" for sku, count in counts.items()))

    def counts(self):
        return {sku: on_hand for sku, on_hand, _ in self.account.run(inventory.block(PAGE, "sql", "LEFT JOIN"))}

    def left_to_do(self):
        return self.account.run(inventory.block(PAGE, "sql", "WHERE NOT in_ledger"))

    def write(self, level, function, event_id, lines, crash_at=None):
        """Repeats an event until it has committed or is sold out, and returns its changes."""
        arguments = [lines] if function == "sell" else [event_id, lines]
        for attempt in (Attempt(self, level, step) for step in [crash_at, *[None] * 20]):
            try:
                attempt.run(function, *arguments, event_id=event_id)
            except attempt.page["SoldOut"]:
                return {}
            except Crash:
                continue
            except MySQLdb.Error as error:
                # A write-off between the reserve and the claim can cut the stock below the hold.
                if error.args[0] == DEADLOCK or error.args[1].startswith(("sold_out:", "expired:")):
                    continue
                if error.args[0] != DUPLICATE_KEY:
                    raise
            return {sku: SIGNS[function] * units for sku, units in lines.items()}
        raise AssertionError(f"{event_id} never committed")


@pytest.fixture
def shop(admin):
    with inventory.migrated_shop(admin) as service:
        yield Shop(admin, service)


@pytest.mark.parametrize("level", LEVELS)
def test_counts_are_exact_after_a_backfill_that_crashes_at_every_step_beside_writers(shop, level):
    # One product for each step at which a backfill can crash, and two for which it does not.
    skus = [f"größe-{step}" for step in range(14)]
    start = dict.fromkeys(skus, 40)
    shop.add_products(start)
    stop, written, moving = threading.Event(), [], [skus[0]]

    def keep_writing(seed):
        chance = random.Random(seed)
        for number in itertools.takewhile(lambda _: not stop.is_set(), range(20_000)):
            function = chance.choice(["sell", "sell", "receive", "receive", "write_off"])
            most = 6 if function == "receive" else 2
            lines = {sku: chance.randint(1, most) for sku in (moving[0], chance.choice(skus))}
            crash_at = chance.randrange(40)
            written.append((function, shop.write(level, function, f"{seed}-{number}", lines, crash_at)))

    def let_writers_write():
        goal = len(written) + 8
        inventory.wait_until(lambda: len(written) >= goal or any(writer.done() for writer in writers))

    crashed = []
    with ThreadPoolExecutor(6) as threads:
        writers = [threads.submit(keep_writing, seed) for seed in range(4)]
        try:
            for step, sku in enumerate(skus):
                moving[0] = sku
                let_writers_write()
                try:
                    Attempt(shop, level, step).run("backfill", sku)
                except Crash:
                    crashed.append(step)
                let_writers_write()
                for rival in [threads.submit(Attempt(shop, level).run, "backfill", sku) for _ in range(2)]:
                    rival.result()
            let_writers_write()
        finally:
            stop.set()
            for writer in writers:
                writer.result()

    assert crashed == list(range(12))
    assert {function for function, changes in written if changes} == set(SIGNS)
    for request in shop.requests:
        assert shop.service.call(*request)["outcome"] == "ok"
    expected = Counter(start)
    for _, changes in written:
        expected.update(changes)
    assert (shop.counts(), shop.left_to_do()) == (dict(expected), ())


@pytest.mark.parametrize("function", SIGNS)
def test_an_event_counts_once_if_its_product_moves_between_its_crash_and_its_repeat(shop, function):
    steps = range(20)
    shop.add_products({f"{name}-{step}": 9 for step in steps for name in ("moved", "moving")})
    for step in steps:
        lines = {f"moved-{step}": 2, f"moving-{step}": 2}
        Attempt(shop, LEVELS[1]).run("backfill", f"moved-{step}")
        crashed = True
        with suppress(Crash):
            arguments = [lines] if function == "sell" else [str(step), lines]
            Attempt(shop, LEVELS[1], step).run(function, *arguments, event_id=str(step))
            crashed = False
        Attempt(shop, LEVELS[1]).run("backfill", f"moving-{step}")
        shop.write(LEVELS[1], function, str(step), lines)
    assert not crashed, "there are later steps to crash at"
    assert set(shop.counts().values()) == {9 + 2 * SIGNS[function]}


def test_what_cannot_move_stays_and_writers_that_ignore_the_flag_fail(shop):
    level, start = LEVELS[1], {"hat": 3, "empty": 0, "oversold": -2, "imported": 5}
    shop.add_products(start)
    shop.service.set_stock("imported", 5)
    assert shop.write(level, "sell", "too many in the column", {"hat": 4}) == {}
    for sku in ("hat", "empty", "oversold"):
        Attempt(shop, level).run("backfill", sku)
    with pytest.raises(RuntimeError, match="already has a count"):
        Attempt(shop, level).run("backfill", "imported")
    assert shop.write(level, "sell", "too many in the ledger", {"hat": 4, "imported": 1}) == {}
    assert (shop.counts(), shop.left_to_do()) == (start, (("imported", 5, 0), ("oversold", -2, 0)))

    for change in ("quantity = quantity - 1", "in_ledger = FALSE"):
        with pytest.raises(MySQLdb.Error, match="this count is in the ledger"):
            shop.account.run(f"UPDATE products SET {change} WHERE sku = 'hat'")

    shop.write(level, "receive", "van", {"oversold": 3, "empty": 1})
    shop.service.set_stock("imported", 0)
    for sku in start:
        Attempt(shop, level).run("backfill", sku)
    assert (shop.counts(), shop.left_to_do()) == ({"hat": 3, "empty": 1, "oversold": 1, "imported": 5}, ())
