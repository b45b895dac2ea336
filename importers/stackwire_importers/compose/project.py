"""Reads a Compose project: merges its files, and expands variables such as `${NAME:-default}`."""

import io
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from stackwire import Invalid
from stackwire.document.files import MAX_BYTES, TextError, read_text
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode, parse
from stackwire.kit.manifests import errors_located_in
from stackwire_importers.secret_detection import looks_secret

UNSET = re.compile("\0([A-Za-z_][A-Za-z0-9_]*)\0")
"""Matches the marker that `unset` leaves for a variable without a value.

The marker uses NUL characters, which cannot occur in YAML.
"""
_TOKEN = re.compile(
    r"\$(?:\$|(?P<bare>[A-Za-z_]\w*)|\{(?P<name>[A-Za-z_]\w*)(?P<operator>:?[-+?]|(?=\}))|\{)|\}",
    re.ASCII,
)

Service = dict[str, Any]
_MAPS_OR_LISTS = ("environment", "depends_on", "networks", "labels", "sysctls", "extra_hosts")
_REPLACED_LISTS = ("command", "entrypoint", "test")
_MAX_EXTENDS_DEPTH = 20


class _ExpansionLimit:
    """Limits the total text that variables expand to, since values can double on every line."""

    def __init__(self) -> None:
        self.line = 0
        self._length = 0

    def counted(self, value: str) -> str:
        self._length += len(value)
        if self._length > MAX_BYTES:
            cause = f"variables expand to more than the limit of {MAX_BYTES >> 20} MiB of text"
            raise TextError(self.line, cause, "Make their values shorter, or use them less often.")
        return value


@dataclass(frozen=True)
class ComposeProject:
    """A Compose project's files, merged into one tree in which every scalar is a string."""

    file: Path
    """The project's first Compose file. Relative paths start from its folder."""
    variables: dict[str, str]
    """The variables that the project's `.env` file sets."""
    tree: dict[str, Any]
    """The merged Compose files. Secret variables are left as markers, which `revealed` fills in."""
    _limit: _ExpansionLimit = field(default_factory=_ExpansionLimit)

    @classmethod
    def of(cls, files: list[tuple[Path, YamlMap]]) -> "ComposeProject":
        first = files[0][0]
        dot_env = first.parent / ".env"
        variables = _read_env_file(dot_env, {}) if dot_env.is_file() else {}
        trees = [_read(file, document, _with_secrets_masked(variables)) for file, document in files]
        project = cls(first, variables, reduce(_merged, trees))
        if "include" in project.tree:
            remedy = "Import the output of `docker compose config`, or pass the included files too."
            raise Invalid(f"{first}: the importer does not support Compose's `include`", remedy)
        return project

    def services(self) -> dict[str, Service]:
        return {
            name: self._extended(service, self.tree, 0)
            for name, service in self.tree["services"].items()
        }

    def environment_of(self, service: Service) -> dict[str, str]:
        """Return a service's environment variables, including those from its env files."""
        found: dict[str, str] = {}
        for entry in as_list(service.get("env_file")):
            settings = entry if isinstance(entry, dict) else {"path": entry}
            file = self.path(settings["path"])
            if file.exists() or settings.get("required") != "false":
                found |= _read_env_file(file, _with_secrets_masked(self.variables) | found)
        for name, value in service.get("environment", {}).items():
            found[name] = self.variables.get(name, unset(name)) if value is None else value
        return found

    def uses_secret_variable(self, text: str) -> bool:
        return any(looks_secret(name, self.variables.get(name)) for name in UNSET.findall(text))

    def revealed(self, text: str) -> str:
        counted = self._limit.counted
        with errors_located_in(self.file):
            return UNSET.sub(lambda found: counted(self.variables.get(found[1], found[0])), text)

    def path(self, text: str) -> Path:
        written = self.revealed(text)
        if "\0" in written:
            raise Invalid(
                "a path in the Compose file uses a variable that is not set",
                "Set the variable in `.env`.",
            )
        return self.file.parent / os.path.expanduser(written)  # noqa: PTH111 - it never raises.

    def _extended(self, service: Service, tree: dict[str, Any], depth: int) -> Service:
        if not (base := service.get("extends")):
            return service
        if depth > _MAX_EXTENDS_DEPTH:
            raise Invalid(
                f"{self.file}: the services' `extends` entries form a cycle",
                "Remove one of the `extends` entries.",
            )
        base = {"service": base} if isinstance(base, str) else base
        if "file" in base:
            file = self.path(base["file"])
            with errors_located_in(file):
                [document] = parse(read_text(file).text, [])
            tree = _read(file, document, _with_secrets_masked(self.variables))
        if base["service"] not in tree["services"]:
            cause = f"{self.file}: there is no service {base['service']!r} to extend"
            raise Invalid(cause, "Check the service name under `extends`.")
        own = {key: value for key, value in service.items() if key != "extends"}
        return dict(
            _merged(self._extended(tree["services"][base["service"]], tree, depth + 1), own)
        )


def unset(name: str) -> str:
    return f"\0{name}\0"


def interpolated(
    text: str, variables: Mapping[str, str], limit: _ExpansionLimit | None = None
) -> str:
    """Expand the Compose variables in a text. Raises `ValueError` for a malformed `${`."""
    counted = (limit or _ExpansionLimit()).counted
    # The output so far, followed by the text of each unclosed `${NAME:-default`.
    pieces = [""]
    opened: list[re.Match[str]] = []
    position = 0
    for token in _TOKEN.finditer(text):
        pieces[-1] += text[position : token.start()]
        position = token.end()
        if token[0] == "${":
            raise ValueError(text)
        if token["name"]:
            opened.append(token)
            pieces.append("")
        elif token["bare"]:
            pieces[-1] += counted(variables.get(token["bare"], unset(token["bare"])))
        elif token[0] == "}" and opened:
            inner = pieces.pop()
            pieces[-1] += counted(_substitution(opened.pop(), inner, variables))
        else:
            pieces[-1] += token[0][0]
    if opened:
        raise ValueError(text)
    return pieces[0] + text[position:]


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "yes", "on", "y")


def _substitution(token: re.Match[str], inner: str, variables: Mapping[str, str]) -> str:
    name = token["name"]
    operator = token["operator"]
    is_set = bool(variables.get(name)) if operator.startswith(":") else name in variables
    if operator.endswith("+"):
        return inner if is_set else ""
    if is_set:
        return variables[name]
    return inner if operator.endswith("-") else unset(name)


def _read_env_file(file: Path, known: Mapping[str, str]) -> dict[str, str]:
    """Return the variables in an env file. A name without `=` takes its value from `known`."""
    found: dict[str, str] = {}
    limit = _ExpansionLimit()
    with errors_located_in(file):
        for binding in parse_stream(io.StringIO(read_text(file).text)):
            # Errors never show the line's text, because it may contain a secret.
            line = binding.original.line + _blank_lines_before(binding.original.string)
            malformed = TextError(
                line,
                "this line of the env file is not in the form NAME=VALUE",
                "Correct or remove the line.",
            )
            if binding.error or "\0" in binding.original.string:
                raise malformed
            if binding.key is None:
                continue
            is_literal = binding.original.string.partition("=")[2].lstrip().startswith("'")
            try:
                text = f"${{{binding.key}}}" if binding.value is None else binding.value
                limit.line = line
                filled = text if is_literal else interpolated(text, {**known, **found}, limit)
                found[binding.key] = filled
            except TextError:
                raise
            except ValueError:
                raise malformed from None
    return found


def _blank_lines_before(text: str) -> int:
    return text.removesuffix(text.lstrip()).count("\n")


def _with_secrets_masked(variables: dict[str, str]) -> dict[str, str]:
    return {
        name: unset(name) if looks_secret(name, value) else value
        for name, value in variables.items()
    }


def _read(file: Path, document: YamlNode, variables: dict[str, str]) -> dict[str, Any]:
    with errors_located_in(file):
        services = document.get("services") if isinstance(document, YamlMap) else None
        if not isinstance(services, YamlMap) or not services.values:
            raise TextError(
                document.line,
                "`services` must be a map with at least one service",
                "Define each service under its name.",
            )
        for name, node in services.values.items():
            if not isinstance(node, YamlMap):
                raise TextError(
                    node.line,
                    f"the service {name!r} is not a map",
                    "Write the service as a map with at least an `image`.",
                )
        tree: dict[str, Any] = _data(document, variables, _ExpansionLimit())
    for name, service in tree["services"].items():
        given = {key: value for key, value in service.items() if value is not None}
        lists = (key for key in _MAPS_OR_LISTS if isinstance(given.get(key), list))
        tree["services"][name] = given | {key: _as_map(key, given[key]) for key in lists}
    return tree


def _data(node: YamlNode, variables: dict[str, str], limit: _ExpansionLimit) -> Any:
    if isinstance(node, YamlMap):
        return {key: _data(value, variables, limit) for key, value in node.values.items()}
    if isinstance(node, YamlList):
        return [_data(item, variables, limit) for item in node.items]
    assert isinstance(node, Scalar)
    limit.line = node.line
    try:
        if "\0" in node.text:
            raise ValueError(node.text)
        return None if node.is_null else interpolated(node.text, variables, limit)
    except TextError:
        raise
    except ValueError:
        remedy = "Write ${NAME} or ${NAME:-default}, and $$ for a dollar sign."
        raise TextError(node.line, "this value has a malformed `${`", remedy) from None


def _as_map(key: str, items: list[Any]) -> dict[str, Any]:
    separator = "[=:]" if key == "extra_hosts" else "="
    pairs = (re.split(separator, str(item), maxsplit=1) for item in items if item is not None)
    return {name: next(iter(value), None) for name, *value in pairs}


def _merged(base: Any, override: Any, key: str = "") -> Any:
    """Merge an override file's value into the base file's value, as Compose does."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {
            name: _merged(base.get(name), value, name) for name, value in override.items()
        }
    if isinstance(base, list) and isinstance(override, list) and key not in _REPLACED_LISTS:
        return [*base, *(item for item in override if item not in base)]
    return override
