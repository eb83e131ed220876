"""Oracle's and MariaDB's shells, with their dump programs."""

import pytest

import rig
from programs import HERE
from routes import route

SHELLS = {"mysql": "mysqldump", "mariadb": "mariadb-dump"}

# Twice as many bytes of hexadecimal make one statement of the dump longer than a packet.
LARGE_PHOTO = "UPDATE products SET photo = REPEAT(x'00FF27', 3000000) WHERE sku = 'pen'"


def client(program, login, *arguments, stdin=b""):
    where = ["--host=127.0.0.1", f"--port={login.port}", f"--user={login.user}"]
    command = [program, "--no-defaults", *where, "--default-character-set=utf8mb4", "--max-allowed-packet=64M"]
    environment = login.environment() | {"MYSQL_PWD": login.password}
    return rig.output([*command, *arguments, login.database], environment, stdin)


def script(shell, login, *names):
    sql = b"".join((HERE / name).read_bytes() for name in names)
    printed = client(shell, login, "--comments", "--local-infile", "--show-warnings", stdin=sql)
    return printed.decode().replace(login.database, "shop")


def dump(shell, login, *options):
    if shell == "mysql":
        # These need rights over the whole server, or tables that MariaDB lacks.
        options += ("--set-gtid-purged=OFF", "--column-statistics=0")
    return client(SHELLS[shell], login, "--routines", "--hex-blob", "--no-tablespaces", "--skip-comments", *options)


@pytest.fixture(autouse=True)
def visits(tmp_path, monkeypatch):
    (tmp_path / "visits.txt").write_text("".join(f"{seconds}\n" for seconds in range(20_000)))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("mode", rig.MODES)
@pytest.mark.parametrize("shell", SHELLS)
def test_script(admin, tmp_path, shell, mode):
    expected = script(shell, admin.new_shop(), "schema.sql", "shell/programs.sql", "shell/shop.sql")
    assert "19.99\t8\t2024-02-29 23:59:58.123456\t00275CFF0A" in expected and "visits\n20000" in expected

    with route(admin, mode, tmp_path) as way, way.measured() as measured:
        assert script(shell, way.login, "schema.sql", "shell/programs.sql", "shell/shop.sql") == expected
    assert set(measured.tags) - {"(untagged)", "neighbour"} == {"catalog", "import", "checkout", "report"}
    assert measured.tags["checkout"]["transactions"] == 2
    assert measured.pins == set()


@pytest.mark.parametrize("mode", rig.MODES)
@pytest.mark.parametrize("shell", SHELLS)
def test_dump_and_restore(admin, tmp_path, shell, mode):
    with route(admin, mode, tmp_path) as way:
        script(shell, way.direct, "schema.sql", "shell/programs.sql", "shell/shop.sql")
        way.direct.run(LARGE_PHOTO)
        expected = dump(shell, way.direct)
        assert len(expected) > 18_000_000 and b"take_stock" in expected and b"summary" in expected

        # Booleans, because pytest would take minutes to show how such long values differ.
        with way.measured() as locking:
            same = dump(shell, way.login) == expected
        assert same
        with way.measured() as snapshot:
            same = dump(shell, way.login, "--single-transaction") == expected
        assert same

        way.direct.run(f"DROP DATABASE {way.direct.database}", f"CREATE DATABASE {way.direct.database}")
        with way.measured() as restore:
            client(shell, way.login, stdin=expected)
        same = dump(shell, way.direct) == expected
        assert same

    if mode == "transaction":
        # Oracle's program sets a variable that MariaDB lacks, in a versioned comment that the proxy takes as run.
        foreign = {"variable"} if shell == "mysql" and "MariaDB" in admin.run("SELECT VERSION()")[0][0] else set()
        assert (locking.pins - foreign, snapshot.pins - foreign) == ({"table_lock"}, set())
        assert {"table_lock", "user_variable"} <= restore.pins
