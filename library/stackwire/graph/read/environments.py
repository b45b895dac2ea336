"""Reads a graph's `environments`: their names and patterns, `extends`, and their overrides."""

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
)

BUILT_IN_ENVIRONMENTS = (DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT)
_NAME_LIMIT = 32
_ENVIRONMENTS = SourceLocation() / "environments"


@dataclass(frozen=True)
class Environment:
    name: str
    key: str
    """The environment's key in the graph file: its name, or a pattern like `pr-*`."""
    layers: tuple[YamlMap, ...]
    """The bodies of the environments that this one extends, furthest first, and then its own body.
    """

    @property
    def own(self) -> YamlMap:
        return self.layers[-1]


class Environments:
    """Reads and validates the `environments` section of a graph file."""

    def __init__(self, reader: Reader, root: YamlMap, instances: Collection[str]):
        self._reader = reader
        self._line = root.keys.get("environments", root).line
        declared = reader.mapping(root.get("environments"), _ENVIRONMENTS)
        self._bodies = {
            key: reader.mapping(node, _ENVIRONMENTS / key, ENVIRONMENT_KEYS)
            for key, node in declared.values.items()
        }
        for key, written in declared.keys.items():
            self._check_name(example_name(key), written.line)
        self.declared = [
            Environment(example_name(key), key, self._chain(key)) for key in self._bodies
        ]
        for environment in self.declared:
            self._check_overrides(environment, instances)

    def find(self, name: str) -> Environment:
        """Return the environment with this name, or whose pattern matches it.

        If there is none, report a problem and return an empty environment.
        """
        is_plain = "*" not in name
        matches = [declared for declared in self.declared if is_plain and declared.key == name]
        if not matches and name not in BUILT_IN_ENVIRONMENTS:
            matches = [declared for declared in self.declared if fnmatchcase(name, declared.key)]
            if matches:
                self._check_name(name, self._line)
        if len(matches) > 1:
            cause = (
                f"the environment {name!r} matches both {matches[0].key!r} and {matches[1].key!r}"
            )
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
            location = (_ENVIRONMENTS / chain[-1] / "extends").on(node.line)
            if parent in self._bodies and parent not in chain:
                chain.append(parent)
                continue
            # Every environment in a cycle finds the cycle. Only the first one reports it.
            is_first = key == min(chain, key=list(self._bodies).index)
            if parent == key and is_first:
                cause = f"the environments form a cycle: {' → '.join([*chain, key])}"
                self._reader.reject(Invalid(cause, "Remove one `extends`."), location)
            elif parent not in (*self._bodies, DEFAULT_ENVIRONMENT):
                error = Invalid(
                    f"there is no environment {parent!r}", suggest(parent, self._bodies)
                )
                self._reader.reject(error, location)
            break
        return tuple(self._bodies[link] for link in reversed(chain))

    def _check_overrides(self, environment: Environment, instances: Collection[str]) -> None:
        within = _ENVIRONMENTS / environment.key / "instances"
        labelled = replace(within, label=f"{environment.key}.instances")
        overrides = self._reader.mapping(environment.own.get("instances"), labelled)
        added = added_by(environment, instances)
        children = [name for name in overrides.keys if "/" in name]
        self._reader.mapping(overrides, labelled, [*instances, *added, *children])
        for name, override in overrides.values.items():
            keys = INSTANCE_KEYS if name in added else OVERRIDE_KEYS
            self._reader.mapping(override, within / name, keys)


def example_name(key: str) -> str:
    """Return a name that matches an environment pattern, so that the pattern can be validated."""
    return key.replace("*", "1")


def section(body: YamlMap, key: str) -> YamlMap:
    """Return the map under `key`, or an empty map if the key is missing or is not a map."""
    node = body.get(key)
    return node if isinstance(node, YamlMap) else YamlMap()


def added_by(environment: Environment, instances: Collection[str]) -> dict[str, Scalar]:
    """Return the instances that an environment adds to the graph, each with its first key node."""
    added: dict[str, Scalar] = {}
    for layer in environment.layers:
        overrides = section(layer, "instances")
        for name, key in overrides.keys.items():
            if name not in instances and "/" not in name and section(overrides, name).get("unit"):
                added.setdefault(name, key)
    return added


class Override(NamedTuple):
    rank: int
    """The override's priority. A higher rank is applied later, so it wins."""
    key: Scalar
    body: YamlMap
    is_own: bool
    """Whether the environment declares the override itself, instead of inheriting it."""


class Overrides:
    """Finds an environment's overrides for an instance.

    In a key like `LOOP/*`, the `*` matches any loop member or composite child.
    """

    def __init__(self, environment: Environment) -> None:
        self._exact: dict[str, list[Override]] = defaultdict(list)
        self._patterns: list[Override] = []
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
            (self._patterns if "*" in key.text else self._exact[key.text]).append(override)
            if is_own and "/" in key.text:
                self._unused[rank] = override

    def of(self, *names: str) -> list[Override]:
        """Return the overrides for any of these instance names, in the order of application."""
        found = [override for name in names for override in self._exact.get(name, ())]
        found += [
            override
            for override in self._patterns
            if any(_matches(name, override.key.text) for name in names)
        ]
        for override in found:
            self._unused.pop(override.rank, None)
        return sorted(found, key=lambda override: override.rank)

    def unused(self) -> Iterator[Scalar]:
        """Yield the environment's own `PARENT/CHILD` override keys that matched no instance."""
        return (override.key for override in self._unused.values())


def _specificity(name: str) -> tuple[int, int]:
    """Return a sort key for overrides: a child's beats its parent's, and a name beats a pattern."""
    return name.count("/"), -name.count("*")


def _matches(name: str, pattern: str) -> bool:
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)
