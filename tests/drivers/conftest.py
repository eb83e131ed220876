import pytest

pytest.register_assert_rewrite("inventory", "neighbours", "rig", "routes")

import rig


@pytest.fixture(scope="session")
def admin(tmp_path_factory):
    tls = rig.tls_arguments(tmp_path_factory.mktemp("tls"))
    with rig.server("--max-allowed-packet=64M", "--local-infile=1", *tls) as login:
        yield login
