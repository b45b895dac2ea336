"""Turns what is written under `instances` into one entry for each instance that there is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stackwire.catalogue.overlay import SECTION, deep_merged, overlaid, removes, without_blanks
from stackwire.catalogue.shapes import ANYTHING, RecordOf
from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.unit import Unit
from stackwire.contract.wire import ORDER_PORT, Wiring
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.dag import Dag, with_ancestors
from stackwire.graph.expand.expressions import PendingValue, Scope, StaticEvaluator, unset_value
from stackwire.graph.link.wiring import SymbolTable, WrittenInput, ports_of, source_names
from stackwire.graph.read.environments import Overrides
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.settings import (
    MAX_LOOP_ITEMS,
    EnabledSetting,
    InstanceSettings,
    TooLarge,
    check_name,
    settings_in,
)
from stackwire.graph.read.source import GraphSource

# MERGED stackwire.graph.loops: The items of a `for_each`.


def _loop_items(
    node: YamlNode, statics: StaticEvaluator, spot: SourceLocation
) -> dict[str, YamlNode] | None:
    """Return a loop's items by key, or None if they cannot be told.

    A key is part of its member's id. So a list's item goes by its own text, never by its place.
    """
    pairs: list[tuple[YamlNode | None, YamlNode]]
    if isinstance(node, YamlMap):
        pairs = [(node.keys[key], item) for key, item in node.values.items()]
    elif isinstance(node, YamlList):
        pairs = [
            (item.get("name") if isinstance(item, YamlMap) else item, item) for item in node.items
        ]
    else:
        if statics.is_known(node, spot):
            fault = Invalid("a loop goes over a map or a list", "Write one, or name a var that is.")
            statics.reader.reject(fault, spot)
        return None
    if len(pairs) > MAX_LOOP_ITEMS:
        cause = f"this loop has {len(pairs):,} items; the limit is {MAX_LOOP_ITEMS:,}"
        raise TooLarge(spot.line, cause)
    items: dict[str, YamlNode] = {}
    for key, item in pairs:
        try:
            if not isinstance(key, PendingValue) or statics.is_known(key, spot):
                items[_item_key(key, items)] = item
        except Invalid as fault:
            statics.reader.reject(fault, spot.on((key or item).line))
    return items if len(items) == len(pairs) else None


def _each_node(key: str | YamlNode, value: YamlNode) -> YamlMap:
    """Return what `each` stands for."""
    values = {"key": Scalar(key, plain=False) if isinstance(key, str) else key, "value": value}
    return YamlMap(values, {name: Scalar(name) for name in values})


def _item_key(node: YamlNode | None, taken: dict[str, YamlNode]) -> str:
    if not isinstance(node, Scalar):
        raise Invalid("this item has no name", "Give it the key `name`, or loop over a map.")
    if node.text in taken:
        raise Invalid(f"{node.text!r} is in this loop twice", "Remove one of them.")
    return check_name(node.text)


# MERGED stackwire.graph.entries: Turns what is written under `instances` into one entry for each instance that there is.
# MERGED
# MERGED Loops are unrolled, overrides laid on and disabled instances left out. Nothing is wired yet.


_READS_EACH = re.compile(r"(\$\{\{|\[)\s*each\b")


class Layer(NamedTuple):
    """One text about an instance: the file's own, or an override."""

    body: YamlMap
    scope: Scope
    is_own: bool = False
    """Whether it is an override of the environment's own."""


@dataclass
class Entry:
    """An instance as its layers add up. Its expressions are filled, and nothing is checked."""

    name: str
    spot: SourceLocation
    unit: type[Unit] | None = None
    args: YamlNode | None = None
    args_line: int = 0
    inputs: dict[str, WrittenInput | Wiring] = field(default_factory=dict)
    input_keys: dict[str, Scalar] = field(default_factory=dict)
    settings: YamlMap = field(default_factory=YamlMap)
    key: str | None = None
    """In a loop, what its id ends with."""
    has_own_args: bool = False
    """Whether the environment itself gives it args or a unit."""
    vars: set[str] = field(default_factory=set)
    """The graph's vars that it reads."""


class EntryBuilder:
    """Makes the entries of one environment."""

    def __init__(
        self, source: GraphSource, statics: StaticEvaluator, overrides: Overrides, top: Scope
    ):
        self._source = source
        self._statics = statics
        self._reader = statics.reader
        self._overrides = overrides
        self._top = top

    def of(self, name: str, spot: SourceLocation, body: YamlMap, scope: Scope) -> Iterator[Entry]:
        """Yield the entries for one key of `instances`, and tell the scope's neighbours of them.

        An entry with no name is a loop's body that has no item. It is only there to be checked.
        """
        neighbours = scope.neighbours
        try:
            check_name(name)
        except Invalid as error:
            self._reader.report(spot, error.cause, error.remedy)
        used: set[str] = set()
        layers = self.layers(body, scope, used, neighbours.prefix + name)
        loop = _last_layer_with(layers, "for_each")
        if loop is None:
            yield from self._if_enabled(Entry(name, spot, vars=used), layers, scope)
            return
        items = self._items(loop, spot / "for_each")
        members: list[Entry] = []
        copied = [node for key, node in body.values.items() if key != "for_each"]
        size = sum(node.size for node in copied)
        length = sum(node.length for node in copied)
        for key, item in (items or {}).items():
            scope.budget.spend(spot.line, instances=1, values=size, repeated=length)
            member = f"{name}/{key}"
            at = replace(spot, label=f"{spot.label}/{key}")
            entry = Entry(member, at, key=key, vars=set(used))
            names = neighbours.prefix + name, neighbours.prefix + member
            own = self.layers(body, scope, entry.vars, *names, each=_each_node(key, item))
            members += self._if_enabled(entry, own, scope)
        neighbours.loops[name] = None if items is None else [each.name for each in members]
        if items and not members:
            neighbours.disabled.add(name)
        yield from members
        if not items:
            unknown = _each_node(unset_value(""), unset_value(""))
            layers = self.layers(body, scope, set(), neighbours.prefix + name, each=unknown)
            yield self.laid(Entry("", spot), layers)

    def layers(
        self, body: YamlMap, scope: Scope, used: set[str], *names: str, each: YamlMap | None = None
    ) -> list[Layer]:
        """Return a body with the overrides of these names, which are written among the graph's."""
        own = replace(scope, each=each, used=used)
        top = own if scope is self._top else replace(self._top, each=each, used=used)
        overrides = self._overrides.of(*names)
        said = without_blanks if self._source.format > 1 else lambda written: written
        return [Layer(body, own), *(Layer(said(each.body), top, each.is_own) for each in overrides)]

    def is_enabled(self, layers: Sequence[Layer], spot: SourceLocation) -> bool:
        """Whether the instance is there. It counts as being there if that cannot be told."""
        layer = _last_layer_with(layers, "enabled")
        if layer is None:
            return True
        node = self._statics.value(
            settings_in(layer.body, EnabledSetting), layer.scope, spot / "enabled"
        )
        switch = node and self._reader.model(EnabledSetting, node, spot)
        return switch.enabled if switch else True

    def laid(self, entry: Entry, layers: Sequence[Layer]) -> Entry:
        """Lay these on the entry, and return it."""
        if not (entry.unit or any(each.body.get("unit") for each in layers)):
            self._lay_unit(entry, layers[0])
        for layer in layers:
            is_new = bool(layer.body.get("unit")) and self._lay_unit(entry, layer)
            self._lay_args(entry, layer, is_first=is_new)
            self._lay_inputs(entry, layer)
            self._lay_settings(entry, layer)
            entry.has_own_args |= layer.is_own and any(map(layer.body.get, ("args", "unit")))
        return entry

    def _if_enabled(self, entry: Entry, layers: Sequence[Layer], scope: Scope) -> Iterator[Entry]:
        if self.is_enabled(layers, entry.spot):
            self.laid(entry, layers)
            scope.neighbours.sources[entry.name] = entry.unit
            yield entry
        else:
            scope.neighbours.disabled.add(entry.name)

    def _items(self, layer: Layer, spot: SourceLocation) -> Mapping[str, YamlNode] | None:
        written = layer.body.values["for_each"]
        return _loop_items(layer.scope.filled(written), self._statics, spot.on(written.line))

    def _lay_unit(self, entry: Entry, layer: Layer) -> bool:
        """Set the unit, and return whether it is another. That starts from empty args."""
        node = layer.body.get("unit")
        earlier = entry.unit
        try:
            entry.unit = self._source.unit(node)
        except Invalid as error:
            spot = replace(entry.spot, path=("unit",))
            self._reader.reject(error, spot.on(node.line) if node else spot)
            entry.unit = None
        if earlier and entry.unit and entry.unit is not earlier:
            entry.args = None
            for port in entry.inputs.keys() - {*ports_of(entry.unit), ORDER_PORT}:
                del entry.inputs[port]
                entry.input_keys.pop(port, None)
        return entry.unit is not earlier

    def _lay_args(self, entry: Entry, layer: Layer, *, is_first: bool) -> None:
        if "args" not in layer.body.values:
            return
        args = layer.scope.filled(layer.body.values["args"])
        entry.args_line = layer.body.keys["args"].line
        shape = RecordOf(entry.unit.Args) if entry.unit else ANYTHING
        lay = deep_merged if self._source.format == 1 else overlaid
        entry.args = args if is_first else lay(entry.args, args, shape)

    def _lay_inputs(self, entry: Entry, layer: Layer) -> None:
        if "inputs" not in layer.body.values:
            return
        written = layer.scope.filled(layer.body.values["inputs"])
        if written.is_null:
            entry.inputs = {}
            entry.input_keys = {}
        elif isinstance(written, Scalar) and not self._statics.is_known(written, entry.spot):
            entry.unit = None
            return
        given = self._reader.mapping(written, entry.spot / "inputs")
        neighbours = layer.scope.neighbours
        for port, node in without_blanks(given).values.items():
            earlier = entry.inputs.get(port)
            is_alike = isinstance(earlier, WrittenInput) and earlier.neighbours is neighbours
            laid = (
                overlaid(earlier.node, node)
                if isinstance(earlier, WrittenInput) and is_alike
                else node
            )
            entry.inputs[port] = WrittenInput(laid, neighbours)
        entry.input_keys |= given.keys

    def _lay_settings(self, entry: Entry, layer: Layer) -> None:
        written = settings_in(layer.body, InstanceSettings)
        if self._source.format > 1:
            written = without_blanks(written)
        if isinstance(own_id := written.get("id"), Scalar) and _READS_EACH.search(own_id.text):
            entry.key = None  # It is whole as it is written.
        values = {key: layer.scope.filled(node) for key, node in written.values.items()}
        entry.settings = YamlMap(entry.settings.values | values, entry.settings.keys | written.keys)


def _last_layer_with(layers: Sequence[Layer], key: str) -> Layer | None:
    """Return the last layer that has the key, unless it removes it."""
    layer = next((each for each in reversed(layers) if key in each.body.values), None)
    is_removed = layer and removes(layer.body.values[key], SECTION, is_inherited=True)
    return None if is_removed else layer


# MERGED stackwire.graph.defaults: Gives the `defaults` to the instances that do not say otherwise.


# Any one of these inputs says where an instance's objects go. The first is the most exact.
_PLACEMENT_INPUTS = ("existing", "namespace", "cluster")


def apply_defaults(
    reader: Reader, defaults: YamlMap, entries: Sequence[Entry], neighbours: SymbolTable, dag: Dag
) -> None:
    """Add the defaults to the entries, and their wires to the DAG.

    A wire's source and all that comes before it get no such wire, which would close a cycle.
    """
    settings = settings_in(defaults, InstanceSettings)
    for entry in entries if settings.values else ():
        own = entry.settings
        entry.settings = YamlMap(settings.values | own.values, settings.keys | own.keys)
    inputs = reader.mapping(defaults.get("inputs"), SourceLocation() / "defaults" / "inputs")
    _check_ports(reader, inputs, entries)
    for port in sorted(inputs.values, key=_rank):
        node = inputs.values[port]
        sources = neighbours.meant_by(source_names(node))
        earlier = with_ancestors(dag, sources)
        for entry in entries:
            if entry.name not in earlier and _needs_default(entry, port):
                entry.inputs[port] = WrittenInput(node, neighbours, is_default=True)
                dag.add_edges_from((source, entry.name) for source in sources if entry.name)


def _rank(port: str) -> int:
    return _PLACEMENT_INPUTS.index(port) if port in _PLACEMENT_INPUTS else len(_PLACEMENT_INPUTS)


def _needs_default(entry: Entry, port: str) -> bool:
    if entry.unit is None or port not in ports_of(entry.unit) or port in entry.inputs:
        return False
    if port not in _PLACEMENT_INPUTS or entry.unit.input_ports[port].required:
        return True
    given = (entry.inputs.get(each) for each in _PLACEMENT_INPUTS)
    is_wired = any(isinstance(each, WrittenInput) and not each.node.is_null for each in given)
    is_named = port == "namespace" and isinstance(entry.args, YamlMap) and entry.args.get(port)
    return not (is_wired or is_named)


def _check_ports(reader: Reader, inputs: YamlMap, entries: Sequence[Entry]) -> None:
    """Report a default that no instance could take."""
    ports = {port for each in entries if each.unit for port in ports_of(each.unit)}
    for port, key in inputs.keys.items():
        if (
            port not in ports
            and port not in _PLACEMENT_INPUTS
            and all(each.unit for each in entries)
        ):
            fault = Invalid(f"no instance has the input {port!r}", suggest(port, ports))
            reader.reject(fault, (SourceLocation() / "defaults" / "inputs").on(key.line))
