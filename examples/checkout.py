#!/usr/bin/env python3
"""Buys an item through `holdup serve`: checkout.py CHECKOUT_ID ITEM QUANTITY"""

import json
import os
import sys
import time
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

SHOP = os.environ.get("HOLDUP_API", "http://127.0.0.1:8033") + "/v1/shops/1"


def call(method: str, path: str, body: dict[str, Any]) -> dict[str, Any]:
    """Returns the answer, which may be a refusal. Every write is safe to repeat, so trouble is tried again."""
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("HOLDUP_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    for _ in range(5):
        try:
            with urlopen(Request(SHOP + path, json.dumps(body).encode(), headers, method=method), timeout=35) as answer:
                return json.load(answer)
        except HTTPError as problem:
            if problem.code != 503:
                return json.load(problem)
            time.sleep(int(problem.headers["Retry-After"]))
        except OSError:
            time.sleep(1)
    sys.exit("holdup is unavailable")


def main(checkout_id: str, item: str, quantity: str) -> None:
    reservation = "/reservations/" + quote(checkout_id, safe="")
    held = call("PUT", reservation, {"lines": [{"item": item, "quantity": int(quantity)}], "ttl_seconds": 600})
    if held["outcome"] != "reserved":
        sys.exit(f"{held['outcome']}: {held['detail']}")

    # Take the payment here. If it fails, POST to /release.

    claim = call("POST", reservation + "/claim", {})
    if claim["outcome"] != "claimed":
        sys.exit(f"refund the buyer, {claim['outcome']}: {claim['detail']}")
    for line in claim["lines"]:
        print(f"ship {line['quantity']} {line['item']} from {line['location']}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
