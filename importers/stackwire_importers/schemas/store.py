"""Saves generated units in a graph's `schemas/` folder, and records their source in the graph."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stackwire import Graph, GraphError, Invalid, Problem, load
from stackwire.catalogue.definitions import (
    Definition,
    read_schema_file,
    schema_file_content,
    schema_path,
    unit_at,
)
from stackwire.document.editing import set_in_text
from stackwire.document.files import TextError, read_text, write_atomically
from stackwire.document.nodes import YamlMap, parse
from stackwire.graph.load import load_text, locate
from stackwire.graph.model import review_of
from stackwire.graph.outline import outline_of
from stackwire.graph.read.environments import section
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.source import UnitSource, check_key
from stackwire.graph.schema import graph_schema

# Large schemas slow editors down. With more unused generated units than this, graph.schema.json
# describes the args of only the units in use.
_MAX_UNUSED_IN_SCHEMA = 300


@dataclass(frozen=True)
class AddResult:
    """The result of one `stackwire add`: the file written, and which units changed."""

    file: Path
    units: list[str]
    new: list[str]
    changed: list[str]
    removed: list[str]
    broken: list[Problem]
    """The errors in the graph that the new units caused."""


class UnitStore:
    """Reads and writes the generated units of one graph."""

    def __init__(self, graph: str) -> None:
        self.file = locate(Path(graph))
        self.folder = self.file.parent
        outline = outline_of(self._text())
        if not outline.is_readable:
            load(self.file)  # Raises an error that explains the problem.
        if not outline.has_expressions:
            raise Invalid(
                "units cannot be added to a graph in format 1, which has no `sources` section",
                "First run `stackwire upgrade`.",
            )

    def source(self, key: str) -> UnitSource | None:
        """Return the graph's `sources` entry under `key`, or None if it is missing or invalid."""
        [root] = parse(self._text(), [])
        assert isinstance(root, YamlMap)
        node = section(root, "sources").get(check_key(key))
        return Reader("").model(UnitSource, node, SourceLocation()) if node else None

    def definitions(self, key: str) -> dict[str, Definition]:
        """Return the units generated for a `sources` key, or none if their file is unreadable."""
        try:
            found = read_schema_file(schema_path(self.folder, key)) if self.source(key) else None
        except Invalid as error:
            if error.remedy:
                raise
            return {}
        return dict(found.definitions) if found else {}

    def valid_subgraph(self, environment: str, given_vars: Mapping[str, str]) -> Graph:
        """Load the graph without its invalid instances, whose units may not be generated yet."""
        text = self._text()
        while True:
            try:
                return load_text(text, self.file, environment, given_vars)
            except GraphError as error:
                blamed = {problem.instance for problem in error.problems}
                invalid = blamed & outline_of(text).nodes.keys()
                if not invalid:
                    raise
                for name in invalid:
                    text = set_in_text(text, ("instances", str(name)), None)

    def put(self, key: str, source: UnitSource, definitions: Collection[Definition]) -> AddResult:
        """Save the units, record their source under `key`, and report what changed or broke."""
        old = self.definitions(key)
        new = {definition.type: definition for definition in definitions}
        self._refuse_duplicate_types(new.keys() - old.keys())
        for sample in {definition.kind: definition for definition in definitions}.values():
            unit_at(sample)
        before = set(map(_problem_identity, self._problems()))
        saved = read_text(self.file)
        edited = saved._replace(text=set_in_text(saved.text, ("sources", key), source.written))
        path = schema_path(self.folder, key)
        write_atomically(path, schema_file_content(source.written, definitions))
        write_atomically(self.file, edited.encoded())
        self._refresh_json_schema()
        return AddResult(
            path,
            sorted(new),
            sorted(new.keys() - old.keys()),
            sorted(name for name in new if old.get(name, new[name]).body != new[name].body),
            sorted(old.keys() - new.keys()),
            [problem for problem in self._problems() if _problem_identity(problem) not in before],
        )

    def _text(self) -> str:
        try:
            return read_text(self.file).text
        except TextError as error:
            raise Invalid(f"{self.file}: {error.cause}", error.remedy) from None

    def _refuse_duplicate_types(self, new_types: Collection[str]) -> None:
        taken = outline_of(self._text(), self.folder).catalogue.types()
        if duplicates := set(new_types).intersection(taken):
            raise Invalid(
                f"a unit of the type '{min(duplicates)}' already exists", "Choose another --prefix."
            )

    def _problems(self) -> list[Problem]:
        try:
            return review_of(load(self.file)).errors
        except GraphError as error:
            return error.problems

    def _refresh_json_schema(self) -> None:
        """Regenerate graph.schema.json, the schema for editors, if the graph's folder has one."""
        file = self.folder / "graph.schema.json"
        if not file.exists():
            return
        outline = outline_of(self._text(), self.folder)
        catalogue = outline.catalogue
        unused = {name for name in catalogue.types() if catalogue.is_generated(name)}
        unused -= {node.unit_type for node in outline.nodes.values()}
        only_named = unused if len(unused) > _MAX_UNUSED_IN_SCHEMA else set()
        units = []
        for unit_type in sorted(set(catalogue.types()) - only_named):
            with suppress(Invalid):
                units.append(catalogue.unit(unit_type))
        write_atomically(file, json.dumps(graph_schema(units, sorted(only_named))).encode())


def _problem_identity(problem: Problem) -> object:
    """Return a key for comparing problems. It omits the line number, which an edit can shift."""
    return problem.instance, problem.path, problem.detail or problem.cause
