"""Expands Python composites into their children, and loads YAML composites as units."""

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
from stackwire.graph.model import Instance, UnresolvedArgs, unresolved_args_of
from stackwire.graph.read.reader import Reader, SourceLocation, untyped
from stackwire.graph.read.settings import (
    COMPOSITE_KEYS,
    INSTANCE_KEYS,
    MAX_INCLUDED_FILES,
    MAX_NESTING,
    TooLarge,
    check_id,
)
from stackwire.graph.read.wiring import SymbolTable, UnresolvedSource

_FIXED_CHILDREN = (
    "A composite's children must be known before a run. Write that value in the graph file."
)

_PORT_TYPE = re.compile(r"(?:(list|map) of )?(\S+)( \(optional\))?")
_SHAPES = "Write an entity's type T, or `T (optional)`, `list of T` or `map of T`."


class Expansion(NamedTuple):
    children: list[Instance]
    outputs: dict[Wire, Wire | None]
    """Maps each of the composite's outputs to the child output that it exposes, or to None."""


def expand_composite(composite: Instance) -> Expansion:
    """Call a Python composite's `compose`, and return its children and outputs.

    If the composite's args are not final, `compose` runs again for the children's final args.
    """
    pending = unresolved_args_of(composite)
    if pending and not pending.has_placeholders:
        raise Invalid(
            "the composite's args depend on a value that is not known yet", _FIXED_CHILDREN
        )
    expansion = _composed(composite)
    if pending is None:
        return expansion
    values = {VALUE_PORT: wires} if (wires := composite.inputs.get(VALUE_PORT)) else {}
    children = [
        replace(
            child,
            inputs={**child.inputs, **values},
            _unresolved=replace(
                pending, resolve=partial(_resolved_child_args, composite, pending, expansion, index)
            ),
        )
        for index, child in enumerate(expansion.children)
    ]
    return expansion._replace(children=children)


class YamlComposite(Composite, type="stackwire.yaml-composite"):
    """The base of composites that are defined in YAML. They are expanded without `compose`."""

    definition: ClassVar[YamlMap]


def load_yaml_composites(reader: Reader, root: YamlMap, folder: Path, catalogue: Catalogue) -> bool:
    """Add the YAML composites in the graph's `units` to the catalogue. True if all loaded."""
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
    location: SourceLocation
    """The place in a `units` section that names this file."""


class _Loader:
    def __init__(self, reader: Reader, catalogue: Catalogue) -> None:
        self._reader = reader
        self._catalogue = catalogue
        self._declared: dict[str, type[Unit] | None] = {}
        self.files: dict[str, _File] = {}

    def find(self, root: YamlMap, folder: Path, within: tuple[Path, ...]) -> None:
        """Read the composite files that `root` lists under `units`, and theirs, recursively."""
        named = self._reader.mapping(root.get("units"), SourceLocation() / "units")
        for unit_type, node in named.values.items():
            location = (SourceLocation() / "units" / unit_type).on(named.keys[unit_type].line)
            if len(within) >= MAX_NESTING or len(self.files) >= MAX_INCLUDED_FILES:
                limits = f"{MAX_INCLUDED_FILES} files, or {MAX_NESTING} levels"
                raise TooLarge(location.line, f"`units` include more than {limits}")
            try:
                path = self._path_of(unit_type, node, folder, within)
                if unit_type not in self.files and (definition := self._read(path)):
                    self.files[unit_type] = _File(path, definition, location)
                    self.find(definition, path.parent, (*within, path))
            except TooLarge:
                raise
            except Invalid as error:
                self._reader.reject(error, location)

    def declare(self, unit_type: str, within: tuple[str, ...]) -> type[Unit] | None:
        """Create the unit class for a composite file, after its children's. None on errors."""
        file = self.files[unit_type]
        if unit_type in within:
            cycle = " → ".join([*within[within.index(unit_type) :], unit_type])
            self._reader.reject(
                Invalid(f"the composite contains itself: {cycle}", "Break the cycle."),
                file.location,
            )
            return None
        if len(within) >= MAX_NESTING:
            raise TooLarge(
                file.location.line, f"composites nest more than {MAX_NESTING} levels deep"
            )
        if unit_type not in self._declared:
            self._declared[unit_type] = self._unit(unit_type, file, (*within, unit_type))
        return self._declared[unit_type]

    def _path_of(
        self, unit_type: str, node: YamlNode, folder: Path, within: tuple[Path, ...]
    ) -> Path:
        try:
            require_dotted(unit_type)
        except TypeError as error:
            raise Invalid(str(error), "Choose another type name.") from None
        path = (folder / node.text).resolve() if isinstance(node, Scalar) else folder
        if not (path in self._catalogue.composite_texts or path.is_file()):
            raise Invalid(
                f"there is no file {path}", "Give the path of a YAML file, relative to this file."
            )
        if path in within:
            cycle = " → ".join(file.name for file in (*within[within.index(path) :], path))
            raise Invalid(f"the includes form a cycle: {cycle}", "Remove one of these includes.")
        earlier = self.files.get(unit_type)
        if earlier.path != path if earlier else unit_type in self._catalogue.types():
            raise Invalid(
                f"the unit '{unit_type}' is already defined",
                "Give the composite another type name.",
            )
        return path

    def _read(self, path: Path) -> YamlMap | None:
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        offset = self._reader.include(str(shown))
        errors: list[TextError] = []
        documents: list[YamlNode] = []
        texts = self._catalogue.composite_texts
        try:
            if path not in texts:
                texts[path] = read_text(path).text
            documents = parse(texts[path], errors)
            if len(documents) != 1:
                raise TextError(
                    1,
                    "the file must have exactly one YAML document",
                    "Keep one composite in each file.",
                )
        except TextError as error:
            errors.append(error)
        for mistake in errors:
            location = SourceLocation(line=offset + mistake.line)
            self._reader.report(location, mistake.cause, mistake.remedy)
        if errors:
            return None
        for node in walk(documents[0]):
            node.start = Position(offset + node.line, node.start.column)
        root = self._reader.mapping(documents[0], SourceLocation("the composite"))
        anchors = [key for key in root.keys if key.startswith("x-")]
        if isinstance(number := root.get("format"), Scalar) and number.text != "2":
            self._reader.report(
                SourceLocation(line=number.line),
                "the composite's `format` is not known",
                "Write `format: 2`.",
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
        """Return a symbol table of a YAML composite's children, to find their outputs' types."""
        children = SymbolTable()
        instances = self._reader.mapping(root.get("instances"), SourceLocation() / "instances")
        for name, node in instances.values.items():
            location = SourceLocation(name, instances.keys[name].line)
            body = self._reader.mapping(node, location, INSTANCE_KEYS)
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
            except Invalid as error:
                self._reader.reject(error, location.on((written or body).line))
            if body.get("for_each"):
                children.loops[name] = []
        return children

    def _args(self, root: YamlMap) -> dict[str, Any]:
        # Use aliases, because a var's name need not be a valid pydantic field name.
        return {
            f"var_{index}": (Any, Field(... if node.is_null else untyped(node), alias=name))
            for index, (name, node) in enumerate(declared_vars(self._reader, root).values.items())
        }

    def _inputs(self, root: YamlMap, children: SymbolTable) -> dict[str, Any]:
        fields = {}
        for name, node, location in self._ports(root, "inputs"):
            try:
                if name in children.sources:
                    raise Invalid(
                        "an instance has the same name as this input", "Rename one of the two."
                    )
                match = _PORT_TYPE.fullmatch(node.text)
                if not match:
                    raise Invalid(f"{node.text!r} is not a valid input type", _SHAPES)
                shape: Any = match[1] or ("optional" if match[3] else "one")
                fields[name] = _field(Port(name, self._entity(match[2]), shape, shape == "one"))
            except Invalid as error:
                self._reader.reject(error, location)
        return fields

    def _outputs(self, root: YamlMap, children: SymbolTable) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, node, location in self._ports(root, "outputs"):
            try:
                _, port = children.single_output(node.text)
                assert port
                annotation, default = _field(port)
                fields[name] = (annotation, None if default is ... else default)
            except UnresolvedSource:
                pass
            except Invalid as error:
                self._reader.reject(error, location)
        return fields

    def _ports(self, root: YamlMap, key: str) -> list[tuple[str, Scalar, SourceLocation]]:
        ports = []
        declared = self._reader.mapping(root.get(key), SourceLocation() / key)
        for name, node in declared.values.items():
            location = (SourceLocation() / key / name).on(declared.keys[name].line)
            if not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or hasattr(Inputs, name):
                error = Invalid(
                    f"{name!r} is not a valid name for an input or an output",
                    "Choose another name, in lower case.",
                )
                self._reader.reject(error, location)
            elif not isinstance(node, Scalar):
                remedy = _SHAPES if key == "inputs" else "Write `instance.output`."
                self._reader.reject(Invalid("the value must be text", remedy), location)
            else:
                ports.append((name, node, location))
        return ports

    def _entity(self, entity_type: str) -> type[Entity]:
        if entity_type == Entity.entity_type:
            return Entity
        if self._catalogue.is_generated(entity_type):
            # A generated unit's entity has the same type name as the unit.
            for port in self._catalogue.unit(entity_type).output_ports.values():
                if port.entity.entity_type == entity_type:
                    return port.entity
        folders = self._catalogue.folders
        if not ENTITIES.find(entity_type, folders):
            list(self._catalogue.listings())  # Importing the units registers their entities.
        if entity := ENTITIES.find(entity_type, folders):
            return entity
        raise Invalid(f"there is no entity {entity_type!r}", suggest(entity_type, ENTITIES.names()))


def _resolved_child_args(
    composite: Instance,
    pending: UnresolvedArgs,
    foreseen: Expansion,
    index: int,
    values: Mapping[str, Any],
) -> Args:
    expansion = _composed(replace(composite, args=pending.resolve(values)))
    if _structure(expansion) != _structure(foreseen):
        raise Invalid(
            f"the children of {composite.name} changed once its args were known", _FIXED_CHILDREN
        )
    return expansion.children[index].args


def _structure(expansion: Expansion) -> list[object]:
    return [(child.name, child.id, child.unit, child.inputs) for child in expansion.children]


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
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        reason = first["msg"].removeprefix("Value error, ")
        cause = f"the composite gives a child an invalid {field}: {reason}"
        raise Invalid(cause.partition("\n")[0], "Check the composite's args and name.") from None
    except Exception as error:
        cause = f"the composite {unit.unit_type} failed: {type(error).__name__}: {error}"
        raise Invalid(cause, "Fix its `compose` method, or tell its author.") from error
    for child in children:
        check_id(child.id, "the child's id")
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


def _field(port: Port) -> tuple[Any, Any]:
    """Return the pydantic annotation and default for a field that declares this input or output."""
    entity: Any = port.entity
    return {
        "one": (entity, ...),
        "optional": (entity | None, None),
        "list": (list[entity], []),
        "map": (dict[str, entity], {}),
    }[port.shape]
