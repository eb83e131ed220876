"""A throwaway server, and the `holdup` binary in front of it."""

import itertools
import json
import os
import subprocess
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import MySQLdb

ROOT = Path(__file__).resolve().parent.parent.parent
MODES = ("session", "transaction")
PATIENCE_SECONDS = 120

_numbers = itertools.count(1)


@dataclass(frozen=True)
class Login:
    port: int
    user: str
    password: str
    database: str

    def connect(self, **options: Any) -> MySQLdb.Connection:
        where = {"host": "127.0.0.1", "port": self.port, "database": self.database, "charset": "utf8mb4"}
        return MySQLdb.connect(user=self.user, password=self.password, autocommit=True, **where | options)

    def run(self, *statements: str) -> tuple[tuple[Any, ...], ...]:
        """The rows of the last statement."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return tuple(cursor.fetchall())

    def new_shop(self) -> "Login":
        """An empty database and an account for it, which the server's password cache has not seen."""
        name = f"shop_{next(_numbers)}"
        self.run(
            f"CREATE DATABASE {name}",
            f"CREATE USER {name} IDENTIFIED BY '{self.password}'",
            f"GRANT ALL ON {name}.* TO {name}",
        )
        return replace(self, user=name, database=name)

    def environment(self) -> dict[str, str]:
        own = {"DB_PORT": str(self.port), "DB_USER": self.user, "DB_PASSWORD": self.password, "DB_NAME": self.database}
        return os.environ | own


def _built(name: str) -> Path:
    return Path(os.environ["BUILT"], name)


def tls_arguments(directory: Path) -> list[str]:
    """Makes a certificate for a server. MariaDB 10 makes none of its own."""
    certificate, key = directory / "cert.pem", directory / "key.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    output([*request, "-out", certificate, "-keyout", key], dict(os.environ))
    return [f"--ssl-cert={certificate}", f"--ssl-key={key}"]


@contextmanager
def server(*arguments: str) -> Iterator[Login]:
    """Starts the program that MYSQLD names, and gives the account that has every right."""
    command = [_built("examples/throwaway"), *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        url = urllib.parse.urlsplit(process.stdout.readline().strip())
        assert url.port, "the server did not start"
        yield Login(url.port, url.username, url.password, url.path.lstrip("/"))


@dataclass(frozen=True)
class Proxy:
    port: int
    http: str

    def stats(self) -> dict[str, Any]:
        local = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with local.open(f"http://{self.http}/api/stats", timeout=PATIENCE_SECONDS) as reply:
            return json.load(reply)

    def settled_stats(self) -> dict[str, Any]:
        """The figures once every client has gone and every connection is back."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            stats = self.stats()
            held = sum(tag["open_holds"] for tag in stats["tags"]) + (stats["pool"] or {"lent": 0})["lent"]
            if stats["clients"] + held == 0:
                return stats
            assert time.monotonic() < deadline, f"clients or holds remain: {stats}"
            time.sleep(0.02)


@contextmanager
def proxy(directory: Path, mode: str, logins: Sequence[Login], pool_size: int = 50, more: str = "") -> Iterator[Proxy]:
    """Runs `holdup proxy` in front of the server of `logins`. Its log goes to standard error."""
    config = f"[pool]\nmode = '{mode}'\nsize = {pool_size}\n{more}"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HOLDUP_")}
    for number, login in enumerate(logins if mode == "transaction" else []):
        config += f"[[user]]\nname = '{login.user}'\npassword_env = 'PASSWORD_{number}'\n"
        environment[f"PASSWORD_{number}"] = login.password
    path = directory / "holdup.toml"
    path.write_text(config)
    addresses = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--backend", f"127.0.0.1:{logins[0].port}"]
    command = [_built("holdup"), "--json", "--config", path, "proxy", *addresses]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            announced = json.loads(process.stdout.readline())
            yield Proxy(int(announced["listen"].rpartition(":")[2]), announced["http"])
            assert process.poll() is None, "the proxy ended"
        finally:
            process.kill()


def output(command: Sequence[str | Path], environment: dict[str, str], stdin: bytes = b"") -> bytes:
    """What a program prints, which must succeed."""
    ran = subprocess.run(command, env=environment, input=stdin, capture_output=True, timeout=PATIENCE_SECONDS)
    if ran.returncode != 0:
        printed = (ran.stdout[-1000:] + ran.stderr[:3000]).decode(errors="replace")
        raise AssertionError(f"{command[0]} ended with status {ran.returncode}:\n{printed}")
    return ran.stdout
