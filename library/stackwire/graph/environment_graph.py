"""Makes the graph of one environment."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from stackwire.contract.errors import Invalid, suggest
from stackwire.document.editing import written
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, parse
from stackwire.document.writing import flow_text
from stackwire.graph.assembly import Assembly, Written
from stackwire.graph.dag import cycles, with_descendants
from stackwire.graph.environments import Environment, added_by, section
from stackwire.graph.expressions.pending import pending_in
from stackwire.graph.expressions.scope import Scope, Var, open_value
from stackwire.graph.expressions.statics import Statics
from stackwire.graph.expressions.variables import Vars, as_given, from_outside, layers_of
from stackwire.graph.limits import Budget
from stackwire.graph.linking import Linker, Origin, Placed
from stackwire.graph.model import (
    SANDBOX_ENVIRONMENT,
    Graph,
    Instance,
    Particulars,
    VarUse,
    dag_among,
    with_wholes,
)
from stackwire.graph.neighbours import Neighbours
from stackwire.graph.overlay import merged, overlaid
from stackwire.graph.overrides import Overrides
from stackwire.graph.reader import Reader
from stackwire.graph.settings import EnvironmentSettings, GraphSettings, settings_in
from stackwire.graph.sharing import Imports, OpenGraph, imports_overlaid, read_exports
from stackwire.graph.source import GraphSource
from stackwire.graph.spot import Spot


@dataclass(frozen=True)
class Outside:
    """The values that a graph's vars get from outside its file."""

    given: Mapping[str, str]
    deployed: Mapping[str, str]
    """As YAML."""
    is_replayed: bool = False
    """`deployed` has every value that an earlier run got from outside, and no other counts."""

    def value(self, name: str, in_file: YamlNode | None) -> YamlNode | None:
        """Return what a var is given, if anything takes the place of what the file has."""
        text = None if self.is_replayed else from_outside(name, self.given)
        if text is not None:
            return as_given(text, in_file)
        if name in self.deployed and (self.is_replayed or in_file is None):
            return parse(self.deployed[name], [])[0]
        return None


class EnvironmentGraph:
    """Reads the file as one environment has it. Its problems go to the reader."""

    def __init__(
        self, source: GraphSource, reader: Reader, environment: Environment, outside: Outside | None
    ) -> None:
        self._source = source
        self._reader = reader
        self._environment = environment
        self._statics = Statics(reader)
        self._overrides = Overrides(environment)
        self._without_default: list[str] = []
        self._from_outside: dict[str, YamlNode] = {}
        scope = Scope(environment.name, Budget(), Neighbours(), has_expressions=source.format > 1)
        self._scope = replace(scope, vars=self._vars(scope, outside))
        self.origins: Mapping[str, Origin] = {}

    def read(self, instances: Written, open_graph: OpenGraph) -> Graph:
        environment = self._environment
        neighbours = self._scope.neighbours
        added = {} if self._source.format == 1 else added_by(environment, instances)
        blank = {name: (Spot.of_instance(name, key.line), YamlMap()) for name, key in added.items()}
        instances = {**instances, **blank}
        imports = Imports(self._reader, environment.name, open_graph)
        imports.read(self._known_section("imports"), instances, neighbours)
        assembly = Assembly(self._source, self._statics, self._overrides, self._scope)
        assembly.add(instances, self._section("defaults"), self._scope)
        placed = assembly.placed
        self.origins = placed.origins
        linker = Linker(self._reader, placed, imports.lookup)
        linked = linker.linked()
        self._check_together(linked)
        linked = _without_loose_ends(linked)
        settings = self._settings()
        particulars = Particulars(
            pattern=environment.key if "*" in environment.key else None,
            is_disposable=self._is_disposable(),
            exports=read_exports(self._reader, self._known_section("exports"), neighbours, linker),
            export_to=tuple(settings.export_to),
            open_exporter=open_graph,
            open_vars=frozenset(self._statics.open_vars),
            vars=self._to_remember(placed),
            outside_vars={
                name: flow_text(written(node)) for name, node in self._from_outside.items()
            },
            text=self._source.text,
            loops=tuple(neighbours.loops),
            overridden=frozenset(placed.overridden),
        )
        return Graph(
            settings.name,
            self._source.path,
            environment.name,
            settings.backend,
            linked,
            placed.declared,
            {wire: linker.followed(wire) for wire in placed.outputs},
            particulars,
            _catalogue=self._source.catalogue,
        )

    def _section(self, key: str) -> YamlNode | None:
        """Return a part of the file, with what the environment lays over it."""
        lay: Callable[[YamlNode | None, YamlNode], YamlNode] = merged
        if self._source.format > 1:
            lay = imports_overlaid if key == "imports" else overlaid
        node = self._source.root.get(key)
        for layer in self._environment.layers:
            if key in layer.values:
                node = lay(node, layer.values[key])
        return None if node is None or node.is_null else node

    def _known_section(self, key: str) -> YamlMap:
        spot = Spot() / key
        node = self._section(key)
        return self._reader.mapping(node and self._statics.value(node, self._scope, spot), spot)

    def _settings(self) -> GraphSettings:
        root = self._source.root
        nodes = settings_in(root, GraphSettings)
        for key in ("backend", "export_to"):
            nodes.values.pop(key, None)
            if node := self._section(key):
                nodes.keys[key] = Scalar(key, start=node.start)
                nodes.values[key] = self._needed_first(key, node)
        settings = self._reader.model(GraphSettings, nodes, Spot(line=root.line))
        return settings or GraphSettings.model_construct(name="")

    def _is_disposable(self) -> bool:
        key = "disposable"
        node = self._section(key)
        if node is None:
            return self._environment.name == SANDBOX_ENVIRONMENT
        # Expressions are not filled, so that no var can turn off the guard on data.
        nodes = YamlMap({key: node}, {key: Scalar(key, start=node.start)}, start=node.start)
        settings = self._reader.model(EnvironmentSettings, nodes, Spot(line=node.line))
        return settings is not None and settings.disposable

    def _needed_first(self, key: str, node: YamlNode) -> YamlNode:
        """Fill a setting that is needed to find the state, and so cannot take a var from there."""
        spot = (Spot() / key).on(node.line)
        statics = Statics(self._reader)
        known = statics.value(node, self._scope, spot)
        for name in statics.open_vars:
            fault = Invalid(f"the var {name} has no value", "Here it needs one in the file.")
            self._reader.reject(fault, spot)
        return known or Scalar("")

    def _vars(self, scope: Scope, outside: Outside | None) -> Vars:
        declared = section(self._source.root, "vars")
        own = self._reader.mapping(self._environment.own.get("vars"), Spot() / "vars")
        at = Spot() / "environments" / self._environment.key / "vars"
        self._reader.mapping(own, at, declared.keys)
        sections = [declared, *(section(layer, "vars") for layer in self._environment.layers)]
        in_file = {name: layers for name in declared.keys if (layers := layers_of(name, sections))}
        self._without_default = [
            name for name in declared.keys if not (name in in_file and declared.get(name))
        ]
        given: dict[str, YamlNode] = {}
        for name in declared.keys:
            usual = in_file[name][-1] if name in in_file else None
            if value := outside and outside.value(name, usual):
                given[name] = self._from_outside[name] = value
            elif usual is None:
                given[name] = open_value(name)
        fixed = {name: Var(node, frozenset([name])) for name, node in given.items()}
        return Vars(self._reader, in_file, fixed, scope)

    def _to_remember(self, placed: Placed) -> dict[str, VarUse]:
        values = {name: self._scope.vars[name].value for name in self._without_default}
        users = defaultdict(set)
        for name in placed.instances if values else ():
            # A composite's children read the graph's vars through its args.
            origin = next(
                placed.origins[each] for each in with_wholes(name) if each in placed.origins
            )
            for var in origin.vars:
                users[var].add(name)
        return {
            name: VarUse(flow_text(written(node)), frozenset(users[name]))
            for name, node in values.items()
            if not any(pending_in(node))
        }

    def _check_together(self, instances: Mapping[str, Instance]) -> None:
        holders: dict[str, str] = {}
        for name, instance in instances.items():
            if (first := holders.setdefault(instance.id, name)) != name:
                cause = f"'{name}' and '{first}' both have the id '{instance.id}'"
                self._reader.report(
                    self.origins[name].spot, cause, "Give the newer one an `id` of its own."
                )
        if self._reader.problems or self._statics.is_undecided:
            return
        neighbours = self._scope.neighbours
        for key in self._overrides.unused():
            whole = key.text.partition("/")[0]
            if not (neighbours.is_disabled(whole) or neighbours.loops.get(whole) == []):
                fault = Invalid(
                    f"there is no instance {key.text!r}", suggest(key.text, self.origins)
                )
                spot = Spot() / "environments" / self._environment.key / "instances"
                self._reader.reject(fault, spot.on(key.line))
        # Only an override of a child can close a cycle that the file's own wires do not show.
        for cycle in cycles(dag_among(instances)) if self._overrides.reach_children else ():
            cause = f"the wires form a cycle: {' → '.join([*cycle, cycle[0]])}"
            self._reader.report(self.origins[cycle[0]].spot, cause, "Remove one of these wires.")


def _without_loose_ends(instances: dict[str, Instance]) -> dict[str, Instance]:
    """Leave out what is wired to an instance that could not be read, as for want of a var."""
    missing = {wire.instance for each in instances.values() for wire in each.wires()} - {*instances}
    loose = with_descendants(dag_among(instances), missing) if missing else set()
    return {name: each for name, each in instances.items() if name not in loose}
