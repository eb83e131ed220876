"""The Python blocks of docs/tagging.md, as they stand there."""

import sys
from dataclasses import replace

import pytest

import inventory
import rig
from programs import HERE


def runs_by_tag(admin, directory, program, frameworks):
    blocks = [inventory.block("tagging.md", "python", word) for word in ["def conn_tag", *frameworks]]
    (directory / "sample.py").write_text("\n".join(blocks))
    shop = admin.new_shop()
    shop.run("CREATE TABLE visits (seconds INT)")
    with rig.proxy(directory, "session", [shop]) as proxy:
        command = [sys.executable, HERE / "python_tags.py", program, directory / "sample.py"]
        rig.output(command, replace(shop, port=proxy.port).environment())
        stats = proxy.settled_stats()
    ours = [row for row in stats["statements"] if "visits" in row["statement"]]
    return {row["conn_tag"]: row["runs"] for row in ours}


@pytest.mark.parametrize(
    ("program", "framework"), [("django", "django.db"), ("mysqldb", "sqlalchemy"), ("pymysql", "sqlalchemy")]
)
def test_batches_stay_one_insert_and_every_connection_is_tagged(admin, tmp_path, program, framework):
    runs = runs_by_tag(admin, tmp_path, program, [framework])
    assert runs == {"batch": 1, "updates": 2, "odd__/_100_": 2}


def test_a_celery_task_is_tagged_until_it_ends_even_if_it_fails(admin, tmp_path):
    runs = runs_by_tag(admin, tmp_path, "celery", ["sqlalchemy", "celery"])
    assert runs == {"shop.tasks.invoice": 1, "shop.tasks.fail": 2, "(untagged)": 1}
