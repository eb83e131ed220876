"""Each driver runs four phases, and must print through the proxy what it prints on a direct connection.

migrate   makes the tables
shop      the same story in every driver, with a known result
everyday  what is particular to the driver, and must not pin
stateful  work that needs a pin
"""

import functools
from dataclasses import dataclass, replace

import pytest

import programs
import rig
from routes import Measured, route

DRIVERS = ["rails", "django", "pdo", "connector_j", "mariadb_connector_j", "node"]
PHASES = ["migrate", "shop", "everyday", "stateful"]

STORY = f"""\
ids 1 2
name {programs.NAME}
price 19.99
released 2024-02-29 23:59:58.123456
photo true
null true
order 1
stock 8
error 1062
ordered 3
drafts 1
drafts 0
visits 2001000
"""


@dataclass
class Phase:
    printed: str
    measured: Measured


@pytest.fixture(scope="session")
def program_of(tmp_path_factory):
    return programs.prepare(tmp_path_factory.mktemp("snippets"))


@pytest.fixture(scope="session")
def run(admin, program_of, tmp_path_factory):
    @functools.cache
    def run(driver, mode):
        phases = {}
        with route(admin, mode, tmp_path_factory.mktemp("proxy")) as way:
            # As the administrator, so that the driver's own login is the account's first.
            with replace(admin, database=way.login.database).connect() as drafting:
                drafting.query("CREATE TABLE drafts (id INT PRIMARY KEY)")
                # Only a READ UNCOMMITTED transaction sees this row.
                drafting.query("BEGIN")
                drafting.query("INSERT INTO drafts VALUES (1)")
                for phase in PHASES:
                    with way.measured() as measured:
                        printed = rig.output([*program_of[driver].command, phase], way.login.environment())
                    print(f"--- {driver}, {mode}, {phase}", printed.decode(), sep="\n")
                    phases[phase] = Phase(printed.decode().replace(way.login.database, "shop"), measured)
        return phases

    return run


@pytest.mark.parametrize("mode", rig.MODES)
@pytest.mark.parametrize("driver", DRIVERS)
def test_driver(run, program_of, driver, mode):
    program, direct, proxied = program_of[driver], run(driver, "direct"), run(driver, mode)

    assert direct["shop"].printed == STORY
    for phase in PHASES:
        assert direct[phase].printed
        assert proxied[phase].printed == direct[phase].printed, phase

    tags = proxied["shop"].measured.tags
    assert set(tags) - {"(untagged)", "neighbour"} == {"migration", "catalog", "checkout", program.odd_tag}
    assert tags["migration"]["writes"] >= 4
    assert (tags["checkout"]["transactions"], tags["checkout"]["errors"]) == (4, 1)
    assert tags["checkout"]["idle_seconds"] >= 0.19
    assert tags[program.odd_tag]["reads"] > 0 == tags[program.odd_tag]["writes"]
    assert set(proxied["everyday"].measured.tags) - set(tags) == program.everyday_tags

    if mode == "transaction":
        pins = {phase: proxied[phase].measured.pins for phase in PHASES}
        assert pins == dict(migrate=program.migrate_pins, shop=set(), everyday=set(), stateful=program.stateful_pins)
        assert proxied["shop"].measured.waited_for_neighbours
