"""Runs aiomysql's own tests directly and through both modes, and fails on any difference that is not explained here."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import rig

# The accounts that the suite makes for its login tests, which it runs on MySQL 8.0 only.
LOGIN_ACCOUNTS = {
    "user_sha256": "pass_sha256",
    "nopass_sha256": "",
    "user_caching_sha2": "pass_caching_sha2",
    "nopass_caching_sha2": "",
}

OWN_PLUGIN = "The login works, but the test expects the account's plugin, and the proxy checks passwords with its own."

# For each mode: the tests whose outcome may differ from a direct connection's, and why.
EXPLAINED: dict[str, dict[str, str]] = {
    "session": {},
    "transaction": {
        "test_issue_36": "It finds an id in the process list, kills it and expects to lose its own connection. "
        "That list shows pooled connections, and a client outlives those.",
        "test_sha256_pw": OWN_PLUGIN,
        "test_sha256_nopw": OWN_PLUGIN,
    },
}

ROUTES = ("direct", *rig.MODES)
REPORTS = rig.ROOT / "target/aiomysql"


def run_suite(source: Path, root: rig.Login, report: Path) -> dict[str, str]:
    """Each test's outcome: `passed`, or `failure`, `error` or `skipped` with its message."""
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={report}"]
    command += [f"--mysql-address=tcp=127.0.0.1:{root.port}", "tests", *sys.argv[2:]]
    environment = os.environ | {"MYSQL_ROOT_PASSWORD": root.password}
    subprocess.run(command, cwd=source, env=environment, stdout=subprocess.DEVNULL, timeout=900)
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        marks = [mark for mark in case if mark.tag in ("failure", "error", "skipped")]
        outcome = f"{marks[0].tag}: {marks[0].get('message', '')}".splitlines()[0] if marks else "passed"
        outcomes[f"{case.get('classname')}.{case.get('name')}"] = outcome
    return outcomes


def run_route(source: Path, tls: list[str], route: str) -> dict[str, str]:
    """Each route has its own server, since the suite names its databases and mostly sleeps."""
    report = REPORTS / f"{route}.xml"
    with rig.server("--local-infile=1", *tls) as admin:
        admin.run(f"CREATE USER root IDENTIFIED BY '{admin.password}'", "GRANT ALL ON *.* TO root WITH GRANT OPTION")
        root = replace(admin, user="root")
        if route == "direct":
            print("Server:", admin.run("SELECT VERSION()")[0][0])
            return run_suite(source, root, report)
        logins = [root, *(replace(root, user=user, password=word) for user, word in LOGIN_ACCOUNTS.items())]
        with tempfile.TemporaryDirectory() as directory, rig.proxy(Path(directory), route, logins) as proxy:
            outcomes = run_suite(source, replace(root, port=proxy.port), report)
            proxy.settled_stats()
            return outcomes


def kind(outcome: str) -> str:
    return outcome.partition(":")[0]


def main() -> int:
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(len(ROUTES)) as threads:
        run = partial(run_route, Path(sys.argv[1]), rig.tls_arguments(Path(directory)))
        results = dict(zip(ROUTES, threads.map(run, ROUTES), strict=True))
    print("Reports:", REPORTS)

    direct = results["direct"]
    assert "passed" in direct.values(), f"nothing passed directly: {set(direct.values())}"
    for route, found in results.items():
        print(f"{route}: {dict(Counter(map(kind, found.values())))}")
    for test, outcome in direct.items():
        if kind(outcome) in ("failure", "error"):
            print(f"fails directly: {test}: {outcome}")
    different = unexplained = 0
    for mode in rig.MODES:
        for test, expected in direct.items():
            outcome = results[mode].get(test, "did not run")
            if kind(outcome) != kind(expected):
                reason = EXPLAINED[mode].get(test.partition("[")[0].rpartition(".")[2])
                different += 1
                unexplained += reason is None
                print(f"differs in {mode} mode: {test}: {outcome}\n    {reason or 'UNEXPLAINED'}")
    print(f"{len(rig.MODES) * len(direct) - different} the same, {different} different, {unexplained} unexplained")
    return 1 if unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
