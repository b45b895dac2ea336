"""What a graph's text says of its environments, read leniently."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from stackwire.document.editing import written
from stackwire.document.nodes import YamlMap, parse
from stackwire.graph.environments import BUILT_IN, section

KeyPath = tuple[str, ...]


class WrittenEnvironments:
    def __init__(self, text: str) -> None:
        root = parse(text, [])[0]
        assert isinstance(root, YamlMap)
        self.base: dict[str, Any] = written(root)
        self.var_names = list(section(root, "vars").keys)
        declared = section(root, "environments")
        self.bodies: dict[str, Any] = {
            key: written(section(declared, key)) for key in declared.keys
        }

    def key_of(self, name: str) -> str:
        """Return what the file calls an environment: its name, or a pattern."""
        if name in self.bodies or name in BUILT_IN:
            return name
        return next((key for key in self.bodies if fnmatchcase(name, key)), name)

    def chain(self, key: str) -> list[str]:
        """Return the environments that one extends, the furthest first, and then itself."""
        chain = [key]
        while (parent := str(self.bodies.get(chain[0], {}).get("extends"))) in self.bodies:
            if parent in chain:
                break
            chain.insert(0, parent)
        return chain

    def said(self, key: str | None, path: KeyPath) -> Any:
        """Return what one environment itself says at a path, or with None what the base does."""
        return value_at(self.base if key is None else self.bodies.get(key), path)

    def in_force(self, key: str, path: KeyPath) -> Any:
        said = (self.said(each, path) for each in (*self.chain(key)[::-1], None))
        return next((each for each in said if each is not None), None)

    def rewired_in(self, environment: str) -> set[str]:
        """Return the instances to which an environment gives inputs of its own."""
        overrides = (self.said(key, ("instances",)) for key in self.chain(self.key_of(environment)))
        return {
            name
            for each in overrides
            for name in (each if isinstance(each, dict) else ())
            if value_at(each, (name, "inputs")) is not None
        }

    def differences(self) -> list[KeyPath]:
        """Return the paths of all vars, and of all that any environment overrides."""
        overridden = (
            path
            for body in self.bodies.values()
            for path in _leaves(body.get("instances"), ("instances",))
        )
        return [*(("vars", name) for name in self.var_names), *sorted(set(overridden))]


def value_at(data: Any, path: tuple[str | int, ...]) -> Any:
    for step in path:
        if isinstance(data, dict):
            data = data.get(step)
        elif isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
        else:
            return None
    return data


def _leaves(data: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(data, dict) and data:
        for key, item in data.items():
            yield from _leaves(item, (*path, key))
    elif len(path) > 2:
        yield path
