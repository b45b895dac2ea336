"""Validates an instance's args on loading, and resolves their `from` expressions during a run.

On loading, placeholders replace the values that are not known yet. An error is reported only if it
occurs with every placeholder that is tried.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from stackwire.catalogue.shapes import (
    ANYTHING,
    NULL,
    SECRET,
    FixedValues,
    ListOf,
    MapOf,
    OneOf,
    RecordOf,
    Shape,
    SingleValue,
    alternatives,
    describe_shape,
    shape_of,
)
from stackwire.contract.errors import Deferred, GraphError, Invalid, Problem, suggest
from stackwire.contract.late import UNKNOWN
from stackwire.contract.model import TYPE_KEY
from stackwire.contract.secret import Credential, Secret, secret_text_of
from stackwire.contract.unit import Args, Port, Unit, wired_inputs
from stackwire.contract.wire import Wire, Wiring
from stackwire.document.nodes import Opaque, Plain, Scalar, YamlMap, YamlNode, from_data
from stackwire.graph.expand.expressions import OutputReference, PendingValue, UnsetVar, pending_in
from stackwire.graph.model import UnresolvedArgs, unset_vars_error
from stackwire.graph.read.reader import FieldPath, Reader, ScalarResolver, SourceLocation, untyped
from stackwire.graph.read.wiring import UnresolvedSource
from stackwire.values.tree import Tree, map_leaves

_TEXT = shape_of(str)
_CREDENTIAL = shape_of(Credential)
_NO_SECRETS = "Use an arg that takes a secret, such as `env` or `secret_values`."

_Attempt = Callable[[ScalarResolver], tuple[Args | None, list[Problem]]]
"""A function that validates the args, using the given resolver for their unknown values."""

_TEXTS = ("x", "2", "192.0.2.1", "1Gi", "/x", "x.example:80", "http://x.example", "0 0 * * *", "y")
_INTEGERS = (2, 30_000, 0, 1)


@dataclass(frozen=True)
class CheckedArgs:
    """An instance's validated args, with the wires that their `from` expressions need."""

    args: Args
    wires: dict[str, Wire]
    """The wires that the args' `from` expressions read, keyed by `instance.output`."""
    unresolved: UnresolvedArgs | None


@dataclass(frozen=True)
class _CheckedReference:
    """A `from.…` expression whose wire and field path have been type-checked."""

    label: str
    wire: Wire
    path: tuple[str, ...]
    shape: Shape

    def value(self, outputs: Mapping[str, Tree]) -> Tree:
        """Return the value that the expression reads. `outputs` is keyed by `instance.output`."""
        value = outputs[str(self.wire)]
        if value is None:
            cause = f"{self.wire.instance} has no {self.wire.output} output"
            raise Invalid(cause, f"Change the args of {self.wire.instance} so that it has one.")
        for step in self.path:
            if value is UNKNOWN:
                break
            value = self._within(value, step)
        return _without_tags(value)

    def _within(self, value: Tree, step: str) -> Tree:
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        if not isinstance(value, dict) or step not in value:
            there = [key for key in value if key != TYPE_KEY] if isinstance(value, dict) else []
            raise Invalid(
                f"{self.label} refers to {step!r}, which the output does not have",
                suggest(step, there),
            )
        return value[step]


@dataclass(frozen=True)
class ArgsChecker:
    """Validates one instance's args from their YAML nodes, and resolves them during a run."""

    reader: Reader
    unit: type[Unit]
    id: str
    node: YamlNode | None
    inputs: Mapping[str, Wiring] | None
    """The instance's wires. None if one is invalid, which skips the unit's own `check`."""
    location: SourceLocation
    """The location of the instance in the graph file."""
    line: int
    """The line number of the instance's `args` key."""
    args_type: type[Args] | None = None
    """The class to validate with. Ignored if an override has changed the unit."""

    def checked(self) -> CheckedArgs | None:
        """Return the validated args, or report their problems and return None."""
        if not any(pending_in(self.node)):
            args, problems = self._attempt(None)
            self.reader.problems += problems
            return CheckedArgs(args, {}, None) if args else None
        search = _PlaceholderSearch(self._attempt)
        args, problems = search.search()
        self.reader.problems += problems
        references: dict[OutputReference, _CheckedReference] = {}
        are_valid = [
            self._read(*unknown_path, references) for unknown_path in search.unknown_paths.values()
        ]
        if problems or not all(are_valid):
            return None
        unknown_paths = tuple(path[len(self.location.path) + 1 :] for path in search.unknown_paths)
        return CheckedArgs(
            args or self.unit.Args.model_construct(),
            {str(reference.wire): reference.wire for reference in references.values()},
            UnresolvedArgs(self.resolve, unknown_paths, has_placeholders=args is not None),
        )

    def check_yaml_composite(self) -> CheckedArgs | None:
        """Validate a YAML composite's arg names. Its children validate the values."""
        before = len(self.reader.problems)
        location = (self.location / "args").on(self.line)
        fields = RecordOf(self.unit.Args).fields
        node = self.node
        if isinstance(node, PendingValue):
            if self._read(node, None, location, {}):
                self.reader.reject(
                    Invalid(
                        "a YAML composite's args must be written as a map, not as one expression",
                        "Write each arg under its own key.",
                    ),
                    location,
                )
            return None
        given = self.reader.mapping(node, location, fields)
        for key, field in fields.items():
            if field.is_required and not given.get(key):
                error = Invalid(f"'{key}' is required", f"Add `{key}:` with a value.", (key,))
                self.reader.reject(error, location, given)
        references: dict[OutputReference, _CheckedReference] = {}
        are_valid = [
            self._read(pending, None, location / key, references)
            for key, value in given.values.items()
            for pending in pending_in(value)
        ]
        if len(self.reader.problems) > before or not all(are_valid):
            return None
        wires = {str(reference.wire): reference.wire for reference in references.values()}
        return CheckedArgs(self.unit.Args.model_construct(None, **untyped(given)), wires, None)

    def resolve(self, outputs: Mapping[str, Tree]) -> Args:
        """Return the final args, given the value of each `from` wire by `instance.output`.

        Raises `Deferred` if a value is unknown until deploy, and its arg does not accept that.
        """
        unknown: list[SourceLocation] = []
        args, problems = self._attempt(partial(self._resolve_scalar, outputs, unknown))
        if problems and unknown:
            raise _unknown_until_apply(unknown[0])
        if args is None:
            raise GraphError(problems)
        return args

    def _attempt(self, resolver: ScalarResolver | None) -> tuple[Args | None, list[Problem]]:
        reader = self.reader.fork(resolver)
        own = self.args_type
        args_type = own if own and issubclass(own, self.unit.Args) else self.unit.Args
        args = reader.model(args_type, self.node, (self.location / "args").on(self.line))
        if args is not None and self.inputs is not None:
            for error in self.unit.check(self.id, args, wired_inputs(self.unit, self.inputs)):
                reader.reject(error, self._location_of(error), self.node)
        return None if reader.problems else args, reader.problems

    def _location_of(self, error: Invalid) -> SourceLocation:
        """Return the location for an error from `Unit.check`: the arg if written, else the
        instance.
        """
        if not error.at:
            return self.location
        is_written = isinstance(self.node, YamlMap) and error.at[0] in self.node.values
        return self.location / "args" if is_written else replace(self.location, path=("args",))

    def _read(
        self,
        node: PendingValue,
        shape: Shape | None,
        location: SourceLocation,
        references: dict[OutputReference, _CheckedReference],
    ) -> bool:
        """Type-check an unknown value, and add its `from` references to `references`. True if
        valid.
        """
        try:
            for part in node.parts:
                if isinstance(part, Invalid):
                    raise part
            own = {
                part: _check_reference(part)
                for part in node.parts
                if isinstance(part, OutputReference)
            }
            if own and shape:
                _require_fit(list(own.values()), shape, is_text=len(node.parts) > 1)
        except UnresolvedSource:
            return False
        except Invalid as error:
            self.reader.reject(error, location.on(node.line))
            return False
        references |= own
        return True

    def _resolve_scalar(
        self,
        outputs: Mapping[str, Tree],
        unknown: list[SourceLocation],
        node: Scalar,
        shape: Shape,
        location: SourceLocation,
    ) -> YamlNode:
        choices = [choice for choice in alternatives(shape) if choice != NULL]
        try:
            resolved = (
                _resolved_node(node, outputs, shape) if isinstance(node, PendingValue) else node
            )
            value = resolved.value if isinstance(resolved, Opaque) else None
            if isinstance(value, Secret) and SECRET not in choices:
                raise _secret_not_allowed("the referenced output")
        except Invalid as error:
            reader = self.reader.fork()
            reader.reject(error, location.on(node.line))
            raise GraphError(reader.problems) from None
        if value is UNKNOWN:
            unknown.append(location)
            # Free-form data passes validation, but its unit cannot handle an unknown value.
            if ANYTHING in choices:
                raise _unknown_until_apply(location)
        elif isinstance(node, PendingValue) and choices == [SECRET] and type(resolved) is Scalar:
            return from_data(Secret(resolved.text))
        return resolved


class _PlaceholderSearch:
    """Tries placeholders for an instance's unknown arg values, until the args are valid."""

    def __init__(self, attempt: _Attempt) -> None:
        self._attempt = attempt
        self._attempts: Counter[FieldPath] = Counter()
        self._has_collection = False
        self.unknown_paths: dict[FieldPath, tuple[PendingValue, Shape, SourceLocation]] = {}
        """The unknown values that were found in the args, by path."""

    def search(self) -> tuple[Args | None, list[Problem]]:
        """Return valid args with placeholders, or else the problems that no placeholder avoids.

        Both may be empty, if only the placeholders themselves were rejected.
        """
        everywhere: list[set[Problem]] = []
        past_field_checks: list[set[Problem]] = []
        for _ in range(2 * len(_TEXTS)):
            args, problems = self._attempt(self._resolve_scalar)
            if not problems:
                return args, []
            refused = {
                unknown_path
                for problem in problems
                if (unknown_path := self._unknown_path_at(problem.path))
            }
            elsewhere = {problem for problem in problems if not self._unknown_path_at(problem.path)}
            everywhere.append(elsewhere)
            # Validators that span several fields run only once each field is valid.
            if not (refused or self._has_collection):
                past_field_checks.append(elsewhere)
            self._attempts.update(refused or self.unknown_paths.keys())
        return None, sorted(set.intersection(*(past_field_checks or everywhere)))

    def _unknown_path_at(self, path: FieldPath) -> FieldPath | None:
        matches = (unknown for unknown in self.unknown_paths if path[: len(unknown)] == unknown)
        return next(matches, None)

    def _resolve_scalar(self, node: Scalar, shape: Shape, location: SourceLocation) -> YamlNode:
        if not isinstance(node, PendingValue):
            return node
        self.unknown_paths[location.path] = node, shape, location
        attempt = self._attempts[location.path]
        choice = next(choice for choice in alternatives(shape) if choice != NULL)
        if choice == SECRET:
            return from_data(Secret(""))
        if len(node.parts) > 1:
            text = _TEXTS[attempt % len(_TEXTS)]
            return from_data(
                "".join(part if isinstance(part, str) else text for part in node.parts)
            )
        placeholders = self._placeholders(choice, list(self.unknown_paths).index(location.path))
        return from_data(placeholders[attempt % len(placeholders)])

    def _placeholders(self, shape: Shape, number: int) -> list[object]:
        """Return placeholders for a shape. `number` offsets integers, to keep them unique."""
        integers: list[object] = [integer + number for integer in _INTEGERS]
        match shape:
            case FixedValues(values):
                return list(values)
            case SingleValue() if shape.type in (int, float):
                return integers
            case SingleValue() if shape.type is bool:
                return [False, True]
            case RecordOf() if shape.has_shorthand:
                return [Plain(integers[0]), *_TEXTS, {}]
            case ListOf() | MapOf() | RecordOf():
                # No placeholder represents every collection, so end with one that always fails.
                self._has_collection = True
                return [["x"], [], ...] if isinstance(shape, ListOf) else [{}, ...]
        return list(_TEXTS)


def _check_reference(reference: OutputReference) -> _CheckedReference:
    """Type-check a `from.…` expression against its entity. Raises if a field does not exist."""
    wire, port, steps = reference.symbols.output(reference.steps)
    shape = _port_shape(port)
    label = ".".join(("from", *reference.steps[: len(reference.steps) - len(steps)]))
    path = []
    for step in steps:
        name, shape = _step(shape, step, label)
        path.append(name)
        label += f".{step}"
    return _CheckedReference(str(reference), wire, tuple(path), shape)


def _require_fit(references: list[_CheckedReference], target: Shape, *, is_text: bool) -> None:
    """Raise unless an arg of shape `target` accepts the values that the references give.

    `is_text` means that the references are parts of a longer string.
    """
    for reference in references:
        inner = list(_shapes_within(reference.shape))
        if _CREDENTIAL in inner:
            remedy = "Read another field of the entity, or wire the entity to an input."
            raise Invalid(f"{reference.label} holds a credential, which no arg takes", remedy)
        accepted = alternatives(target) if is_text else _shapes_within(target)
        if SECRET in inner and SECRET not in accepted:
            raise _secret_not_allowed(reference.label)
        if not _fits(reference.shape, OneOf((_TEXT, SECRET)) if is_text else target):
            wanted = (
                "cannot be part of a string"
                if is_text
                else f"this arg takes {describe_shape(target)}"
            )
            cause = f"{reference.label} is {describe_shape(reference.shape)}, and {wanted}"
            raise Invalid(cause, _suggest_fields(reference.shape) or "Read another field.")
    if is_text and not _fits(_TEXT, target):
        remedy = "Write the expression alone, with nothing around it."
        raise Invalid(
            f"text around an expression makes a string, but the arg takes {describe_shape(target)}",
            remedy,
        )


def _secret_not_allowed(label: str) -> Invalid:
    return Invalid(f"{label} holds a secret, but this arg is stored in plain text", _NO_SECRETS)


def _port_shape(port: Port | None) -> Shape:
    if port is None:
        return ANYTHING
    entity = RecordOf(port.entity)
    several: dict[str, Shape] = {"list": ListOf(entity), "map": MapOf(entity)}
    return several.get(port.shape, entity)


def _step(shape: Shape, step: str, label: str) -> tuple[str, Shape]:
    """Follow one step of a `from.…` path, and return the step's Python name and its shape."""
    choices = alternatives(shape)
    for choice in choices:
        if isinstance(choice, RecordOf) and (field := choice.field(step)):
            return field.name, field.shape
        if isinstance(choice, MapOf):
            return step, choice.value
        if isinstance(choice, ListOf) and step.isdecimal():
            return str(int(step)), choice.item
        if choice == ANYTHING or (isinstance(choice, RecordOf) and choice.is_open):
            return step, ANYTHING
    fields = [key for choice in choices if isinstance(choice, RecordOf) for key in choice.fields]
    if fields:
        raise Invalid(f"{label} has no field {step!r}", suggest(step, fields))
    is_list = any(isinstance(choice, ListOf) for choice in choices)
    remedy = (
        "Choose an item first, like [0]." if is_list else f"Remove {step!r} from the expression."
    )
    raise Invalid(f"{label} is {describe_shape(shape)}, and has no {step!r}", remedy)


def _fits(source: Shape, target: Shape) -> bool:
    """Whether a value of shape `source` could be valid for `target`. A run checks the value."""
    sources = [choice for choice in alternatives(source) if choice != NULL]
    return any(_one_fits(given, accepted) for given in sources for accepted in alternatives(target))


def _one_fits(source: Shape, target: Shape) -> bool:
    if ANYTHING in (source, target):
        return target != NULL
    if isinstance(source, ListOf):
        return isinstance(target, ListOf) and _fits(source.item, target.item)
    if isinstance(source, MapOf) and isinstance(target, MapOf):
        return _fits(source.value, target.value)
    if isinstance(source, MapOf | RecordOf):
        return isinstance(target, MapOf | RecordOf)
    if SECRET in (source, target):
        return target == SECRET
    if isinstance(target, RecordOf):
        return target.has_shorthand
    if isinstance(target, ListOf | MapOf) or target == NULL:
        return False
    given = _scalar_type(source)
    wanted = _scalar_type(target)
    is_duration = isinstance(target, SingleValue) and target.words == "duration"
    return (
        wanted in (str, given) or (given, wanted) == (int, float) or (is_duration and given is str)
    )


def _scalar_type(shape: Shape) -> type:
    """Return a scalar shape's type if it is `int`, `float` or `bool`, and `str` for any other."""
    found = type(shape.values[0]) if isinstance(shape, FixedValues) else getattr(shape, "type", str)
    return found if found in (int, float, bool) else str


def _shapes_within(outermost: Shape) -> Iterator[Shape]:
    seen: set[Shape] = set()
    pending = alternatives(outermost)
    while pending:
        if (shape := pending.pop()) in seen:
            continue
        seen.add(shape)
        yield shape
        match shape:
            case RecordOf():
                pending += alternatives(
                    OneOf(tuple(field.shape for field in shape.fields.values()))
                )
            case ListOf(inner) | MapOf(inner):
                pending += alternatives(inner)


def _suggest_fields(shape: Shape) -> str:
    fields = [
        key
        for choice in alternatives(shape)
        if isinstance(choice, RecordOf)
        for key in choice.fields
    ]
    return f"Read one of its fields: {', '.join(fields)}." if fields else ""


def _without_tags(value: Tree) -> Tree:
    if isinstance(value, dict):
        return {key: _without_tags(item) for key, item in value.items() if key != TYPE_KEY}
    if isinstance(value, list):
        return list(map(_without_tags, value))
    return str(value) if isinstance(value, Path) else value


def _resolved_node(node: PendingValue, outputs: Mapping[str, Tree], shape: Shape) -> YamlNode:
    if names := [part.name for part in node.parts if isinstance(part, UnsetVar)]:
        raise unset_vars_error(names)
    values = [
        _check_reference(part).value(outputs) if isinstance(part, OutputReference) else part
        for part in node.parts
    ]
    for part, value in zip(node.parts, values, strict=True):
        may_be_null = len(values) == 1 and not {NULL, ANYTHING}.isdisjoint(alternatives(shape))
        if value is None and not may_be_null:
            raise Invalid(f"{part} has no value", "Read another field.")
        if len(values) > 1 and isinstance(value, dict | list):
            raise Invalid(
                f"{part} is a map or a list, so it cannot be part of a string",
                "Select one of its keys or items.",
            )
    whole = values[0] if len(values) == 1 else _joined(values)
    return replace(from_data(map_leaves(whole, _without_source)), start=node.start)


def _joined(values: list[Tree]) -> Tree:
    """Join values into one string. The result is unknown if any is, or else secret if any is."""
    if any(value is UNKNOWN for value in values):
        return UNKNOWN
    text = "".join(map(_as_text, values))
    return Secret(text) if any(isinstance(value, Secret) for value in values) else text


def _as_text(value: Tree) -> str:
    if isinstance(value, Secret):
        return secret_text_of(value) or ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _without_source(leaf: Tree) -> Tree:
    """Remove a secret's `source`, because the state does not store that with an output."""
    return replace(leaf, source=None) if isinstance(leaf, Secret) else leaf


def _unknown_until_apply(location: SourceLocation) -> Deferred:
    label = location.label.partition(".")[2]
    return Deferred(
        f"{label} is known only after apply", "Write that value in the graph file instead."
    )
