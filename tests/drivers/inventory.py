"""A database with holdup's tables, `holdup serve` on it, and the code blocks of the pages that use them."""

import json
import os
import re
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, replace

import rig

# Python's clients would send even a request for loopback to a configured proxy.
os.environ["no_proxy"] = "127.0.0.1"


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (rig.ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found, f"docs/{page} has no {language} block"
    return found


def block(page, language, containing):
    [found] = [text for text in blocks(page, language) if containing in text]
    return found


def url(login):
    return f"mysql://{login.user}:{login.password}@127.0.0.1:{login.port}/{login.database}"


def environment(login):
    """Points `holdup` at this database and at nothing else."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("HOLDUP_")}
    return others | {"HOLDUP_URL": url(login), "PATH": os.environ["BUILT"] + os.pathsep + os.environ["PATH"]}


def holdup(login, *arguments):
    """The answer of a command, which must succeed."""
    return json.loads(rig.output(["holdup", "--json", *arguments], environment(login)))


def wait_until(condition):
    deadline = time.monotonic() + rig.PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the wait timed out"
        time.sleep(0.01)


def application_account(admin, owner):
    """An account with only the rights that docs/orders.md asks for."""
    name = f"{owner.user}_app"
    grant = block("orders.md", "sql", "GRANT").replace("shop.*", f"{owner.database}.*").replace("TO app", f"TO {name}")
    admin.run(f"CREATE USER {name} IDENTIFIED BY '{owner.password}'", grant)
    return replace(owner, user=name)


@dataclass(frozen=True)
class Service:
    login: rig.Login
    api: str

    def call(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.api}/v1/shops/1{path}", data, headers, method=method)
        try:
            with urllib.request.urlopen(request, timeout=rig.PATIENCE_SECONDS) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as refusal:
            return json.load(refusal)

    def reservation(self, method, checkout_id, action="", body=None):
        return self.call(method, f"/reservations/{urllib.parse.quote(checkout_id, safe='')}{action}", body)

    def reserve(self, checkout_id, item, quantity, **options):
        cart = {"lines": [{"item": item, "quantity": quantity}], **options}
        return self.reservation("PUT", checkout_id, body=cart)["outcome"]

    def wait_for_expiry(self, checkout_id):
        """Waits until the sweeper has marked it, since a hold that has only lapsed can still be claimed."""
        sql = f"SELECT state FROM reservations WHERE id = x'{checkout_id.encode().hex()}'"
        wait_until(lambda: self.login.run(sql) == (("expired",),))

    def set_stock(self, item, count):
        change = {"id": os.urandom(8).hex(), "item": item, "set": count}
        assert self.call("POST", "/stock/changes", change)["outcome"] == "ok"

    def level(self, item):
        """On-hand and held stock."""
        [level] = self.login.run(f"SELECT on_hand, held FROM stock_levels WHERE item = x'{item.encode().hex()}'")
        return level


@contextmanager
def serving(login, *arguments):
    command = ["holdup", "--json", "serve", "--listen", "127.0.0.1:0", *arguments]
    with subprocess.Popen(command, env=environment(login), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Service(login, "http://" + json.loads(process.stdout.readline())["listen"])
        finally:
            process.kill()


@contextmanager
def migrated_shop(admin):
    """Serves a new database, which must pass the audit at the end."""
    owner = admin.new_shop()
    holdup(owner, "migrate")
    with serving(owner) as service:
        yield service
    holdup(owner, "audit")
