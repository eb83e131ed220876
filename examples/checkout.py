#!/usr/bin/env python3
"""A whole checkout: reserve through `holdup serve`, take the payment, and claim in the order's transaction.

To recover from a crash, run the same command again. It charges once, orders once and deducts once.

HOLDUP_API    where `holdup serve` listens [default: http://127.0.0.1:8033]
HOLDUP_TOKEN  its token, if it has one
ORDERS_URL    holdup's database, as mysql://USER:PASSWORD@HOST:PORT/NAME, in which two example_* tables are made.
              This needs PyMySQL. Without the URL there is no order to commit with, and the claim goes over HTTP.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

SHOP = 1
API = os.environ.get("HOLDUP_API", "http://127.0.0.1:8033")
ATTEMPTS = 5

Json = dict[str, Any]


class Refused(Exception):
    """An answer other than success. The message starts with the outcome."""

    @property
    def outcome(self) -> str:
        return str(self).partition(":")[0]


def call(method: str, checkout_id: str, action: str = "", body: Json | None = None) -> Json:
    """Makes a request about a reservation. Every write is safe to repeat, so trouble is tried again."""
    url = f"{API}/v1/shops/{SHOP}/reservations/{quote(checkout_id, safe='')}{action}"
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("HOLDUP_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    data = None if body is None else json.dumps(body).encode()
    for _ in range(ATTEMPTS):
        try:
            with urlopen(Request(url, data, headers, method=method), timeout=35) as reply:
                answer: Json = json.load(reply)
                return answer
        except HTTPError as error:
            if error.code not in (408, 503):
                raise Refused("{outcome}: {detail}".format_map(json.load(error))) from None
            time.sleep(int(error.headers.get("Retry-After", 1)))
        except OSError:
            time.sleep(1)
    sys.exit("holdup is unavailable: run this again")


class Database:
    def __init__(self, url: str) -> None:
        import pymysql

        parts = urlsplit(url)
        self.connection = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=unquote(parts.username or ""),
            password=unquote(parts.password or ""),
            database=unquote(parts.path[1:]),
            charset="utf8mb4",
            autocommit=True,
        )
        # Binary, since holdup compares ids byte for byte.
        columns = "checkout_id VARBINARY(255) PRIMARY KEY, is_refunded BOOLEAN NOT NULL DEFAULT FALSE"
        for table in ("example_orders", "example_payments"):
            self.run(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")

    def run(self, sql: str, *values: object) -> int:
        """Returns the number of rows that were found or changed."""
        import pymysql

        try:
            with self.connection.cursor() as cursor:
                return cursor.execute(sql, values)
        except pymysql.MySQLError as error:
            # MySQL's number for SQLSTATE 45000.
            if error.args[0] == 1644:
                raise Refused(error.args[1]) from None
            raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.connection.begin()
        try:
            yield
        except Exception:
            self.connection.rollback()
            raise
        self.connection.commit()


class Checkout:
    def __init__(self, database: Database, checkout_id: str, cart: Json, crash_after: str | None) -> None:
        self.database, self.id, self.cart, self.crash_after = database, checkout_id, cart, crash_after

    def buy(self) -> None:
        try:
            call("PUT", self.id, body=self.cart)
            self.charge()
            self.crash_point("payment")
            self.place_order()
        except Refused as refusal:
            # An earlier run may have charged the buyer, even if this one was refused at its reserve.
            if refusal.outcome in ("sold_out", "already_released", "not_found"):
                self.give_up()
            if refusal.outcome != "already_claimed":
                raise
        if not self.database.run("SELECT 1 FROM example_orders WHERE checkout_id = %s AND NOT is_refunded", self.id):
            sys.exit("this checkout is over, and has no order to ship")
        print_shipment(call("GET", self.id))

    def place_order(self) -> None:
        for _ in range(ATTEMPTS):
            try:
                with self.database.transaction():
                    self.database.run("CALL claim_reservation(%s, %s)", SHOP, self.id)
                    self.database.run("INSERT INTO example_orders (checkout_id) VALUES (%s)", self.id)
                    self.crash_point("claim")
                self.crash_point("commit")
                return
            except Refused as refusal:
                if refusal.outcome != "expired":
                    raise
            call("PUT", self.id, body=self.cart)
        sys.exit("the hold keeps expiring: run this again")

    def give_up(self) -> None:
        """The release comes first, so that no claim can follow the money's return."""
        try:
            call("POST", self.id, "/release", {})
        except Refused as refusal:
            if refusal.outcome != "not_found":
                raise
        self.pay_back()

    def refund(self) -> None:
        """Takes the whole order back into the locations that it was shipped from."""
        lines = call("GET", self.id)["lines"]
        with self.database.transaction():
            if not self.database.run("SELECT 1 FROM example_orders WHERE checkout_id = %s FOR UPDATE", self.id):
                sys.exit("this checkout has no order")
            self.database.run("UPDATE example_orders SET is_refunded = TRUE WHERE checkout_id = %s", self.id)
            for number, line in enumerate(lines):
                units = (line["item"], line["location"], line["quantity"])
                self.database.run("CALL restock(%s, %s, %s, %s, %s)", SHOP, f"refund:{self.id}:{number}", *units)
            self.crash_point("restock")
        self.crash_point("commit")
        self.pay_back()
        print("refunded")

    # These two stand in for a payment provider: they commit by themselves, and the checkout's id makes them repeatable.

    def charge(self) -> None:
        self.database.run("REPLACE INTO example_payments (checkout_id) VALUES (%s)", self.id)

    def pay_back(self) -> None:
        self.database.run("UPDATE example_payments SET is_refunded = TRUE WHERE checkout_id = %s", self.id)

    def crash_point(self, step: str) -> None:
        if step == self.crash_after:
            print(f"crashing after the {step}", file=sys.stderr, flush=True)
            # As a kill would, this skips the rollback and the goodbye to the server.
            os._exit(9)


def print_shipment(reservation: Json) -> None:
    for line in reservation["lines"]:
        print(f"ship {line['quantity']} {line['item']} from {line['location']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout_id")
    parser.add_argument("item")
    parser.add_argument("quantity", type=int)
    parser.add_argument("--ttl", type=float, default=600, metavar="SECONDS", help="how long the stock is held")
    parser.add_argument("--refund", action="store_true", help="refund this checkout's order, and restock it")
    parser.add_argument("--crash-after", choices=["payment", "claim", "restock", "commit"])
    args = parser.parse_args()
    cart = {"lines": [{"item": args.item, "quantity": args.quantity}], "ttl_seconds": args.ttl}

    if url := os.environ.get("ORDERS_URL"):
        checkout = Checkout(Database(url), args.checkout_id, cart, args.crash_after)
        if args.refund:
            checkout.refund()
        else:
            checkout.buy()
    elif args.refund or args.crash_after:
        parser.error("--refund and --crash-after need ORDERS_URL")
    else:
        call("PUT", args.checkout_id, body=cart)
        print_shipment(call("POST", args.checkout_id, "/claim", {}))


if __name__ == "__main__":
    try:
        main()
    except Refused as refusal:
        sys.exit(str(refusal))
