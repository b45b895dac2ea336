"""`from` references: the type of what each reads, whether that fits its arg, and its value."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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
    Single,
    alternatives,
    in_words,
    shape_of,
)
from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.late import UNKNOWN
from stackwire.contract.model import TYPE_KEY
from stackwire.contract.secret import Credential
from stackwire.contract.unit import Port
from stackwire.contract.wire import Wire
from stackwire.graph.expressions.pending import Flow
from stackwire.values.tree import Tree

TEXT = shape_of(str)
_CREDENTIAL = shape_of(Credential)
_NO_SECRETS = "Use an arg that takes a secret, such as `env` or `secret_values`."


@dataclass(frozen=True)
class Reading:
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


def reading_of(flow: Flow) -> Reading:
    """Follow a reference through the types of its entity. Raises if it leads nowhere."""
    wire, port, steps = flow.neighbours.output(flow.steps)
    shape = _shape_of(port)
    label = ".".join(("from", *flow.steps[: len(flow.steps) - len(steps)]))
    path = []
    for step in steps:
        name, shape = _step(shape, step, label)
        path.append(name)
        label += f".{step}"
    return Reading(str(flow), wire, tuple(path), shape)


def require_fit(readings: list[Reading], target: Shape, *, is_text: bool) -> None:
    """Raise unless an arg of that shape takes the reading, or else a text with these in it."""
    for reading in readings:
        inner = list(_shapes_within(reading.shape))
        if _CREDENTIAL in inner:
            remedy = "Read one of its other fields, or wire the entity to an input."
            raise Invalid(f"{reading.label} holds a credential, which no arg takes", remedy)
        takers = alternatives(target) if is_text else _shapes_within(target)
        if SECRET in inner and SECRET not in takers:
            raise secret_refused(reading.label)
        if not _fits(reading.shape, OneOf((TEXT, SECRET)) if is_text else target):
            wanted = "cannot stand in a text" if is_text else f"this takes {in_words(target)}"
            cause = f"{reading.label} is {in_words(reading.shape)}, and {wanted}"
            raise Invalid(cause, _fields_of(reading.shape) or "Read another field.")
    if is_text and not _fits(TEXT, target):
        remedy = "Write the expression alone, with nothing around it."
        raise Invalid(f"this is a text, and the arg takes {in_words(target)}", remedy)


def secret_refused(label: str) -> Invalid:
    return Invalid(f"{label} holds a secret, and this arg is kept in the clear", _NO_SECRETS)


def _shape_of(port: Port | None) -> Shape:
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
    raise Invalid(f"{label} is {in_words(shape)}, and has no {step!r}", remedy)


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
    is_duration = isinstance(target, Single) and target.words == "duration"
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


def _fields_of(shape: Shape) -> str:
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
