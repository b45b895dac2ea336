"""Finds and describes the units that one graph can use: installed, local and generated ones.

Installed units are listed in the `stackwire.units` entry points, and are imported on demand.
"""

import builtins
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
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
from stackwire.contract.entry_points import registered
from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.model import ENTITIES, Entity
from stackwire.contract.modules import graph_folder_of, has_module, import_beside_graph
from stackwire.contract.unit import Port, Unit

_RARELY_NEEDED = ("labels", "annotations", "patch")


class Listing(NamedTuple):
    """One row in a list of units: the unit's type and its one-line summary."""

    type: str
    summary: str
    representative: "builtins.type[Unit]"
    """The unit itself, or another generated unit with the same category, inputs and outputs."""


class Catalogue:
    """Finds units by type name. A new catalogue has only the installed units."""

    def __init__(self) -> None:
        self._own: dict[str, type[Unit]] = {}
        self._generated: dict[str, Definition] = {}
        self.folders: list[Path] = []
        """The folders that hold the graph's own Python modules."""
        self.composite_texts: dict[Path, str] = {}
        """The text of each YAML composite's file, by path. A file listed here is not read again."""

    def copy(self) -> "Catalogue":
        other = Catalogue()
        other._own = dict(self._own)
        other._generated = dict(self._generated)
        other.folders = list(self.folders)
        return other

    def for_revision(
        self, generated: Mapping[str, Definition], composite_texts: Mapping[Path, str]
    ) -> "Catalogue":
        """Return a copy of the catalogue for loading an earlier revision of the graph.

        The copy has the current Python units, and the revision's generated units and composites.
        """
        other = self.copy()
        other._own = {
            name: unit for name, unit in self._own.items() if not hasattr(unit, "definition")
        }
        other._generated |= generated
        other.composite_texts = dict(composite_texts)
        return other

    def types(self) -> list[str]:
        return sorted({*registered("units"), *self._own, *self._generated})

    def unit(self, unit_type: str) -> type[Unit]:
        """Return the unit with this type name. Raises `Invalid` if it is unknown or broken."""
        if unit_type in self._own:
            return self._own[unit_type]
        # Generated units come before installed ones, so a newly built-in unit breaks no graph.
        if unit_type in self._generated:
            return unit_at(self._generated[unit_type])
        if unit_type not in registered("units"):
            raise Invalid(f"there is no unit {unit_type!r}", suggest(unit_type, self.types()))
        return _installed_unit(unit_type)

    def recorded_unit(self, unit_type: str) -> type[Unit]:
        """Return the unit for a type name that is stored in the state.

        Unlike `unit`, this also finds a composite's unlisted child unit, of type `COMPOSITE.NAME`.
        """
        types = self.types()
        whole = unit_type.rpartition(".")[0]
        if unit_type not in types and whole in types:
            for value in vars(sys.modules[self.unit(whole).__module__]).values():
                if _is_unit(value) and getattr(value, "unit_type", "") == unit_type:
                    return cast("type[Unit]", value)
        return self.unit(unit_type)

    def units(self, on_error: Callable[[Invalid], None] = lambda _: None) -> Iterator[type[Unit]]:
        """Yield every unit that loads. A broken unit is passed to `on_error` and skipped."""
        for unit_type in self.types():
            try:
                yield self.unit(unit_type)
            except Invalid as error:
                on_error(error)

    def listings(self, on_error: Callable[[Invalid], None] = lambda _: None) -> Iterator[Listing]:
        """Yield the type and summary of every unit.

        Faster than `units`, because it builds only one generated unit per prefix and kind.
        """
        representatives: dict[tuple[str, str], type[Unit]] = {}
        for unit_type in self.types():
            definition = self._generated.get(unit_type)
            try:
                if definition is None or definition.kind == "chart":
                    unit = self.unit(unit_type)
                    yield Listing(unit_type, summary_of(unit.__doc__ or ""), unit)
                    continue
                group = unit_type.partition(".")[0], definition.kind
                representatives[group] = representatives.get(group) or self.unit(unit_type)
                yield Listing(unit_type, definition.summary, representatives[group])
            except Invalid as error:
                on_error(error)

    def is_generated(self, unit_type: str) -> bool:
        return unit_type in self._generated

    def add_generated(self, definitions: Mapping[str, Definition]) -> None:
        if twice := definitions.keys() & {*self._own, *self._generated}:
            raise Invalid(
                f"the unit '{min(twice)}' is already defined",
                "Choose another prefix for the source.",
            )
        self._generated |= definitions

    def add(self, unit: type[Unit]) -> None:
        """Add a unit that is not installed through an entry point."""
        if self._own.get(unit.unit_type) is unit:
            return
        if unit.unit_type in self.types():
            raise Invalid(
                f"the unit '{unit.unit_type}' is already defined",
                "Give your unit another type name.",
            )
        self._own[unit.unit_type] = unit
        self._add_folder(graph_folder_of(unit))

    def add_module(self, file: Path) -> None:
        """Add the units that a Python file defines."""
        # A worker imports by plain name, so it would find the module in the earlier folder.
        if any(has_module(folder, file.stem) for folder in self._folders_before(file.parent)):
            raise Invalid(f"another module is already named {file.stem!r}", f"Rename {file.name}.")
        module = _imported(file)
        self._add_folder(file.parent)
        self._refuse_entities_defined_twice()
        for unit in vars(module).values():
            if _is_unit(unit) and unit.__module__ == module.__name__:
                try:
                    self.add(unit)
                except Invalid as clash:
                    cause = f"{file.name} defines the unit '{unit.unit_type}', which already exists"
                    raise Invalid(cause, clash.remedy) from None

    def _folders_before(self, folder: Path) -> Iterator[Path]:
        return takewhile(lambda other: other != folder, self.folders)

    def _refuse_entities_defined_twice(self) -> None:
        # An installed entity is registered only once a unit with the same prefix is imported.
        families = {name.partition(".")[0] for name in ENTITIES.defined_in(self.folders)}
        for unit_type in registered("units"):
            if unit_type.partition(".")[0] in families:
                with suppress(Invalid):
                    _installed_unit(unit_type)
        if clash := ENTITIES.clash_for(self.folders):
            raise Invalid(clash, "Give your entity another type name.")

    def _add_folder(self, folder: Path | None) -> None:
        if folder and folder not in self.folders:
            self.folders.append(folder)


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
    """Return a unit's documentation and fields as plain data, for `stackwire units` and docs."""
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
    """Return a model's fields in declared order, with rarely used ones such as `patch` last."""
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
    """Yield the models that are nested in a model's fields at any depth, breadth first."""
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


def _is_unit(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Unit)


def _imported(file: Path) -> ModuleType:
    if file.suffix != ".py" or not file.stem.isidentifier() or not file.is_file():
        remedy = "Give the path of a file like units.py, relative to the graph's folder."
        raise Invalid(f"there is no Python module {file}", remedy)
    try:
        module = import_beside_graph(file)
    except (Exception, SystemExit) as error:
        frames = walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == str(file)]
        cause = f"{file.name} cannot be loaded: {type(error).__name__}: {error}"
        remedy = f"Fix line {lines[-1]} of {file.name}." if lines else f"Fix {file.name}."
        raise Invalid(cause, remedy) from error
    if module is None or module.__file__ != str(file):
        raise Invalid(f"another module is already named {file.stem!r}", f"Rename {file.name}.")
    return module


@cache
def _installed_unit(unit_type: str) -> type[Unit]:
    entries = registered("units")[unit_type]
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
