"""Reads an instance's args: once for `check`, and again in a run if they wait for values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from stackwire.catalogue.shapes import ANYTHING, NULL, SECRET, RecordOf, Shape, alternatives
from stackwire.contract.errors import Deferred, GraphError, Invalid, Problem
from stackwire.contract.late import UNKNOWN
from stackwire.contract.secret import Secret, hidden_text
from stackwire.contract.unit import Args, Unit, wired
from stackwire.contract.wire import Wire, Wiring
from stackwire.document.nodes import Opaque, Scalar, YamlMap, YamlNode, from_data
from stackwire.graph.expressions.flows import Reading, reading_of, require_fit, secret_refused
from stackwire.graph.expressions.pending import Flow, OpenVar, Pending, pending_in
from stackwire.graph.expressions.stand_ins import StandIns
from stackwire.graph.model import OpenArgs, open_vars_fault
from stackwire.graph.neighbours import Undecided
from stackwire.graph.reader import Reader, Settle, untyped
from stackwire.graph.spot import Spot
from stackwire.values.tree import Tree, map_leaves


@dataclass(frozen=True)
class Checked:
    """Args that have no problem."""

    args: Args
    wires: dict[str, Wire]
    """Those that their `from` references read, each by its text."""
    open: OpenArgs | None


@dataclass(frozen=True)
class Arguments:
    """An instance's args as nodes, and all that their rules depend on."""

    reader: Reader
    unit: type[Unit]
    id: str
    node: YamlNode | None
    inputs: Mapping[str, Wiring] | None
    """None if a wire is at fault. Rules about what is wired would only say so again."""
    spot: Spot
    """Of the instance."""
    line: int
    """Of its key `args`."""

    def checked(self, *, may_be_pending: bool) -> Checked | None:
        """Return the args, or report their problems."""
        if not (may_be_pending and any(pending_in(self.node))):
            args, problems = self._attempt(None)
            self.reader.problems += problems
            return Checked(args, {}, None) if args else None
        stand_ins = StandIns(self._attempt)
        args, problems = stand_ins.search()
        self.reader.problems += problems
        readings: dict[Flow, Reading] = {}
        are_sound = [self._read(*hole, readings) for hole in stand_ins.holes.values()]
        if problems or not all(are_sound):
            return None
        holes = tuple(path[len(self.spot.path) + 1 :] for path in stand_ins.holes)
        return Checked(
            args or self.unit.Args.model_construct(),
            {str(each.wire): each.wire for each in readings.values()},
            OpenArgs(self.settled, holes, has_samples=args is not None),
        )

    def passed_on(self) -> Checked | None:
        """Check a YAML composite's args. Their values are checked where its children take them."""
        before = len(self.reader.problems)
        spot = (self.spot / "args").on(self.line)
        fields = RecordOf(self.unit.Args).fields
        node = self.node
        if isinstance(node, Pending):
            if self._read(node, None, spot, {}):
                self.reader.reject(Invalid("they must be a map in the file", "Name each."), spot)
            return None
        given = self.reader.mapping(node, spot, fields)
        for key, field in fields.items():
            if field.is_required and not given.get(key):
                fault = Invalid(f"'{key}' is required", f"Add `{key}:` with a value.", (key,))
                self.reader.reject(fault, spot, given)
        readings: dict[Flow, Reading] = {}
        are_sound = [
            self._read(pending, None, spot / key, readings)
            for key, value in given.values.items()
            for pending in pending_in(value)
        ]
        if len(self.reader.problems) > before or not all(are_sound):
            return None
        wires = {str(each.wire): each.wire for each in readings.values()}
        return Checked(self.unit.Args.model_construct(None, **untyped(given)), wires, None)

    def settled(self, outputs: Mapping[str, Tree]) -> Args:
        """Return the args with the values that came, given by the text of each wire.

        Raises `Deferred` if one is unknown, and its arg cannot wait.
        """
        unknown: list[Spot] = []
        args, problems = self._attempt(partial(self._settle, outputs, unknown))
        if problems and unknown:
            raise _known_only_later(unknown[0])
        if args is None:
            raise GraphError(problems)
        return args

    def _attempt(self, settle: Settle | None) -> tuple[Args | None, list[Problem]]:
        reader = self.reader.fork(settle)
        args = reader.model(self.unit.Args, self.node, (self.spot / "args").on(self.line))
        if args is not None and self.inputs is not None:
            for fault in self.unit.check(self.id, args, wired(self.unit, self.inputs)):
                reader.reject(fault, self._spot_of(fault), self.node)
        return None if reader.problems else args, reader.problems

    def _spot_of(self, fault: Invalid) -> Spot:
        """Return where a fault of the unit's `check` is. Its words name args only if written."""
        if not fault.at:
            return self.spot
        is_written = isinstance(self.node, YamlMap) and fault.at[0] in self.node.values
        return self.spot / "args" if is_written else replace(self.spot, path=("args",))

    def _read(
        self, node: Pending, shape: Shape | None, spot: Spot, readings: dict[Flow, Reading]
    ) -> bool:
        """Check a pending value, and add what it reads. Returns whether it is sound."""
        try:
            for part in node.parts:
                if isinstance(part, Invalid):
                    raise part
            own = {part: reading_of(part) for part in node.parts if isinstance(part, Flow)}
            if own and shape:
                require_fit(list(own.values()), shape, is_text=len(node.parts) > 1)
        except Undecided:
            return False
        except Invalid as fault:
            self.reader.reject(fault, spot.on(node.line))
            return False
        readings |= own
        return True

    def _settle(
        self,
        outputs: Mapping[str, Tree],
        unknown: list[Spot],
        node: Scalar,
        shape: Shape,
        spot: Spot,
    ) -> YamlNode:
        choices = [each for each in alternatives(shape) if each != NULL]
        try:
            settled = _valued(node, outputs, shape) if isinstance(node, Pending) else node
            value = settled.value if isinstance(settled, Opaque) else None
            if isinstance(value, Secret) and SECRET not in choices:
                raise secret_refused("what it reads")
        except Invalid as fault:
            reader = self.reader.fork()
            reader.reject(fault, spot.on(node.line))
            raise GraphError(reader.problems) from None
        if value is UNKNOWN:
            unknown.append(spot)
            # Free-form data takes anything, but its unit does not expect a late value in it.
            if ANYTHING in choices:
                raise _known_only_later(spot)
        elif isinstance(node, Pending) and choices == [SECRET] and type(settled) is Scalar:
            return from_data(Secret(settled.text))
        return settled


def _valued(node: Pending, outputs: Mapping[str, Tree], shape: Shape) -> YamlNode:
    if names := [part.name for part in node.parts if isinstance(part, OpenVar)]:
        raise open_vars_fault(names)
    values = [
        reading_of(part).value(outputs) if isinstance(part, Flow) else part for part in node.parts
    ]
    for part, value in zip(node.parts, values, strict=True):
        may_be_null = len(values) == 1 and not {NULL, ANYTHING}.isdisjoint(alternatives(shape))
        if value is None and not may_be_null:
            raise Invalid(f"{part} has no value", "Read another field.")
        if len(values) > 1 and isinstance(value, dict | list):
            raise Invalid(f"{part} is several values, and cannot stand in a text", "Go into it.")
    whole = values[0] if len(values) == 1 else _joined(values)
    return replace(from_data(map_leaves(whole, _unsourced)), start=node.start)


def _joined(values: list[Tree]) -> Tree:
    """Return the values as one text. It is unknown, or else secret, if any of them is."""
    if any(value is UNKNOWN for value in values):
        return UNKNOWN
    text = "".join(map(_as_text, values))
    return Secret(text) if any(isinstance(value, Secret) for value in values) else text


def _as_text(value: Tree) -> str:
    if isinstance(value, Secret):
        return hidden_text(value) or ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _unsourced(leaf: Tree) -> Tree:
    """Drop where a secret was first read from: the state does not keep that with an output."""
    return replace(leaf, source=None) if isinstance(leaf, Secret) else leaf


def _known_only_later(spot: Spot) -> Deferred:
    label = spot.label.partition(".")[2]
    return Deferred(f"{label} is known only after apply", "Give that value in the file.")
