"""Reads an instance's args: once for `check`, and again in a run if they wait for values."""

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
from stackwire.graph.link.wiring import UnresolvedSource
from stackwire.graph.model import UnresolvedArgs, unset_vars_error
from stackwire.graph.read.reader import FieldPath, Reader, ScalarResolver, SourceLocation, untyped
from stackwire.values.tree import Tree, map_leaves

# MERGED stackwire.graph.expressions.flows: `from` references: the type of what each reads, whether that fits its arg, and its value.


_TEXT = shape_of(str)
_CREDENTIAL = shape_of(Credential)
_NO_SECRETS = "Use an arg that takes a secret, such as `env` or `secret_values`."


@dataclass(frozen=True)
class _CheckedReference:
    """A `from` reference that has been checked."""

    label: str
    wire: Wire
    path: tuple[str, ...]
    shape: Shape

    def value(self, outputs: Mapping[str, Tree]) -> Tree:
        """Return what it reads, given the value of each wire by the wire's text."""
        value = outputs[str(self.wire)]
        if value is None:
            cause = f"{self.wire.instance} has no {self.wire.output}"
            raise Invalid(cause, "Set up that instance so that it makes one.")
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
            raise Invalid(f"{self.label} finds no {step!r}", suggest(step, there))
        return value[step]


def _check_reference(flow: OutputReference) -> _CheckedReference:
    """Follow a reference through the types of its entity. Raises if it leads nowhere."""
    wire, port, steps = flow.neighbours.output(flow.steps)
    shape = _port_shape(port)
    label = ".".join(("from", *flow.steps[: len(flow.steps) - len(steps)]))
    path = []
    for step in steps:
        name, shape = _step(shape, step, label)
        path.append(name)
        label += f".{step}"
    return _CheckedReference(str(flow), wire, tuple(path), shape)


def _require_fit(readings: list[_CheckedReference], target: Shape, *, is_text: bool) -> None:
    """Raise unless an arg of that shape takes the reading, or else a text with these in it."""
    for reading in readings:
        inner = list(_shapes_within(reading.shape))
        if _CREDENTIAL in inner:
            remedy = "Read one of its other fields, or wire the entity to an input."
            raise Invalid(f"{reading.label} holds a credential, which no arg takes", remedy)
        takers = alternatives(target) if is_text else _shapes_within(target)
        if SECRET in inner and SECRET not in takers:
            raise _secret_not_allowed(reading.label)
        if not _fits(reading.shape, OneOf((_TEXT, SECRET)) if is_text else target):
            wanted = "cannot stand in a text" if is_text else f"this takes {describe_shape(target)}"
            cause = f"{reading.label} is {describe_shape(reading.shape)}, and {wanted}"
            raise Invalid(cause, _suggest_fields(reading.shape) or "Read another field.")
    if is_text and not _fits(_TEXT, target):
        remedy = "Write the expression alone, with nothing around it."
        raise Invalid(f"this is a text, and the arg takes {describe_shape(target)}", remedy)


def _secret_not_allowed(label: str) -> Invalid:
    return Invalid(f"{label} holds a secret, and this arg is kept in the clear", _NO_SECRETS)


def _port_shape(port: Port | None) -> Shape:
    if port is None:
        return ANYTHING
    entity = RecordOf(port.entity)
    several: dict[str, Shape] = {"list": ListOf(entity), "map": MapOf(entity)}
    return several.get(port.shape, entity)


def _step(shape: Shape, step: str, label: str) -> tuple[str, Shape]:
    """Return a step as values spell it, and the shape that it leads to."""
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
    fields = [key for each in choices if isinstance(each, RecordOf) for key in each.fields]
    if fields:
        raise Invalid(f"{label} has no field {step!r}", suggest(step, fields))
    is_list = any(isinstance(each, ListOf) for each in choices)
    remedy = "Choose an item first, like [0]." if is_list else "Remove that step."
    raise Invalid(f"{label} is {describe_shape(shape)}, and has no {step!r}", remedy)


def _fits(source: Shape, target: Shape) -> bool:
    """Whether some value of one shape could be read as the other. The run checks the real one."""
    sources = [each for each in alternatives(source) if each != NULL]
    return any(_one_fits(each, taker) for each in sources for taker in alternatives(target))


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
    """Return `int`, `float` or `bool`. Any other single value is written as text."""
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
                pending += alternatives(OneOf(tuple(each.shape for each in shape.fields.values())))
            case ListOf(inner) | MapOf(inner):
                pending += alternatives(inner)


def _suggest_fields(shape: Shape) -> str:
    fields = [
        key for each in alternatives(shape) if isinstance(each, RecordOf) for key in each.fields
    ]
    return f"Read one of its fields: {', '.join(fields)}." if fields else ""


def _without_tags(value: Tree) -> Tree:
    if isinstance(value, dict):
        return {key: _without_tags(item) for key, item in value.items() if key != TYPE_KEY}
    if isinstance(value, list):
        return list(map(_without_tags, value))
    return str(value) if isinstance(value, Path) else value


# MERGED stackwire.graph.expressions.stand_ins: Checks args offline although some of their values are not known yet.
# MERGED
# MERGED Each such value is replaced by a sample. A problem is real if it remains whichever sample is tried.


_Attempt = Callable[[ScalarResolver], tuple[Args | None, list[Problem]]]
"""Reads the args, with their pending values settled in that way."""

_TEXTS = ("x", "2", "192.0.2.1", "1Gi", "/x", "x.example:80", "http://x.example", "0 0 * * *", "y")
_INTEGERS = (2, 30_000, 0, 1)


class _PlaceholderSearch:
    """Finds samples with which one instance's args are valid."""

    def __init__(self, attempt: _Attempt) -> None:
        self._attempt = attempt
        self._turns: Counter[FieldPath] = Counter()
        self._has_collection = False
        self.unknown_paths: dict[FieldPath, tuple[PendingValue, Shape, SourceLocation]] = {}
        """Where the pending values are."""

    def search(self) -> tuple[Args | None, list[Problem]]:
        """Return valid args, or else the real problems. There may be neither."""
        everywhere: list[set[Problem]] = []
        past_the_holes: list[set[Problem]] = []
        for _ in range(2 * len(_TEXTS)):
            args, problems = self._attempt(self._settle)
            if not problems:
                return args, []
            refused = {hole for each in problems if (hole := self._hole_at(each.path))}
            elsewhere = {each for each in problems if not self._hole_at(each.path)}
            everywhere.append(elsewhere)
            # Rules about several fields are only reached once each field is valid.
            if not (refused or self._has_collection):
                past_the_holes.append(elsewhere)
            self._turns.update(refused or self.unknown_paths.keys())
        return None, sorted(set.intersection(*(past_the_holes or everywhere)))

    def _hole_at(self, path: FieldPath) -> FieldPath | None:
        return next((hole for hole in self.unknown_paths if path[: len(hole)] == hole), None)

    def _settle(self, node: Scalar, shape: Shape, spot: SourceLocation) -> YamlNode:
        if not isinstance(node, PendingValue):
            return node
        self.unknown_paths[spot.path] = node, shape, spot
        turn = self._turns[spot.path]
        choice = next(each for each in alternatives(shape) if each != NULL)
        if choice == SECRET:
            return from_data(Secret(""))
        if len(node.parts) > 1:
            text = _TEXTS[turn % len(_TEXTS)]
            return from_data(
                "".join(each if isinstance(each, str) else text for each in node.parts)
            )
        samples = self._samples(choice, list(self.unknown_paths).index(spot.path))
        return from_data(samples[turn % len(samples)])

    def _samples(self, shape: Shape, number: int) -> list[object]:
        """Return values to try. Holes get different integers, as those may have to be unique."""
        integers: list[object] = [each + number for each in _INTEGERS]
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
                # No sample can stand for all collections, so the last one is refused outright.
                self._has_collection = True
                return [["x"], [], ...] if isinstance(shape, ListOf) else [{}, ...]
        return list(_TEXTS)


# MERGED stackwire.graph.arguments: Reads an instance's args: once for `check`, and again in a run if they wait for values.


@dataclass(frozen=True)
class CheckedArgs:
    """Args that have no problem."""

    args: Args
    wires: dict[str, Wire]
    """Those that their `from` references read, each by its text."""
    open: UnresolvedArgs | None


@dataclass(frozen=True)
class ArgsChecker:
    """An instance's args as nodes, and all that their rules depend on."""

    reader: Reader
    unit: type[Unit]
    id: str
    node: YamlNode | None
    inputs: Mapping[str, Wiring] | None
    """None if a wire is at fault. Rules about what is wired would only say so again."""
    spot: SourceLocation
    """Of the instance."""
    line: int
    """Of its key `args`."""

    def checked(self, *, may_be_pending: bool) -> CheckedArgs | None:
        """Return the args, or report their problems."""
        if not (may_be_pending and any(pending_in(self.node))):
            args, problems = self._attempt(None)
            self.reader.problems += problems
            return CheckedArgs(args, {}, None) if args else None
        stand_ins = _PlaceholderSearch(self._attempt)
        args, problems = stand_ins.search()
        self.reader.problems += problems
        readings: dict[OutputReference, _CheckedReference] = {}
        are_sound = [self._read(*hole, readings) for hole in stand_ins.unknown_paths.values()]
        if problems or not all(are_sound):
            return None
        unknown_paths = tuple(path[len(self.spot.path) + 1 :] for path in stand_ins.unknown_paths)
        return CheckedArgs(
            args or self.unit.Args.model_construct(),
            {str(each.wire): each.wire for each in readings.values()},
            UnresolvedArgs(self.settled, unknown_paths, has_placeholders=args is not None),
        )

    def passed_on(self) -> CheckedArgs | None:
        """Check a YAML composite's args. Their values are checked where its children take them."""
        before = len(self.reader.problems)
        spot = (self.spot / "args").on(self.line)
        fields = RecordOf(self.unit.Args).fields
        node = self.node
        if isinstance(node, PendingValue):
            if self._read(node, None, spot, {}):
                self.reader.reject(Invalid("they must be a map in the file", "Name each."), spot)
            return None
        given = self.reader.mapping(node, spot, fields)
        for key, field in fields.items():
            if field.is_required and not given.get(key):
                fault = Invalid(f"'{key}' is required", f"Add `{key}:` with a value.", (key,))
                self.reader.reject(fault, spot, given)
        readings: dict[OutputReference, _CheckedReference] = {}
        are_sound = [
            self._read(pending, None, spot / key, readings)
            for key, value in given.values.items()
            for pending in pending_in(value)
        ]
        if len(self.reader.problems) > before or not all(are_sound):
            return None
        wires = {str(each.wire): each.wire for each in readings.values()}
        return CheckedArgs(self.unit.Args.model_construct(None, **untyped(given)), wires, None)

    def settled(self, outputs: Mapping[str, Tree]) -> Args:
        """Return the args with the values that came, given by the text of each wire.

        Raises `Deferred` if one is unknown, and its arg cannot wait.
        """
        unknown: list[SourceLocation] = []
        args, problems = self._attempt(partial(self._settle, outputs, unknown))
        if problems and unknown:
            raise _unknown_until_apply(unknown[0])
        if args is None:
            raise GraphError(problems)
        return args

    def _attempt(self, settle: ScalarResolver | None) -> tuple[Args | None, list[Problem]]:
        reader = self.reader.fork(settle)
        args = reader.model(self.unit.Args, self.node, (self.spot / "args").on(self.line))
        if args is not None and self.inputs is not None:
            for fault in self.unit.check(self.id, args, wired_inputs(self.unit, self.inputs)):
                reader.reject(fault, self._spot_of(fault), self.node)
        return None if reader.problems else args, reader.problems

    def _spot_of(self, fault: Invalid) -> SourceLocation:
        """Return where a fault of the unit's `check` is. Its words name args only if written."""
        if not fault.at:
            return self.spot
        is_written = isinstance(self.node, YamlMap) and fault.at[0] in self.node.values
        return self.spot / "args" if is_written else replace(self.spot, path=("args",))

    def _read(
        self,
        node: PendingValue,
        shape: Shape | None,
        spot: SourceLocation,
        readings: dict[OutputReference, _CheckedReference],
    ) -> bool:
        """Check a pending value, and add what it reads. Returns whether it is sound."""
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
        except Invalid as fault:
            self.reader.reject(fault, spot.on(node.line))
            return False
        readings |= own
        return True

    def _settle(
        self,
        outputs: Mapping[str, Tree],
        unknown: list[SourceLocation],
        node: Scalar,
        shape: Shape,
        spot: SourceLocation,
    ) -> YamlNode:
        choices = [each for each in alternatives(shape) if each != NULL]
        try:
            settled = (
                _resolved_node(node, outputs, shape) if isinstance(node, PendingValue) else node
            )
            value = settled.value if isinstance(settled, Opaque) else None
            if isinstance(value, Secret) and SECRET not in choices:
                raise _secret_not_allowed("what it reads")
        except Invalid as fault:
            reader = self.reader.fork()
            reader.reject(fault, spot.on(node.line))
            raise GraphError(reader.problems) from None
        if value is UNKNOWN:
            unknown.append(spot)
            # Free-form data takes anything, but its unit does not expect a late value in it.
            if ANYTHING in choices:
                raise _unknown_until_apply(spot)
        elif isinstance(node, PendingValue) and choices == [SECRET] and type(settled) is Scalar:
            return from_data(Secret(settled.text))
        return settled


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
            raise Invalid(f"{part} is several values, and cannot stand in a text", "Go into it.")
    whole = values[0] if len(values) == 1 else _joined(values)
    return replace(from_data(map_leaves(whole, _without_source)), start=node.start)


def _joined(values: list[Tree]) -> Tree:
    """Return the values as one text. It is unknown, or else secret, if any of them is."""
    if any(value is UNKNOWN for value in values):
        return UNKNOWN
    text = "".join(map(_as_text, values))
    return Secret(text) if any(isinstance(value, Secret) for value in values) else text


def _as_text(value: Tree) -> str:
    if isinstance(value, Secret):
        return secret_text_of(value) or ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _without_source(leaf: Tree) -> Tree:
    """Drop where a secret was first read from: the state does not keep that with an output."""
    return replace(leaf, source=None) if isinstance(leaf, Secret) else leaf


def _unknown_until_apply(spot: SourceLocation) -> Deferred:
    label = spot.label.partition(".")[2]
    return Deferred(f"{label} is known only after apply", "Give that value in the file.")
