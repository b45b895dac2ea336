"""The units that one graph can use: the installed ones, its modules' and the generated ones."""

import builtins
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from itertools import takewhile
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any, NamedTuple, TypedDict, cast

from pydantic import BaseModel

from stackwire.catalogue.definitions import Definition, unit_at
from stackwire.catalogue.shapes import (
    AliasOf,
    ListOf,
    MapOf,
    OneOf,
    RecordField,
    RecordOf,
    Shape,
    describe_shape,
)
from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.model import ENTITIES, Entity
from stackwire.contract.modules import graph_folder_of, has_module, import_beside_graph
from stackwire.contract.unit import Port, Unit

# MERGED stackwire.catalogue.describe: Describes a unit for people, from its declaration.


_RARELY_NEEDED = ("labels", "annotations", "patch")


class FieldDescription(TypedDict):
    name: str
    type: str
    required: bool
    default: Any
    doc: str


class UnitDescription(TypedDict):
    type: str
    category: str
    doc: str
    args: list[FieldDescription]
    inputs: list[FieldDescription]
    outputs: list[FieldDescription]
    records: dict[str, list[FieldDescription]]


def describe(unit: type[Unit]) -> UnitDescription:
    records = _records_within(RecordOf(unit.Args))
    return {
        "type": unit.unit_type,
        "category": unit.unit_category,
        "doc": inspect.cleandoc(unit.__doc__ or ""),
        "args": fields_of(unit.Args),
        "inputs": _describe_ports(unit.Inputs, unit.input_ports),
        "outputs": _describe_ports(unit.Outputs, unit.output_ports),
        "records": {record.model.__name__: fields_of(record.model) for record in records},
    }


def summary_of(doc: str) -> str:
    """Return the first paragraph of a docstring, on one line."""
    return " ".join(inspect.cleandoc(doc).partition("\n\n")[0].split())


def in_reading_order(record: RecordOf) -> list[RecordField]:
    """Return a record's fields as declared, but with those that few people need at the end."""
    return sorted(record.fields.values(), key=lambda field: field.key in _RARELY_NEEDED)


def fields_of(model: type[BaseModel]) -> list[FieldDescription]:
    return [
        {
            "name": field.key,
            "type": describe_shape(field.shape),
            "required": field.is_required,
            "default": field.default,
            "doc": field.doc,
        }
        for field in in_reading_order(RecordOf(model))
    ]


def _describe_ports(model: type[BaseModel], ports: dict[str, Port]) -> list[FieldDescription]:
    fields = RecordOf(model).fields.values()
    docs = {field.name: field.doc for field in fields}
    return [
        {
            "name": name,
            "type": str(port),
            "required": port.required,
            "default": None,
            "doc": docs.get(name, ""),
        }
        for name, port in ports.items()
    ]


def _records_within(outermost: RecordOf) -> Iterator[RecordOf]:
    """Yield the records that are nested in this one at any depth, the nearest first."""
    seen: list[Shape] = [outermost]
    pending = _inner_shapes(outermost)
    while pending:
        shape = pending.pop(0)
        if shape in seen or (isinstance(shape, RecordOf) and issubclass(shape.model, Entity)):
            continue
        seen.append(shape)
        pending += _inner_shapes(shape)
        if isinstance(shape, RecordOf):
            yield shape


def _inner_shapes(shape: Shape) -> list[Shape]:
    match shape:
        case RecordOf():
            return [field.shape for field in shape.fields.values()]
        case OneOf(members):
            return list(members)
        case ListOf(inner) | MapOf(inner) | AliasOf(target=inner):
            return [inner]
    return []


# MERGED stackwire.catalogue.catalogue: The units that one graph can use: the installed ones, its modules' and the generated ones.
# MERGED
# MERGED Installed units are listed by the entry points of `stackwire.units`, and imported when asked for.


class Listing(NamedTuple):
    """A unit as a list shows it."""

    type: str
    summary: str
    representative: "builtins.type[Unit]"
    """The unit itself, or a generated one with the same category and ports."""


class Catalogue:
    """Finds units by type. A new one has the installed units alone."""

    def __init__(self) -> None:
        self._own: dict[str, type[Unit]] = {}
        self._generated: dict[str, Definition] = {}
        self.folders: list[Path] = []
        """Those that hold the graph's own modules."""
        self.composite_texts: dict[Path, str] = {}
        """The files that define its YAML composites. One that is here is not read from the disk."""

    def copy(self) -> "Catalogue":
        other = Catalogue()
        other._own = dict(self._own)
        other._generated = dict(self._generated)
        other.folders = list(self.folders)
        return other

    def for_revision(
        self, generated: Mapping[str, Definition], composite_texts: Mapping[Path, str]
    ) -> "Catalogue":
        """Return one with today's Python units, for an earlier version of the graph's files."""
        other = self.copy()
        other._own = {
            name: unit for name, unit in self._own.items() if not hasattr(unit, "definition")
        }
        other._generated |= generated
        other.composite_texts = dict(composite_texts)
        return other

    def types(self) -> list[str]:
        return sorted({*_entry_points(), *self._own, *self._generated})

    def unit(self, unit_type: str) -> type[Unit]:
        """Return the unit of that type. Raises `Invalid` if there is none, or it is broken."""
        if unit_type in self._own:
            return self._own[unit_type]
        # Before the installed ones, so that a release which adds a unit breaks no graph.
        if unit_type in self._generated:
            return unit_at(self._generated[unit_type])
        if unit_type not in _entry_points():
            raise Invalid(f"there is no unit {unit_type!r}", suggest(unit_type, self.types()))
        return _installed_unit(unit_type)

    def recorded_unit(self, unit_type: str) -> type[Unit]:
        """Return a unit that the state names.

        It may be a composite's own child, which has the type `COMPOSITE.NAME` and is not listed.
        """
        types = self.types()
        whole = unit_type.rpartition(".")[0]
        if unit_type not in types and whole in types:
            for each in vars(sys.modules[self.unit(whole).__module__]).values():
                if _is_unit(each) and getattr(each, "unit_type", "") == unit_type:
                    return cast("type[Unit]", each)
        return self.unit(unit_type)

    def units(self, on_error: Callable[[Invalid], None] = lambda _: None) -> Iterator[type[Unit]]:
        """Yield every unit that can be loaded, so that one broken package hides no other."""
        for unit_type in self.types():
            try:
                yield self.unit(unit_type)
            except Invalid as error:
                on_error(error)

    def listings(self, on_error: Callable[[Invalid], None] = lambda _: None) -> Iterator[Listing]:
        """Like `units`, but of the generated ones it builds just one of each sort."""
        samples: dict[tuple[str, str], type[Unit]] = {}
        for unit_type in self.types():
            definition = self._generated.get(unit_type)
            try:
                if definition is None or definition.kind == "chart":
                    unit = self.unit(unit_type)
                    yield Listing(unit_type, summary_of(unit.__doc__ or ""), unit)
                    continue
                sort = unit_type.partition(".")[0], definition.kind
                samples[sort] = samples.get(sort) or self.unit(unit_type)
                yield Listing(unit_type, definition.summary, samples[sort])
            except Invalid as error:
                on_error(error)

    def is_generated(self, unit_type: str) -> bool:
        return unit_type in self._generated

    def add_generated(self, definitions: Mapping[str, Definition]) -> None:
        if twice := definitions.keys() & {*self._own, *self._generated}:
            raise Invalid(f"'{min(twice)}' is defined already", "Choose another prefix.")
        self._generated |= definitions

    def add(self, unit: type[Unit]) -> None:
        """Add a unit that no package lists."""
        if self._own.get(unit.unit_type) is unit:
            return
        if unit.unit_type in self.types():
            raise Invalid(f"'{unit.unit_type}' is defined already", "Give it another type.")
        self._own[unit.unit_type] = unit
        self._add_folder(graph_folder_of(unit))

    def add_module(self, file: Path) -> None:
        """Add the units that a Python file defines."""
        # A worker finds a graph's modules by their plain names, in the first folder that has one.
        if any(has_module(each, file.stem) for each in self._folders_before(file.parent)):
            raise Invalid(f"another module is already named {file.stem!r}", f"Rename {file.name}.")
        module = _imported(file)
        self._add_folder(file.parent)
        self._refuse_entities_defined_twice()
        for unit in vars(module).values():
            if _is_unit(unit) and unit.__module__ == module.__name__:
                try:
                    self.add(unit)
                except Invalid as clash:
                    cause = f"{file.name} defines '{unit.unit_type}', which is defined already"
                    raise Invalid(cause, clash.remedy) from None

    def _folders_before(self, folder: Path) -> Iterator[Path]:
        return takewhile(lambda each: each != folder, self.folders)

    def _refuse_entities_defined_twice(self) -> None:
        # An installed entity is only known once a unit of its family is loaded.
        families = {name.partition(".")[0] for name in ENTITIES.defined_in(self.folders)}
        for unit_type in _entry_points():
            if unit_type.partition(".")[0] in families:
                with suppress(Invalid):
                    _installed_unit(unit_type)
        if clash := ENTITIES.clash_for(self.folders):
            raise Invalid(clash, "Give yours another type.")

    def _add_folder(self, folder: Path | None) -> None:
        if folder and folder not in self.folders:
            self.folders.append(folder)


def _is_unit(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Unit)


def _imported(file: Path) -> ModuleType:
    if file.suffix != ".py" or not file.stem.isidentifier() or not file.is_file():
        remedy = "Name a file like units.py, from the graph's folder."
        raise Invalid(f"there is no Python module {file}", remedy)
    try:
        module = import_beside_graph(file)
    except (Exception, SystemExit) as error:
        frames = walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == str(file)]
        cause = f"{file.name} cannot be loaded: {type(error).__name__}: {error}"
        raise Invalid(cause, f"Repair its line {lines[-1]}." if lines else "Repair it.") from error
    if module is None or module.__file__ != str(file):
        raise Invalid(f"another module is already named {file.stem!r}", f"Rename {file.name}.")
    return module


@cache
def _entry_points() -> dict[str, list[EntryPoint]]:
    by_type = defaultdict(list)
    for entry in entry_points(group="stackwire.units"):
        by_type[entry.name].append(entry)
    return dict(by_type)


@cache
def _installed_unit(unit_type: str) -> type[Unit]:
    entries = _entry_points()[unit_type]
    packages = " and ".join(entry.dist.name if entry.dist else entry.value for entry in entries)
    if len({entry.value for entry in entries}) > 1:
        raise Invalid(
            f"the unit '{unit_type}' is defined by both {packages}", "Uninstall one of them."
        )
    remedy = f"Repair or uninstall the package {packages}."
    try:
        unit: type[Unit] = entries[0].load()
    except (Exception, SystemExit) as error:
        cause = f"the unit '{unit_type}' cannot be loaded: {type(error).__name__}: {error}"
        raise Invalid(cause, remedy) from error
    if not (_is_unit(unit) and unit.unit_type == unit_type):
        raise Invalid(f"{entries[0].value} is not a unit of the type '{unit_type}'", remedy)
    return unit
