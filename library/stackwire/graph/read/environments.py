"""A file's environments: their names and patterns, and what each inherits."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from stackwire.contract.errors import Invalid, suggest
from stackwire.document.nodes import Scalar, YamlMap
from stackwire.graph.model import DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.settings import (
    ENVIRONMENT_KEYS,
    INSTANCE_KEYS,
    OVERRIDE_KEYS,
    check_name,
    checked_keys,
)

# MERGED stackwire.graph.environments: A file's environments: their names and patterns, and what each inherits.


BUILT_IN_ENVIRONMENTS = (DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT)
_NAME_LIMIT = 32
_ENVIRONMENTS = SourceLocation() / "environments"


@dataclass(frozen=True)
class Environment:
    name: str
    key: str
    """What the file calls it: its name, or a pattern."""
    layers: tuple[YamlMap, ...]
    """What the environments that it extends say, the furthest first, and then what it says."""

    @property
    def own(self) -> YamlMap:
        return self.layers[-1]


class Environments:
    """Reads and checks the map `environments`."""

    def __init__(self, reader: Reader, root: YamlMap, number: int, instances: Collection[str]):
        self._reader = reader
        self._number = number
        self._line = root.keys.get("environments", root).line
        declared = reader.mapping(root.get("environments"), _ENVIRONMENTS)
        self._bodies = {
            key: checked_keys(reader, node, _ENVIRONMENTS / key, ENVIRONMENT_KEYS, number)
            for key, node in declared.values.items()
        }
        for key, written in declared.keys.items():
            self._check_name(example_name(key) if number > 1 else key, written.line)
        self.declared = [
            Environment(example_name(key), key, self._chain(key)) for key in self._bodies
        ]
        for environment in self.declared:
            self._check_overrides(environment, instances)

    def find(self, name: str) -> Environment:
        """Return the environment of that name. If there is none, that is reported."""
        is_plain = "*" not in name
        matches = [each for each in self.declared if is_plain and each.key == name]
        if not matches and name not in BUILT_IN_ENVIRONMENTS:
            matches = [each for each in self.declared if fnmatchcase(name, each.key)]
            if matches:
                self._check_name(name, self._line)
        if len(matches) > 1:
            cause = f"{name!r} fits both {matches[0].key!r} and {matches[1].key!r}"
            self._reader.report(
                _ENVIRONMENTS.on(self._line), cause, "Make one of the patterns narrower."
            )
        elif not (matches or name in BUILT_IN_ENVIRONMENTS):
            remedy = (
                suggest(name, self._bodies) if self._bodies else "Add it under `environments:`."
            )
            self._reader.report(
                _ENVIRONMENTS.on(self._line), f"there is no environment {name!r}", remedy
            )
        return replace(matches[0], name=name) if matches else Environment(name, name, (YamlMap(),))

    def _check_name(self, name: str, line: int) -> None:
        try:
            check_name(name, _NAME_LIMIT)
        except Invalid as error:
            self._reader.reject(error, _ENVIRONMENTS.on(line))

    def _chain(self, key: str) -> tuple[YamlMap, ...]:
        chain = [key]
        while node := self._bodies[chain[-1]].get("extends"):
            parent = node.text if isinstance(node, Scalar) else ""
            spot = (_ENVIRONMENTS / chain[-1] / "extends").on(node.line)
            if parent in self._bodies and parent not in chain:
                chain.append(parent)
                continue
            # Every environment in a cycle meets it, and only the first of them tells.
            is_first = key == min(chain, key=list(self._bodies).index)
            if parent == key and is_first:
                cause = f"the environments form a cycle: {' → '.join([*chain, key])}"
                self._reader.reject(Invalid(cause, "Remove one `extends`."), spot)
            elif parent not in (*self._bodies, DEFAULT_ENVIRONMENT):
                fault = Invalid(
                    f"there is no environment {parent!r}", suggest(parent, self._bodies)
                )
                self._reader.reject(fault, spot)
            break
        return tuple(self._bodies[each] for each in reversed(chain))

    def _check_overrides(self, environment: Environment, instances: Collection[str]) -> None:
        within = _ENVIRONMENTS / environment.key / "instances"
        labelled = replace(within, label=f"{environment.key}.instances")
        overrides = self._reader.mapping(environment.own.get("instances"), labelled)
        added = [] if self._number == 1 else added_by(environment, instances)
        parts = [name for name in overrides.keys if "/" in name and self._number > 1]
        self._reader.mapping(overrides, labelled, [*instances, *added, *parts])
        for name, override in overrides.values.items():
            keys = INSTANCE_KEYS if name in added else OVERRIDE_KEYS
            checked_keys(self._reader, override, within / name, keys, self._number)


def example_name(key: str) -> str:
    """Return a name that a pattern stands for, under which it is checked."""
    return key.replace("*", "1")


def section(body: YamlMap, key: str) -> YamlMap:
    """Return a map within a map. One that is missing or wrong is empty."""
    node = body.get(key)
    return node if isinstance(node, YamlMap) else YamlMap()


def added_by(environment: Environment, instances: Collection[str]) -> dict[str, Scalar]:
    """Return the instances that only the environment has, each with the key that first names it."""
    added: dict[str, Scalar] = {}
    for layer in environment.layers:
        overrides = section(layer, "instances")
        for name, key in overrides.keys.items():
            if name not in instances and "/" not in name and section(overrides, name).get("unit"):
                added.setdefault(name, key)
    return added


# MERGED stackwire.graph.overrides: What an environment says about single instances.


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
            for name, key in sorted(overrides.keys.items(), key=lambda item: _specificity(item[0]))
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
        found += [
            each for each in self._wide if any(_matches(name, each.key.text) for name in names)
        ]
        for override in found:
            self._unused.pop(override.rank, None)
        return sorted(found, key=lambda each: each.rank)

    def unused(self) -> Iterator[Scalar]:
        """Yield the environment's own keys that name a member or a child, and have met none."""
        return (each.key for each in self._unused.values())


def _specificity(name: str) -> tuple[int, int]:
    """Within an environment, a part's override beats its whole's, and a name beats a pattern."""
    return name.count("/"), -name.count("*")


def _matches(name: str, pattern: str) -> bool:
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)
