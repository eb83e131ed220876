"""The driver programs, and the snippets of docs/tagging.md that they tag their statements with."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import inventory
from rig import ROOT

HERE = ROOT / "tests/drivers"

# A product's name, with all that could trouble a character set or a scanner.
NAME = 'Café ☕ 帽子 🎩 it\'s "\\" ? /* conn_tag:decoy */'

# A name that would end a comment and look like a placeholder, if a snippet let it.
ODD_TAG = "odd */ name?"

SNIPPET_FILES = {
    "ruby": "conn_tag.rb",
    "python": "conn_tag.py",
    "php": "ConnTag.php",
    "java": "ConnTag.java",
    "js": "conn-tag.mjs",
}


@dataclass(frozen=True)
class Program:
    """Takes the phase to run as its last argument, and prints what it sees."""

    command: list[str | Path]
    # The reasons for which its migration and its stateful work pin.
    migrate_pins: set[str] = field(default_factory=set)
    stateful_pins: set[str] = field(default_factory=set)
    everyday_tags: set[str] = field(default_factory=set)
    odd_tag: str = "odd__/_name_"


def prepare(directory: Path) -> dict[str, Program]:
    """Writes each language's first block of docs/tagging.md into `directory`, and compiles the Java."""
    page = (ROOT / "docs/tagging.md").read_text()
    for language, name in SNIPPET_FILES.items():
        block = re.search(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
        assert block, f"docs/tagging.md has no {language} block"
        (directory / name).write_text(("<?php\n" if language == "php" else "") + block[1])
    with (directory / "conn_tag.py").open("a") as module:
        module.write(inventory.block("tagging.md", "python", "django.db"))
    subprocess.run(["javac", "-d", directory, directory / "ConnTag.java", HERE / "jdbc/Shop.java"], check=True)
    os.environ.update(
        SNIPPETS=str(directory), SCHEMA=str(HERE / "schema.sql"), NAME=NAME, ODD_TAG=ODD_TAG, LC_ALL="C.UTF-8"
    )

    def java(jar: str, scheme: str) -> list[str | Path]:
        return ["java", "-XX:TieredStopAtLevel=1", "-classpath", f"{directory}:{jar}", "Shop", scheme]

    return {
        "rails": Program(
            ["ruby", HERE / "rails/shop.rb"],
            migrate_pins={"named_lock"},
            stateful_pins={"named_lock", "temporary_table"},
            everyday_tags={"carts#show", "InvoiceJob"},
            odd_tag=ODD_TAG,
        ),
        "django": Program(
            [sys.executable, HERE / "django/shop.py"], stateful_pins={"user_variable"}, everyday_tags={"import"}
        ),
        "pdo": Program(["php", HERE / "pdo/shop.php"], stateful_pins={"user_variable"}),
        "connector_j": Program(
            java(os.environ["CONNECTOR_J"], "mysql"),
            migrate_pins={"named_lock"},
            stateful_pins={"cursor", "user_variable"},
            everyday_tags={"import"},
        ),
        "mariadb_connector_j": Program(
            java("/usr/share/java/mariadb-java-client.jar", "mariadb"),
            migrate_pins={"named_lock"},
            everyday_tags={"import"},
        ),
        "node": Program(
            ["node", HERE / "node/shop.mjs"], stateful_pins={"table_lock"}, everyday_tags={"worker_0", "worker_1"}
        ),
    }
