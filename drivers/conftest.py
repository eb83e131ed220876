import pytest

pytest.register_assert_rewrite("neighbours", "rig", "routes")

import rig


@pytest.fixture(scope="session")
def admin():
    with rig.server("--max-allowed-packet=64M", "--local-infile=1") as login:
        yield login
