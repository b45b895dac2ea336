"""Puts generated units into a graph: notes their source, writes their file, says what breaks."""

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

# Editors slow down with more, so past this only the units in use have their args in the schema.
_MAX_UNUSED_IN_SCHEMA = 300


@dataclass(frozen=True)
class AddResult:
    """What one `stackwire add` has done."""

    file: Path
    units: list[str]
    new: list[str]
    changed: list[str]
    removed: list[str]
    broken: list[Problem]
    """The problems that the graph has now, and did not have before."""


class UnitStore:
    """The generated units of one graph."""

    def __init__(self, graph: str) -> None:
        self.file = locate(Path(graph))
        self.folder = self.file.parent
        outline = outline_of(self._text())
        if not outline.is_readable:
            load(self.file)  # It says why.
        if not outline.has_expressions:
            raise Invalid("a graph in format 1 has no `sources`", "First run `stackwire upgrade`.")

    def source(self, key: str) -> UnitSource | None:
        """Return what the graph notes under that key, if it is sound."""
        [root] = parse(self._text(), [])
        assert isinstance(root, YamlMap)
        node = section(root, "sources").get(check_key(key))
        return Reader("").model(UnitSource, node, SourceLocation()) if node else None

    def definitions(self, key: str) -> dict[str, Definition]:
        """Return the units under that key. A file that is missing or damaged has none."""
        try:
            found = read_schema_file(schema_path(self.folder, key)) if self.source(key) else None
        except Invalid as fault:
            if fault.remedy:
                raise
            return {}
        return dict(found.definitions) if found else {}

    def valid_subgraph(self, environment: str, given: Mapping[str, str]) -> Graph:
        """Return the graph without the instances that have problems, as for want of their units."""
        text = self._text()
        while True:
            try:
                return load_text(text, self.file, environment, given)
            except GraphError as error:
                faulty = {each.instance for each in error.problems} & outline_of(text).nodes.keys()
                if not faulty:
                    raise
                for name in faulty:
                    text = set_in_text(text, ("instances", str(name)), None)

    def put(self, key: str, source: UnitSource, definitions: Collection[Definition]) -> AddResult:
        old = self.definitions(key)
        new = {each.type: each for each in definitions}
        self._refuse_duplicate_types(new.keys() - old.keys())
        for sample in {each.kind: each for each in definitions}.values():
            unit_at(sample)
        before = set(map(_problem_identity, self._problems()))
        saved = read_text(self.file)
        noted = saved._replace(text=set_in_text(saved.text, ("sources", key), source.written))
        path = schema_path(self.folder, key)
        write_atomically(path, schema_file_content(source.written, definitions))
        write_atomically(self.file, noted.encoded())
        self._refresh_json_schema()
        return AddResult(
            path,
            sorted(new),
            sorted(new.keys() - old.keys()),
            sorted(each for each in new if old.get(each, new[each]).body != new[each].body),
            sorted(old.keys() - new.keys()),
            [each for each in self._problems() if _problem_identity(each) not in before],
        )

    def _text(self) -> str:
        try:
            return read_text(self.file).text
        except TextError as error:
            raise Invalid(f"{self.file}: {error.cause}", error.remedy) from None

    def _refuse_duplicate_types(self, fresh: Collection[str]) -> None:
        taken = outline_of(self._text(), self.folder).catalogue.types()
        if twice := set(fresh).intersection(taken):
            raise Invalid(f"there is a unit '{min(twice)}' already", "Choose another --prefix.")

    def _problems(self) -> list[Problem]:
        try:
            return review_of(load(self.file)).errors
        except GraphError as error:
            return error.problems

    def _refresh_json_schema(self) -> None:
        """Bring up to date the schema that `init` has written for editors."""
        file = self.folder / "graph.schema.json"
        if not file.exists():
            return
        outline = outline_of(self._text(), self.folder)
        catalogue = outline.catalogue
        unused = {each for each in catalogue.types() if catalogue.is_generated(each)}
        unused -= {node.unit_type for node in outline.nodes.values()}
        only_named = unused if len(unused) > _MAX_UNUSED_IN_SCHEMA else set()
        units = []
        for unit_type in sorted(set(catalogue.types()) - only_named):
            with suppress(Invalid):
                units.append(catalogue.unit(unit_type))
        write_atomically(file, json.dumps(graph_schema(units, sorted(only_named))).encode())


def _problem_identity(problem: Problem) -> object:
    """Return a problem without its line, which the new entry may have moved."""
    return problem.instance, problem.path, problem.detail or problem.cause
