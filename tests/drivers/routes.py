"""A way to a fresh database: direct, or through a fresh proxy."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import neighbours
import rig


@dataclass
class Measured:
    """What the proxy counted for one piece of work. It is filled in when the work ends."""

    tags: dict[str, dict[str, Any]] = field(default_factory=dict)
    pins: set[str] = field(default_factory=set)
    waited_for_neighbours: bool = False


def _pins(stats: dict[str, Any]) -> Counter[str]:
    return sum((Counter(tag["pins"]) for tag in stats["tags"]), Counter())


@dataclass(frozen=True)
class Route:
    mode: str
    login: rig.Login
    direct: rig.Login
    proxy: rig.Proxy | None

    @contextmanager
    def measured(self) -> Iterator[Measured]:
        """In transaction mode the work competes with neighbours. It must cause no fault, and leave nothing held."""
        measured = Measured()
        if self.proxy is None:
            yield measured
            return
        before = self.proxy.settled_stats()
        with neighbours.neighbours(self.login) if self.mode == "transaction" else nullcontext():
            yield measured
        after = self.proxy.settled_stats()
        assert after["client_faults"] == 0
        measured.tags = {tag["conn_tag"]: tag for tag in after["tags"]}
        measured.pins = set(_pins(after) - _pins(before))
        measured.waited_for_neighbours = any(
            pair["by"] == neighbours.TAG and pair["conn_tag"] != neighbours.TAG for pair in after["blocked"]
        )


@contextmanager
def route(admin: rig.Login, mode: str, directory: Path) -> Iterator[Route]:
    """`mode` is the proxy's, or `direct`."""
    direct = admin.new_shop()
    if mode == "direct":
        yield Route(mode, direct, direct, None)
        return
    with rig.proxy(directory, mode, [direct], pool_size=neighbours.POOL_SIZE) as proxy:
        yield Route(mode, replace(direct, port=proxy.port), direct, proxy)
