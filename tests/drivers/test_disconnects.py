"""Drivers must recognise how the proxy ends or refuses a connection."""

import time

import pytest
import sqlalchemy

import rig
from routes import route

PHP_WITH_COMPRESSION = """
[$port, $user, $password] = array_map('getenv', ['DB_PORT', 'DB_USER', 'DB_PASSWORD']);
$openers = [
    fn() => new PDO("mysql:host=127.0.0.1;port=$port", $user, $password, [PDO::MYSQL_ATTR_COMPRESS => true]),
    fn() => mysqli_init()->real_connect('127.0.0.1', $user, $password, null, $port, null, MYSQLI_CLIENT_COMPRESS),
];
foreach ($openers as $open) {
    try { $open(); echo "connected\\n"; } catch (Exception $error) { echo $error->getMessage(), "\\n"; }
}
"""


def wait_until(holds):
    deadline = time.monotonic() + rig.PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("killed", ["backend", "client"])
@pytest.mark.parametrize("driver", ["mysqldb", "pymysql"])
@pytest.mark.parametrize("mode", rig.MODES)
def test_pre_ping_replaces_a_connection_that_was_lost(admin, tmp_path, mode, driver, killed):
    with route(admin, mode, tmp_path) as way:
        login = way.login
        url = sqlalchemy.URL.create(
            f"mysql+{driver}", login.user, login.password, "127.0.0.1", login.port, login.database
        )
        engine = sqlalchemy.create_engine(url, pool_pre_ping=True)
        with engine.connect() as connection:
            # The variable pins, so that the client cannot outlive its backend connection.
            connection.exec_driver_sql("SET @pinned = 1")
            thread, client = connection.exec_driver_sql("SELECT @@pseudo_thread_id, CONNECTION_ID()").one()
        if killed == "backend":
            way.direct.run(f"KILL {thread}")
        else:
            login.run(f"KILL {client}")
        wait_until(lambda: way.proxy.stats()["clients"] == 0)
        with engine.connect() as connection:
            assert connection.exec_driver_sql("SELECT @pinned").scalar() is None
        engine.dispose()


@pytest.mark.parametrize("mode", rig.MODES)
def test_php_with_compression_is_refused_at_login(admin, tmp_path, mode):
    with route(admin, mode, tmp_path) as way:
        printed = rig.output(["php", "-r", PHP_WITH_COMPRESSION], way.login.environment()).decode().splitlines()
    assert ["protocol compression is not supported" in line for line in printed] == [True, True], printed
