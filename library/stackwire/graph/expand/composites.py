"""Runs a Python composite's `compose`, for its children."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import new_class
from typing import Any, ClassVar, NamedTuple

from pydantic import Field, ValidationError, create_model

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.model import ENTITIES, Entity, require_dotted
from stackwire.contract.unit import (
    Args,
    Composite,
    Inputs,
    Outputs,
    Parts,
    Port,
    Unit,
    wired_inputs,
)
from stackwire.contract.wire import VALUE_PORT, Wire
from stackwire.document.files import TextError, read_text
from stackwire.document.nodes import Position, Scalar, YamlMap, YamlNode, parse, walk
from stackwire.graph.expand.variables import declared_vars
from stackwire.graph.link.wiring import SymbolTable, UnresolvedSource
from stackwire.graph.model import Instance, UnresolvedArgs, unresolved_args_of
from stackwire.graph.read.environments import section
from stackwire.graph.read.reader import Reader, SourceLocation, untyped
from stackwire.graph.read.settings import (
    COMPOSITE_KEYS,
    INSTANCE_KEYS,
    MAX_INCLUDED_FILES,
    MAX_NESTING,
    TooLarge,
    checked_keys,
)

# MERGED stackwire.graph.expansion: Runs a Python composite's `compose`, for its children.


_FIXED_CHILDREN = "A composite's children must follow from the file. Give that value there."


class Expansion(NamedTuple):
    children: list[Instance]
    outputs: dict[Wire, Wire | None]
    """For each of the composite's outputs, the child's that it stands for, if any."""


def expand_composite(composite: Instance) -> Expansion:
    """Return a composite's children.

    Where its args wait for values, so do theirs: it is composed again once those have come.
    """
    pending = unresolved_args_of(composite)
    if pending and not pending.has_placeholders:
        raise Invalid("its args cannot be checked without a value that is missing", _FIXED_CHILDREN)
    family = _composed(composite)
    if pending is None:
        return family
    values = {VALUE_PORT: wires} if (wires := composite.inputs.get(VALUE_PORT)) else {}
    children = [
        replace(
            child,
            inputs={**child.inputs, **values},
            _unresolved=replace(
                pending, settled=partial(_resolved_child_args, composite, pending, family, index)
            ),
        )
        for index, child in enumerate(family.children)
    ]
    return family._replace(children=children)


def _resolved_child_args(
    composite: Instance,
    pending: UnresolvedArgs,
    foreseen: Expansion,
    index: int,
    values: Mapping[str, Any],
) -> Args:
    family = _composed(replace(composite, args=pending.settled(values)))
    if _structure(family) != _structure(foreseen):
        raise Invalid(
            f"{composite.name} has other children with the values that came", _FIXED_CHILDREN
        )
    return family.children[index].args


def _structure(family: Expansion) -> list[object]:
    return [(each.name, each.id, each.unit, each.inputs) for each in family.children]


def _composed(composite: Instance) -> Expansion:
    unit = composite.unit
    assert issubclass(unit, Composite)
    parts = Parts(composite.id, f"{composite.name}/")
    try:
        outputs = unit.compose(parts, composite.args, wired_inputs(unit, composite.inputs))
        children = [
            replace(
                composite,
                name=name,
                id=str(part.id),
                unit=part.unit,
                args=part.args or part.unit.Args(),
                inputs=part.inputs,
            )
            for name, part in parts._added.items()
        ]
    except Invalid:
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        cause = f"it gives a child a bad {field}: {fault['msg'].removeprefix('Value error, ')}"
        raise Invalid(cause.partition("\n")[0], "Check its args and its name.") from None
    except Exception as error:
        cause = f"the composite {unit.unit_type} failed: {type(error).__name__}: {error}"
        raise Invalid(cause, "Repair it, or tell its author.") from error
    for child in children:
        check_id(child.id, "its child's id")
        for broken in child.unit.check(
            child.id, child.args, wired_inputs(child.unit, child.inputs)
        ):
            raise Invalid(f"in {child.name}: {broken.cause}", broken.remedy)
    targets = {port: getattr(outputs, port, None) for port in unit.output_ports}
    return Expansion(
        children,
        {
            Wire(composite.name, port): target if isinstance(target, Wire) else None
            for port, target in targets.items()
        },
    )


def check_id(instance_id: str, what: str) -> str:
    if len(instance_id) > 63:
        cause = f"{what} {instance_id!r} has {len(instance_id)} characters; the limit is 63"
        raise Invalid(cause, "Shorten the name.")
    return instance_id


# MERGED stackwire.graph.yaml_units: Composites that are written in YAML, and named under a graph's `units`.


_PORT_TYPE = re.compile(r"(?:(list|map) of )?(\S+)( \(optional\))?")
_SHAPES = "Write an entity's type T, or `T (optional)`, `list of T` or `map of T`."


class YamlComposite(Composite, type="stackwire.yaml-composite"):
    """The base of composites that a file defines. The graph's reader expands them itself."""

    definition: ClassVar[YamlMap]


def load_yaml_composites(reader: Reader, root: YamlMap, folder: Path, catalogue: Catalogue) -> bool:
    """Add the composites of the graph's `units` to the catalogue. Returns whether all loaded."""
    before = len(reader.problems)
    loader = _Loader(reader, catalogue)
    loader.find(root, folder, ())
    for unit_type in loader.files:
        loader.declare(unit_type, ())
    return len(reader.problems) == before


@dataclass(frozen=True)
class _File:
    path: Path
    root: YamlMap
    spot: SourceLocation
    """Where it is named."""


class _Loader:
    def __init__(self, reader: Reader, catalogue: Catalogue) -> None:
        self._reader = reader
        self._catalogue = catalogue
        self._declared: dict[str, type[Unit] | None] = {}
        self.files: dict[str, _File] = {}

    def find(self, root: YamlMap, folder: Path, within: tuple[Path, ...]) -> None:
        """Read the files that this one names, and those that they name."""
        named = self._reader.mapping(root.get("units"), SourceLocation() / "units")
        for unit_type, node in named.values.items():
            spot = (SourceLocation() / "units" / unit_type).on(named.keys[unit_type].line)
            if len(within) >= MAX_NESTING or len(self.files) >= MAX_INCLUDED_FILES:
                limits = f"{MAX_INCLUDED_FILES} files, or {MAX_NESTING} levels"
                raise TooLarge(spot.line, f"`units` include more than {limits}")
            try:
                path = self._path_of(unit_type, node, folder, within)
                if unit_type not in self.files and (definition := self._read(path)):
                    self.files[unit_type] = _File(path, definition, spot)
                    self.find(definition, path.parent, (*within, path))
            except TooLarge:
                raise
            except Invalid as fault:
                self._reader.reject(fault, spot)

    def declare(self, unit_type: str, within: tuple[str, ...]) -> type[Unit] | None:
        """Make a file's unit, after those of its children. None if it has problems."""
        file = self.files[unit_type]
        if unit_type in within:
            cycle = " → ".join([*within[within.index(unit_type) :], unit_type])
            self._reader.reject(Invalid(f"it contains itself: {cycle}", "Remove one."), file.spot)
            return None
        if len(within) >= MAX_NESTING:
            raise TooLarge(file.spot.line, f"composites nest more than {MAX_NESTING} levels deep")
        if unit_type not in self._declared:
            self._declared[unit_type] = self._unit(unit_type, file, (*within, unit_type))
        return self._declared[unit_type]

    def _path_of(
        self, unit_type: str, node: YamlNode, folder: Path, within: tuple[Path, ...]
    ) -> Path:
        try:
            require_dotted(unit_type)
        except TypeError as error:
            raise Invalid(str(error), "Choose another.") from None
        path = (folder / node.text).resolve() if isinstance(node, Scalar) else folder
        if not (path in self._catalogue.composite_texts or path.is_file()):
            raise Invalid(f"there is no file {path}", "Name a YAML file, from this file's folder.")
        if path in within:
            cycle = " → ".join(each.name for each in (*within[within.index(path) :], path))
            raise Invalid(f"the includes form a cycle: {cycle}", "Remove one of them.")
        earlier = self.files.get(unit_type)
        if earlier.path != path if earlier else unit_type in self._catalogue.types():
            raise Invalid(f"'{unit_type}' is defined already", "Give it another type.")
        return path

    def _read(self, path: Path) -> YamlMap | None:
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        offset = self._reader.include(str(shown))
        faults: list[TextError] = []
        documents: list[YamlNode] = []
        texts = self._catalogue.composite_texts
        try:
            if path not in texts:
                texts[path] = read_text(path).text
            documents = parse(texts[path], faults)
            if len(documents) != 1:
                raise TextError(1, "this is not one document", "Keep one composite to a file.")
        except TextError as fault:
            faults.append(fault)
        for each in faults:
            self._reader.report(SourceLocation(line=offset + each.line), each.cause, each.remedy)
        if faults:
            return None
        for node in walk(documents[0]):
            node.start = Position(offset + node.line, node.start.column)
        root = self._reader.mapping(documents[0], SourceLocation("the composite"))
        anchors = [key for key in root.keys if key.startswith("x-")]
        if isinstance(number := root.get("format"), Scalar) and number.text != "2":
            self._reader.report(
                SourceLocation(line=number.line), "the format is not known", "Write 2."
            )
        return self._reader.mapping(
            root, SourceLocation("the composite"), [*COMPOSITE_KEYS, *anchors]
        )

    def _unit(self, unit_type: str, file: _File, within: tuple[str, ...]) -> type[Unit] | None:
        before = len(self._reader.problems)
        children = self._children(file.root, within)
        members = {
            "definition": file.root,
            "__doc__": str(
                untyped(file.root.get("doc") or Scalar(f"Defined in {file.path.name}."))
            ),
            "__module__": __name__,
            "Args": create_model("Args", __base__=Args, **self._args(file.root)),
            "Inputs": create_model("Inputs", __base__=Inputs, **self._inputs(file.root, children)),
            "Outputs": create_model(
                "Outputs", __base__=Outputs, **self._outputs(file.root, children)
            ),
        }
        if len(self._reader.problems) > before or None in children.sources.values():
            return None
        keywords = {"type": unit_type, "category": "This graph's own"}
        unit = new_class("Composite", (YamlComposite,), keywords, lambda body: body.update(members))
        self._catalogue.add(unit)
        return unit

    def _children(self, root: YamlMap, within: tuple[str, ...]) -> SymbolTable:
        """Return the children as they are written, for the types of their outputs."""
        children = SymbolTable()
        instances = self._reader.mapping(root.get("instances"), SourceLocation() / "instances")
        for name, node in instances.values.items():
            spot = SourceLocation(name, instances.keys[name].line)
            body = checked_keys(self._reader, node, spot, INSTANCE_KEYS, 2)
            written = body.get("unit")
            unit_type = written.text if isinstance(written, Scalar) else ""
            children.sources[name] = None
            try:
                if unit_type in self.files:
                    children.sources[name] = self.declare(unit_type, within)
                else:
                    children.sources[name] = self._catalogue.unit(unit_type)
            except TooLarge:
                raise
            except Invalid as fault:
                self._reader.reject(fault, spot.on((written or body).line))
            if body.get("for_each"):
                children.loops[name] = []
        return children

    def _args(self, root: YamlMap) -> dict[str, Any]:
        # A var may have any name, and a field may not.
        return {
            f"var_{index}": (Any, Field(... if node.is_null else untyped(node), alias=name))
            for index, (name, node) in enumerate(declared_vars(self._reader, root).values.items())
        }

    def _inputs(self, root: YamlMap, children: SymbolTable) -> dict[str, Any]:
        fields = {}
        for name, node, spot in self._ports(root, "inputs"):
            try:
                if name in children.sources:
                    raise Invalid("an instance has this name too", "Rename one of the two.")
                match = _PORT_TYPE.fullmatch(node.text)
                if not match:
                    raise Invalid(f"{node.text!r} is not a type", _SHAPES)
                shape: Any = match[1] or ("optional" if match[3] else "one")
                fields[name] = _field(Port(name, self._entity(match[2]), shape, shape == "one"))
            except Invalid as fault:
                self._reader.reject(fault, spot)
        return fields

    def _outputs(self, root: YamlMap, children: SymbolTable) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, node, spot in self._ports(root, "outputs"):
            try:
                _, port = children.single_output(node.text)
                assert port
                annotation, default = _field(port)
                fields[name] = (annotation, None if default is ... else default)
            except UnresolvedSource:
                pass
            except Invalid as fault:
                self._reader.reject(fault, spot)
        return fields

    def _ports(self, root: YamlMap, key: str) -> list[tuple[str, Scalar, SourceLocation]]:
        ports = []
        for name, node in self._reader.mapping(
            root.get(key), SourceLocation() / key
        ).values.items():
            spot = (SourceLocation() / key / name).on(section(root, key).keys[name].line)
            if not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or hasattr(Inputs, name):
                fault = Invalid("this cannot be a port's name", "Choose another, in lower case.")
                self._reader.reject(fault, spot)
            elif not isinstance(node, Scalar):
                remedy = _SHAPES if key == "inputs" else "Write `instance.output`."
                self._reader.reject(Invalid("this is not a text", remedy), spot)
            else:
                ports.append((name, node, spot))
        return ports

    def _entity(self, entity_type: str) -> type[Entity]:
        if entity_type == Entity.entity_type:
            return Entity
        if self._catalogue.is_generated(entity_type):
            # Such a unit's entity has its type.
            for port in self._catalogue.unit(entity_type).output_ports.values():
                if port.entity.entity_type == entity_type:
                    return port.entity
        folders = self._catalogue.folders
        if not ENTITIES.find(entity_type, folders):
            list(self._catalogue.listings())  # An entity is known once a unit with it is loaded.
        if entity := ENTITIES.find(entity_type, folders):
            return entity
        raise Invalid(f"there is no entity {entity_type!r}", suggest(entity_type, ENTITIES.names()))


def _field(port: Port) -> tuple[Any, Any]:
    """Return the annotation and the default of a field that declares such a port."""
    entity: Any = port.entity
    return {
        "one": (entity, ...),
        "optional": (entity | None, None),
        "list": (list[entity], []),
        "map": (dict[str, entity], {}),
    }[port.shape]
