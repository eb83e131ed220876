"""Makes a Cargo local registry: local_registry.py DIRECTORY CRATE_FILE..."""

import hashlib
import json
import shutil
import sys
import tarfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

KINDS = {"dependencies": "normal", "build-dependencies": "build", "dev-dependencies": "dev"}


def dependencies(manifest: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for target, tables in [(None, manifest), *manifest.get("target", {}).items()]:
        for table, kind in KINDS.items():
            for name, wanted in tables.get(table, {}).items():
                yield {
                    "name": name,
                    "package": wanted.get("package"),
                    "req": wanted["version"],
                    "features": wanted.get("features", []),
                    "optional": wanted.get("optional", False),
                    "default_features": wanted.get("default-features", wanted.get("default_features", True)),
                    "target": target,
                    "kind": kind,
                }


def index_entry(crate: Path) -> dict[str, Any]:
    with tarfile.open(crate) as archive:
        manifest = tomllib.load(archive.extractfile(f"{crate.stem}/Cargo.toml"))
    return {
        "name": manifest["package"]["name"],
        "vers": manifest["package"]["version"],
        "links": manifest["package"].get("links"),
        "deps": list(dependencies(manifest)),
        "features": manifest.get("features", {}),
        "cksum": hashlib.sha256(crate.read_bytes()).hexdigest(),
    }


def index_path(name: str) -> Path:
    folder = {1: "1", 2: "2", 3: f"3/{name[0]}"}.get(len(name), f"{name[:2]}/{name[2:4]}")
    return Path("index", folder, name)


def main(registry: Path, crates: list[Path]) -> None:
    for crate in crates:
        entry = index_entry(crate)
        index = registry / index_path(entry["name"].lower())
        index.parent.mkdir(parents=True, exist_ok=True)
        with index.open("a") as versions:
            print(json.dumps(entry), file=versions)
        shutil.copy(crate, registry)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
