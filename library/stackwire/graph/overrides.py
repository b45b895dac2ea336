"""What an environment says about single instances."""

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from stackwire.document.nodes import Scalar, YamlMap
from stackwire.graph.environments import Environment, section


class Override(NamedTuple):
    rank: int
    """One with a higher rank is laid over the others."""
    key: Scalar
    body: YamlMap
    is_own: bool
    """Whether the environment says it itself, and does not inherit it."""


class Overrides:
    """Finds the overrides of an instance. Within a loop or a composite, `*` stands for any name."""

    def __init__(self, environment: Environment) -> None:
        self._exact: dict[str, list[Override]] = defaultdict(list)
        self._wide: list[Override] = []
        self._unused: dict[int, Override] = {}
        written = [
            (key, section(overrides, name), layer is environment.own)
            for layer in environment.layers
            for overrides in [section(layer, "instances")]
            for name, key in sorted(overrides.keys.items(), key=lambda item: _exactness(item[0]))
        ]
        self.reach_children = any("/" in key.text for key, _, _ in written)
        for rank, (key, body, is_own) in enumerate(written):
            override = Override(rank, key, body, is_own)
            (self._wide if "*" in key.text else self._exact[key.text]).append(override)
            if is_own and "/" in key.text:
                self._unused[rank] = override

    def of(self, *names: str) -> list[Override]:
        """Return the overrides of any of these names, in the order in which they apply."""
        found = [each for name in names for each in self._exact.get(name, ())]
        found += [each for each in self._wide if any(_fits(name, each.key.text) for name in names)]
        for override in found:
            self._unused.pop(override.rank, None)
        return sorted(found, key=lambda each: each.rank)

    def unused(self) -> Iterator[Scalar]:
        """Yield the environment's own keys that name a member or a child, and have met none."""
        return (each.key for each in self._unused.values())


def _exactness(name: str) -> tuple[int, int]:
    """Within an environment, a part's override beats its whole's, and a name beats a pattern."""
    return name.count("/"), -name.count("*")


def _fits(name: str, pattern: str) -> bool:
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)
