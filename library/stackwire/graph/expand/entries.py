"""Turns a graph's `instances` section into one `Entry` for each instance of an environment.

Unrolls loops, applies overrides and defaults, and drops disabled instances. Wires are resolved
later.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stackwire.catalogue.overlay import SECTION, overlaid, removes, without_blanks
from stackwire.catalogue.shapes import ANYTHING, RecordOf
from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.unit import Args, Unit
from stackwire.contract.wire import ORDER_PORT, Wiring
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.dag import Dag, with_ancestors
from stackwire.graph.expand.expressions import PendingValue, Scope, StaticEvaluator, unset_value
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
from stackwire.graph.read.wiring import SymbolTable, WrittenInput, ports_of, source_names

_READS_EACH = re.compile(r"(\$\{\{|\[)\s*each\b")

# Each of these inputs decides where an instance's objects go. The most specific is first.
_PLACEMENT_INPUTS = ("existing", "namespace", "cluster")


class Layer(NamedTuple):
    """One YAML body for an instance: its declaration, or an environment's override of it."""

    body: YamlMap
    scope: Scope
    is_own: bool = False
    """Whether this is an override that the environment declares itself, and does not inherit."""


@dataclass
class Entry:
    """An instance with its overrides applied and expressions evaluated, but not yet validated."""

    name: str
    location: SourceLocation
    unit: type[Unit] | None = None
    args: YamlNode | None = None
    args_line: int = 0
    args_type: type[Args] | None = None
    """The subclass of the unit's `Args` that a composite has given this child, if any."""
    inputs: dict[str, WrittenInput | Wiring] = field(default_factory=dict)
    input_keys: dict[str, Scalar] = field(default_factory=dict)
    settings: YamlMap = field(default_factory=YamlMap)
    key: str | None = None
    """For a loop member, the item's key, which is appended to the instance's id."""
    has_own_args: bool = False
    """Whether the environment directly overrides the instance's args or unit."""
    vars: set[str] = field(default_factory=set)
    """The names of the graph's vars that the instance reads."""


class EntryBuilder:
    """Creates the `Entry` of each instance in one environment."""

    def __init__(
        self, source: GraphSource, evaluator: StaticEvaluator, overrides: Overrides, top: Scope
    ):
        self._source = source
        self._evaluator = evaluator
        self._reader = evaluator.reader
        self._overrides = overrides
        self._top = top

    def of(
        self, name: str, location: SourceLocation, body: YamlMap, scope: Scope
    ) -> Iterator[Entry]:
        """Yield the entries for one key of `instances`, and add them to the scope's symbol table.

        A loop with no known items yields one entry without a name, only so that its body is
        validated.
        """
        symbols = scope.symbols
        try:
            check_name(name)
        except Invalid as error:
            self._reader.report(location, error.cause, error.remedy)
        used: set[str] = set()
        layers = self.layers(body, scope, used, symbols.prefix + name)
        loop = _last_layer_with(layers, "for_each")
        if loop is None:
            yield from self._if_enabled(Entry(name, location, vars=used), layers, scope)
            return
        items = self._items(loop, location / "for_each")
        members: list[Entry] = []
        copied = [node for key, node in body.values.items() if key != "for_each"]
        size = sum(node.size for node in copied)
        length = sum(node.length for node in copied)
        for key, item in (items or {}).items():
            scope.budget.spend(location.line, instances=1, values=size, repeated=length)
            member = f"{name}/{key}"
            at = replace(location, label=f"{location.label}/{key}")
            entry = Entry(member, at, key=key, vars=set(used))
            names = symbols.prefix + name, symbols.prefix + member
            own = self.layers(body, scope, entry.vars, *names, each=_each_node(key, item))
            members += self._if_enabled(entry, own, scope)
        symbols.loops[name] = None if items is None else [member.name for member in members]
        if items and not members:
            symbols.disabled.add(name)
        yield from members
        if not items:
            unknown = _each_node(unset_value(""), unset_value(""))
            layers = self.layers(body, scope, set(), symbols.prefix + name, each=unknown)
            yield self.apply_layers(Entry("", location), layers)

    def layers(
        self, body: YamlMap, scope: Scope, used: set[str], *names: str, each: YamlMap | None = None
    ) -> list[Layer]:
        """Return an instance's own body, followed by the environment's overrides for `names`.

        Overrides are evaluated in the graph's scope, even for the child of a composite.
        """
        own = replace(scope, each=each, used=used)
        top = own if scope is self._top else replace(self._top, each=each, used=used)
        overrides = self._overrides.of(*names)
        return [
            Layer(body, own),
            *(Layer(without_blanks(override.body), top, override.is_own) for override in overrides),
        ]

    def is_enabled(self, layers: Sequence[Layer], location: SourceLocation) -> bool:
        """Whether the instance is enabled. True if the value of `enabled` is not known yet."""
        layer = _last_layer_with(layers, "enabled")
        if layer is None:
            return True
        node = self._evaluator.value(
            settings_in(layer.body, EnabledSetting), layer.scope, location / "enabled"
        )
        switch = node and self._reader.model(EnabledSetting, node, location)
        return switch.enabled if switch else True

    def apply_layers(self, entry: Entry, layers: Sequence[Layer]) -> Entry:
        """Apply the layers to the entry in order, and return the entry."""
        if not (entry.unit or any(layer.body.get("unit") for layer in layers)):
            self._apply_unit(entry, layers[0])
        for layer in layers:
            is_new = bool(layer.body.get("unit")) and self._apply_unit(entry, layer)
            self._apply_args(entry, layer, is_first=is_new)
            self._apply_inputs(entry, layer)
            self._apply_settings(entry, layer)
            entry.has_own_args |= layer.is_own and any(map(layer.body.get, ("args", "unit")))
        return entry

    def _if_enabled(self, entry: Entry, layers: Sequence[Layer], scope: Scope) -> Iterator[Entry]:
        if self.is_enabled(layers, entry.location):
            self.apply_layers(entry, layers)
            scope.symbols.sources[entry.name] = entry.unit
            yield entry
        else:
            scope.symbols.disabled.add(entry.name)

    def _items(self, layer: Layer, location: SourceLocation) -> Mapping[str, YamlNode] | None:
        written = layer.body.values["for_each"]
        return _loop_items(layer.scope.filled(written), self._evaluator, location.on(written.line))

    def _apply_unit(self, entry: Entry, layer: Layer) -> bool:
        """Set the entry's unit, and return whether it changed. A new unit starts with no args."""
        node = layer.body.get("unit")
        earlier = entry.unit
        try:
            entry.unit = self._source.unit(node)
        except Invalid as error:
            location = replace(entry.location, path=("unit",))
            self._reader.reject(error, location.on(node.line) if node else location)
            entry.unit = None
        if earlier and entry.unit and entry.unit is not earlier:
            entry.args = None
            for port in entry.inputs.keys() - {*ports_of(entry.unit), ORDER_PORT}:
                del entry.inputs[port]
                entry.input_keys.pop(port, None)
        return entry.unit is not earlier

    def _apply_args(self, entry: Entry, layer: Layer, *, is_first: bool) -> None:
        if "args" not in layer.body.values:
            return
        args = layer.scope.filled(layer.body.values["args"])
        entry.args_line = layer.body.keys["args"].line
        shape = RecordOf(entry.unit.Args) if entry.unit else ANYTHING
        entry.args = args if is_first else overlaid(entry.args, args, shape)

    def _apply_inputs(self, entry: Entry, layer: Layer) -> None:
        if "inputs" not in layer.body.values:
            return
        written = layer.scope.filled(layer.body.values["inputs"])
        if written.is_null:
            entry.inputs = {}
            entry.input_keys = {}
        elif isinstance(written, Scalar) and not self._evaluator.is_known(written, entry.location):
            entry.unit = None
            return
        given = self._reader.mapping(written, entry.location / "inputs")
        symbols = layer.scope.symbols
        for port, node in without_blanks(given).values.items():
            earlier = entry.inputs.get(port)
            if isinstance(earlier, WrittenInput) and earlier.symbols is symbols:
                entry.inputs[port] = WrittenInput(overlaid(earlier.node, node), symbols)
            else:
                entry.inputs[port] = WrittenInput(node, symbols)
        entry.input_keys |= given.keys

    def _apply_settings(self, entry: Entry, layer: Layer) -> None:
        written = without_blanks(settings_in(layer.body, InstanceSettings))
        if isinstance(own_id := written.get("id"), Scalar) and _READS_EACH.search(own_id.text):
            entry.key = None  # The id already uses `each`, so do not append the item's key.
        values = {key: layer.scope.filled(node) for key, node in written.values.items()}
        entry.settings = YamlMap(entry.settings.values | values, entry.settings.keys | written.keys)


def apply_defaults(
    reader: Reader, defaults: YamlMap, entries: Sequence[Entry], symbols: SymbolTable, dag: Dag
) -> None:
    """Apply the graph's `defaults` to the entries, and add the default wires to the DAG.

    A default wire is not given to its own source or to that source's dependencies, since that would
    create a cycle.
    """
    settings = settings_in(defaults, InstanceSettings)
    for entry in entries if settings.values else ():
        own = entry.settings
        entry.settings = YamlMap(settings.values | own.values, settings.keys | own.keys)
    inputs = reader.mapping(defaults.get("inputs"), SourceLocation() / "defaults" / "inputs")
    _check_ports(reader, inputs, entries)
    for port in sorted(inputs.values, key=_rank):
        node = inputs.values[port]
        sources = symbols.instances_named(source_names(node))
        earlier = with_ancestors(dag, sources)
        for entry in entries:
            if entry.name not in earlier and _needs_default(entry, port):
                entry.inputs[port] = WrittenInput(node, symbols, is_default=True)
                dag.add_edges_from((source, entry.name) for source in sources if entry.name)


def _loop_items(
    node: YamlNode, evaluator: StaticEvaluator, location: SourceLocation
) -> dict[str, YamlNode] | None:
    """Return a `for_each` loop's items by key, or None if they are invalid or not known yet.

    A key becomes part of an instance's id. So a list item's key is its text or its `name`, never
    its index.
    """
    pairs: list[tuple[YamlNode | None, YamlNode]]
    if isinstance(node, YamlMap):
        pairs = [(node.keys[key], item) for key, item in node.values.items()]
    elif isinstance(node, YamlList):
        pairs = [
            (item.get("name") if isinstance(item, YamlMap) else item, item) for item in node.items
        ]
    else:
        if evaluator.is_known(node, location):
            error = Invalid(
                "`for_each` must be a map or a list",
                "Write a map or a list, or use a var that holds one.",
            )
            evaluator.reader.reject(error, location)
        return None
    if len(pairs) > MAX_LOOP_ITEMS:
        cause = f"this loop has {len(pairs):,} items; the limit is {MAX_LOOP_ITEMS:,}"
        raise TooLarge(location.line, cause)
    items: dict[str, YamlNode] = {}
    for key, item in pairs:
        try:
            if not isinstance(key, PendingValue) or evaluator.is_known(key, location):
                items[_item_key(key, items)] = item
        except Invalid as error:
            evaluator.reader.reject(error, location.on((key or item).line))
    return items if len(items) == len(pairs) else None


def _each_node(key: str | YamlNode, value: YamlNode) -> YamlMap:
    """Return the value of `each` for one loop item: a map with `key` and `value`."""
    values = {"key": Scalar(key, plain=False) if isinstance(key, str) else key, "value": value}
    return YamlMap(values, {name: Scalar(name) for name in values})


def _item_key(node: YamlNode | None, taken: dict[str, YamlNode]) -> str:
    if not isinstance(node, Scalar):
        raise Invalid(
            "this loop item has no name", "Give the item the key `name`, or loop over a map."
        )
    if node.text in taken:
        raise Invalid(f"{node.text!r} is in this loop twice", "Remove one of the two items.")
    return check_name(node.text)


def _last_layer_with(layers: Sequence[Layer], key: str) -> Layer | None:
    """Return the last layer that sets `key`. None if no layer does, or the last sets null."""
    layer = next((layer for layer in reversed(layers) if key in layer.body.values), None)
    is_removed = layer and removes(layer.body.values[key], SECTION, is_inherited=True)
    return None if is_removed else layer


def _rank(port: str) -> int:
    return _PLACEMENT_INPUTS.index(port) if port in _PLACEMENT_INPUTS else len(_PLACEMENT_INPUTS)


def _needs_default(entry: Entry, port: str) -> bool:
    if entry.unit is None or port not in ports_of(entry.unit) or port in entry.inputs:
        return False
    if port not in _PLACEMENT_INPUTS or entry.unit.input_ports[port].required:
        return True
    given = (entry.inputs.get(name) for name in _PLACEMENT_INPUTS)
    is_wired = any(isinstance(wiring, WrittenInput) and not wiring.node.is_null for wiring in given)
    is_named = port == "namespace" and isinstance(entry.args, YamlMap) and entry.args.get(port)
    return not (is_wired or is_named)


def _check_ports(reader: Reader, inputs: YamlMap, entries: Sequence[Entry]) -> None:
    """Report each input in `defaults` that no instance has."""
    ports = {port for entry in entries if entry.unit for port in ports_of(entry.unit)}
    for port, key in inputs.keys.items():
        if (
            port not in ports
            and port not in _PLACEMENT_INPUTS
            and all(entry.unit for entry in entries)
        ):
            error = Invalid(f"no instance has the input {port!r}", suggest(port, ports))
            reader.reject(error, (SourceLocation() / "defaults" / "inputs").on(key.line))
