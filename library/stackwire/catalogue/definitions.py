"""The definitions of generated units, and the schema files in which `stackwire add` stores them.

A schema file's first line names its source, and each further line defines one unit. That keeps
diffs and merges small, and lets a graph parse only the units that it uses.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from stackwire.contract.errors import Invalid
from stackwire.contract.modules import import_location, location_of
from stackwire.contract.unit import Unit

_BUILDER = "stackwire.generated.builder:build_unit"

_FORMAT = 1
_TEXT = rb'"(?:[ !#-\[\]-~]++|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
_HEAD = re.compile(rb'\["([a-z0-9.-]+)","([a-z]+)",(%s),(?=\{)' % _TEXT)


@dataclass(frozen=True)
class Definition:
    """The data from which a generated unit is built: one line of a schema file."""

    type: str
    kind: str
    """What the unit is generated from: `provider`, `resource`, `data`, `crd` or `chart`."""
    summary: str
    body: bytes
    """The unit's schema as JSON, which is parsed only if the unit is used."""

    def parsed(self) -> dict[str, Any]:
        return dict(json.loads(self.body))


UnitReference = str | Definition
"""Identifies a unit to another process: by its `MODULE:NAME`, or by its definition if generated."""


def reference_to(unit: type[Unit]) -> UnitReference:
    return vars(unit).get("generated_from") or location_of(unit)


def unit_at(reference: UnitReference) -> type[Unit]:
    return _built(reference) if isinstance(reference, Definition) else import_location(reference)


class SchemaFile(NamedTuple):
    source: dict[str, Any]
    """The file's entry in the graph's `sources`, at the time when the file was written."""
    definitions: Mapping[str, Definition]


def schema_path(graph_folder: Path, key: str) -> Path:
    return graph_folder / "schemas" / f"{key}.jsonl"


def read_schema_file(path: Path) -> SchemaFile:
    """Read a schema file that `stackwire add` wrote.

    Raises `Invalid`. An empty remedy means that the caller should suggest `stackwire add`.
    """
    try:
        status = path.stat()
        return _read(path, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise Invalid(f"{_shown(path)} cannot be read: {error.strerror}") from None


def schema_file_content(source: Mapping[str, Any], definitions: Iterable[Definition]) -> bytes:
    lines = [compact({"format": _FORMAT, "source": source})]
    for definition in sorted(definitions, key=lambda definition: definition.type):
        head = compact([definition.type, definition.kind, definition.summary]).removesuffix(b"]")
        lines.append(b"%s,%s]" % (head, definition.body))
    return b"\n".join([*lines, b""])


def compact(data: object) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode()


@cache
def _built(definition: Definition) -> type[Unit]:
    unit: type[Unit] = import_location(_BUILDER)(definition)
    return unit


@lru_cache(maxsize=32)
def _read(path: Path, *_version: int) -> SchemaFile:
    with path.open("rb") as file:
        source = _source_in(file.readline(), path)
        definitions = {}
        for number, line in enumerate(map(bytes.strip, file), start=2):
            head = _HEAD.match(line)
            if head and line.endswith(b"}]"):
                unit_type = head[1].decode()
                summary = json.loads(head[3])
                definitions[unit_type] = Definition(
                    unit_type, head[2].decode(), summary, line[head.end() : -1]
                )
            elif line:
                raise Invalid(f"line {number} of {_shown(path)} is damaged")
    return SchemaFile(source, definitions)


def _source_in(line: bytes, path: Path) -> dict[str, Any]:
    try:
        header = json.loads(line)
        if header["format"] <= _FORMAT:
            return dict(header["source"])
    except (ValueError, LookupError, TypeError):
        raise Invalid(f"line 1 of {_shown(path)} is damaged") from None
    raise Invalid(f"{_shown(path)} needs a newer version of Stackwire", "Upgrade Stackwire.")


def _shown(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"
