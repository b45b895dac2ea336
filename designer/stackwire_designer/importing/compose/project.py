"""A Compose project's files as one tree, in which every value is text."""

import os
import re
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from stackwire import Invalid
from stackwire.document.files import BadText, read_text
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode, parse
from stackwire.kit.documents import faults_of
from stackwire_designer.importing.compose.interpolation import (
    UNSET,
    Growth,
    interpolated,
    read_variables,
    unset,
)
from stackwire_designer.importing.secrecy import looks_secret

Service = dict[str, Any]
_MAPS_OR_LISTS = ("environment", "depends_on", "networks", "labels", "sysctls", "extra_hosts")
_REPLACED_LISTS = ("command", "entrypoint", "test")
_MOST_EXTENSIONS = 20


@dataclass(frozen=True)
class ComposeProject:
    file: Path
    """The first of its files. Paths start from its folder."""
    variables: dict[str, str]
    """What its `.env` sets."""
    tree: dict[str, Any]
    """Secret variables stand in it as if they had no value, until they are `revealed`."""
    _growth: Growth = field(default_factory=Growth)

    @classmethod
    def of(cls, files: list[tuple[Path, YamlMap]]) -> "ComposeProject":
        first = files[0][0]
        dot_env = first.parent / ".env"
        variables = read_variables(dot_env, {}) if dot_env.is_file() else {}
        trees = [_read(file, document, _veiled(variables)) for file, document in files]
        project = cls(first, variables, reduce(_merged, trees))
        if "include" in project.tree:
            remedy = "Import what `docker compose config` prints, or name those files too."
            raise Invalid(f"{first}: `include` is not followed", remedy)
        return project

    def services(self) -> dict[str, Service]:
        return {
            name: self._extended(it, self.tree, 0) for name, it in self.tree["services"].items()
        }

    def environment_of(self, service: Service) -> dict[str, str]:
        """Return a service's variables, those of its env files included."""
        found: dict[str, str] = {}
        for entry in as_list(service.get("env_file")):
            settings = entry if isinstance(entry, dict) else {"path": entry}
            file = self.path(settings["path"])
            if file.exists() or settings.get("required") != "false":
                found |= read_variables(file, _veiled(self.variables) | found)
        for name, value in service.get("environment", {}).items():
            found[name] = self.variables.get(name, unset(name)) if value is None else value
        return found

    def holds_a_secret(self, text: str) -> bool:
        return any(looks_secret(name, self.variables.get(name)) for name in UNSET.findall(text))

    def revealed(self, text: str) -> str:
        counted = self._growth.counted
        with faults_of(self.file):
            return UNSET.sub(lambda found: counted(self.variables.get(found[1], found[0])), text)

    def path(self, text: str) -> Path:
        written = self.revealed(text)
        if "\0" in written:
            raise Invalid("a path has a variable that is not set", "Set it in `.env`.")
        return self.file.parent / os.path.expanduser(written)  # noqa: PTH111 - it never raises.

    def _extended(self, service: Service, tree: dict[str, Any], depth: int) -> Service:
        if not (base := service.get("extends")):
            return service
        if depth > _MOST_EXTENSIONS:
            raise Invalid(f"{self.file}: `extends` goes round in a circle", "Remove one.")
        base = {"service": base} if isinstance(base, str) else base
        if "file" in base:
            file = self.path(base["file"])
            with faults_of(file):
                [document] = parse(read_text(file).text, [])
            tree = _read(file, document, _veiled(self.variables))
        if base["service"] not in tree["services"]:
            cause = f"{self.file}: there is no service {base['service']!r} to extend"
            raise Invalid(cause, "Check its name.")
        own = {key: value for key, value in service.items() if key != "extends"}
        return dict(
            _merged(self._extended(tree["services"][base["service"]], tree, depth + 1), own)
        )


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "yes", "on", "y")


def _veiled(variables: dict[str, str]) -> dict[str, str]:
    return {name: unset(name) if looks_secret(name, it) else it for name, it in variables.items()}


def _read(file: Path, document: YamlNode, variables: dict[str, str]) -> dict[str, Any]:
    with faults_of(file):
        services = document.get("services") if isinstance(document, YamlMap) else None
        if not isinstance(services, YamlMap) or not services.values:
            raise BadText(document.line, "`services` is not a map of services", "Give it one.")
        for name, node in services.values.items():
            if not isinstance(node, YamlMap):
                raise BadText(
                    node.line, f"the service {name!r} is not a map", "Give it an `image`."
                )
        tree: dict[str, Any] = _data(document, variables, Growth())
    for name, service in tree["services"].items():
        given = {key: value for key, value in service.items() if value is not None}
        lists = (key for key in _MAPS_OR_LISTS if isinstance(given.get(key), list))
        tree["services"][name] = given | {key: _as_map(key, given[key]) for key in lists}
    return tree


def _data(node: YamlNode, variables: dict[str, str], growth: Growth) -> Any:
    if isinstance(node, YamlMap):
        return {key: _data(value, variables, growth) for key, value in node.values.items()}
    if isinstance(node, YamlList):
        return [_data(item, variables, growth) for item in node.items]
    assert isinstance(node, Scalar)
    growth.line = node.line
    try:
        if "\0" in node.text:
            raise ValueError(node.text)
        return None if node.is_null else interpolated(node.text, variables, growth)
    except BadText:
        raise
    except ValueError:
        remedy = "Write ${NAME} or ${NAME:-default}, and $$ for a dollar sign."
        raise BadText(node.line, "this value has a malformed `${`", remedy) from None


def _as_map(key: str, items: list[Any]) -> dict[str, Any]:
    separator = "[=:]" if key == "extra_hosts" else "="
    pairs = (re.split(separator, str(item), maxsplit=1) for item in items if item is not None)
    return {name: next(iter(value), None) for name, *value in pairs}


def _merged(base: Any, override: Any, key: str = "") -> Any:
    """Lay one file over another, as Compose does."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {name: _merged(base.get(name), it, name) for name, it in override.items()}
    if isinstance(base, list) and isinstance(override, list) and key not in _REPLACED_LISTS:
        return [*base, *(item for item in override if item not in base)]
    return override
