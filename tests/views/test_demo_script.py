"""scripts/demo's two background jobs, with a stand-in for cargo."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

DEMO = Path(__file__).parents[2] / "scripts/demo"

# `cargo run` is the fetcher, and `cargo build` is holdup. Each has a child, as cargo has its compilers.
CARGO = """#!/usr/bin/env bash
sleep 600 &
echo "$1" >&"$STARTED"
[[ $1 == "$FAILING" ]] || wait
read -r <"$GO"
echo "error from cargo $1" >&2
kill $!
exit 101
"""


@contextmanager
def demo_with_both_jobs_running(directory, failing=""):
    (directory / "cargo").write_text(CARGO)
    (directory / "cargo").chmod(0o755)
    os.mkfifo(directory / "go")
    reader, writer = os.pipe()
    environment = os.environ | {
        "PATH": f"{directory}:{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(directory),
        "MYSQLD": "",
        "STARTED": str(writer),
        "FAILING": failing,
        "GO": str(directory / "go"),
    }
    demo = subprocess.Popen(
        # A shell that starts with SIGINT ignored, as in a background job, could not be interrupted.
        ["env", "--default-signal", DEMO],
        env=environment,
        pass_fds=[writer],
        stderr=subprocess.PIPE,
        text=True,
    )
    os.close(writer)
    with demo, open(reader) as started:
        assert {started.readline(), started.readline()} == {"run\n", "build\n"}
        yield demo
        # Every process that the script started holds this pipe open.
        assert subprocess.check_output("cat", stdin=started, timeout=120) == b""


@pytest.mark.parametrize(("failing", "job"), [("run", "fetching MySQL"), ("build", "building holdup")])
def test_a_failed_job_is_reported_and_stops_the_other(tmp_path, failing, job):
    with demo_with_both_jobs_running(tmp_path, failing) as demo:
        (tmp_path / "go").write_text("\n")
        _, errors = demo.communicate(timeout=120)
        assert demo.returncode == 1
        assert errors.endswith(f"error from cargo {failing}\nscripts/demo: {job} failed\n")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_both_jobs(tmp_path, stop):
    with demo_with_both_jobs_running(tmp_path) as demo:
        demo.send_signal(stop)
        _, errors = demo.communicate(timeout=120)
        assert demo.returncode == -stop
        assert "failed" not in errors
