"""Other clients that keep a small pool busy, so that a driver seldom gets the same connection twice running."""

import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from MySQLdb.constants import CLIENT

from rig import PATIENCE_SECONDS, Login

TAG = "neighbour"
POOL_SIZE = 3

_SETTINGS = "SET NAMES latin1, time_zone = '+05:45', sql_mode = 'ANSI_QUOTES', div_precision_increment = 9"
_STATE = (
    f"SELECT /* conn_tag:{TAG} */ DATABASE(), @@character_set_client, @@character_set_results, @@time_zone, @@sql_mode,"
    " @@div_precision_increment, @@autocommit, @@foreign_key_checks, @@unique_checks, @@sql_select_limit,"
    " @@wait_timeout, @@net_write_timeout, LAST_INSERT_ID(), @mine"
)


def _keep_busy(login: Login, found_rows: bool, multi: bool, ready: threading.Barrier, stop: threading.Event) -> None:
    options = {"client_flag": CLIENT.FOUND_ROWS if found_rows else 0, "multi_statements": multi}
    with login.connect(database="information_schema", **options) as connection, connection.cursor() as cursor:
        cursor.execute(_SETTINGS)
        cursor.execute(_STATE)
        own = cursor.fetchall()
        ready.wait()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not stop.is_set() and time.monotonic() < deadline:
            cursor.execute("BEGIN")
            cursor.execute(_STATE)
            seen = cursor.fetchall()
            assert seen == own, f"a neighbour had {own} and now has {seen}"
            time.sleep(0.01)
            cursor.execute("COMMIT")


@contextmanager
def neighbours(login: Login) -> Iterator[None]:
    """Each has session settings unlike any driver's, and fails if it ever sees another's."""
    # Only clients that agree on these flags can share a connection, so there is a neighbour for each combination.
    flags = list(itertools.product([False, True], repeat=2))
    ready, stop = threading.Barrier(len(flags) + 1, timeout=30), threading.Event()
    with ThreadPoolExecutor(len(flags)) as threads:
        running = [threads.submit(_keep_busy, login, *pair, ready, stop) for pair in flags]
        try:
            ready.wait()
            yield
        finally:
            stop.set()
            for neighbour in running:
                neighbour.result()
