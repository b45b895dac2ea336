"""What a graph imports from other graphs, and what it exports to them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from stackwire.contract.errors import GraphError, Invalid
from stackwire.contract.imported import ImportUnit
from stackwire.contract.unit import Port
from stackwire.contract.wire import Wire
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, from_data
from stackwire.graph.environments import section
from stackwire.graph.expansion import check_id
from stackwire.graph.linking import Linker, Origin
from stackwire.graph.model import SANDBOX_ENVIRONMENT, Graph, Instance, particulars_of
from stackwire.graph.neighbours import Neighbours, Undecided
from stackwire.graph.overlay import overlaid
from stackwire.graph.reader import Reader
from stackwire.graph.settings import ImportSettings, InstanceSettings, check_name
from stackwire.graph.spot import Spot

OpenGraph = Callable[[str, str], Graph]
"""Reads another graph, given its path as written and an environment."""

_OTHER_WAY = {"graph": ("backend", "name"), "backend": ("graph",)}


@dataclass(frozen=True)
class _Exporter:
    output_ports: Mapping[str, Port]


class Imports:
    """Reads `imports`, and makes each a source that wires can name."""

    def __init__(self, reader: Reader, environment: str, open_graph: OpenGraph) -> None:
        self._reader = reader
        self._environment = environment
        self._open_graph = open_graph
        self._settings: dict[str, tuple[ImportSettings, Spot]] = {}

    def read(self, written: YamlMap, taken: Mapping[str, object], neighbours: Neighbours) -> None:
        for name, node in written.values.items():
            spot = (Spot() / "imports" / name).on(written.keys[name].line)
            neighbours.sources[name] = None
            neighbours.imports[name] = True
            settings = self._reader.model(ImportSettings, node, spot)
            try:
                if check_name(name) in taken:
                    raise Invalid("an instance has this name too", "Rename one of the two.")
                if settings:
                    neighbours.sources[name] = _Exporter(self._ports(settings))
                    neighbours.imports[name] = settings.graph is not None
                    self._settings[name] = settings, spot
            except Invalid as fault:
                self._reader.reject(fault, spot)

    def lookup(self, wire: Wire) -> tuple[Instance, Origin] | None:
        """Return the instance that reads an export, if the wire starts at an import."""
        if wire.instance not in self._settings:
            return None
        settings, spot = self._settings[wire.instance]
        where = dict(settings) | {"environment": self._environment_of(settings)}
        args = ImportUnit.Args(export=check_name(wire.output), **where)
        name = f"{wire.instance}/{wire.output}"
        own_id = check_id(name.replace("/", "-"), "the id of its import")
        timeout = InstanceSettings().timeout
        return Instance(name, own_id, ImportUnit, args, {}, False, timeout), Origin(spot)

    def _environment_of(self, settings: ImportSettings) -> str:
        is_sandbox = self._environment == SANDBOX_ENVIRONMENT
        return self._environment if is_sandbox else settings.environment or self._environment

    def _ports(self, settings: ImportSettings) -> dict[str, Port]:
        if settings.graph is None:
            return {}
        try:
            exporter = self._open_graph(settings.graph, self._environment_of(settings))
        except GraphError as error:
            first = error.problems[0]
            place = f"{first.file}:{first.line}" if first.line else first.file
            cause = first.cause.removesuffix(f" (in {self._environment})")
            remedy = first.remedy
            if first.path == ("environments",):
                remedy += " Or give the import an `environment` of its own."
            raise Invalid(f"{place}: {cause}", remedy) from None
        return {
            name: replace(
                exporter.instances[wire.instance].unit.output_ports[wire.output], name=name
            )
            for name, wire in particulars_of(exporter).exports.items()
            if wire.instance in exporter.instances
        }


def imports_overlaid(base: YamlNode | None, override: YamlNode) -> YamlNode:
    """Like `overlaid`, but an import that is given the other way to its graph loses the first."""
    if isinstance(base, YamlMap) and isinstance(override, YamlMap):
        for name in override.keys:
            said = section(override, name)
            gone = [key for way, keys in _OTHER_WAY.items() if said.get(way) for key in keys]
            base = overlaid(base, from_data({name: dict.fromkeys(gone)}))
    return overlaid(base, override)


def read_exports(
    reader: Reader, written: YamlMap, neighbours: Neighbours, linker: Linker
) -> dict[str, Wire]:
    """Return the output behind each export. One whose instance is disabled is left out."""
    exports = {}
    for name, node in written.values.items():
        try:
            check_name(name)
            if not isinstance(node, Scalar):
                raise Invalid("this is not a wire", "Write `instance.output`.")
            source = node.text.partition(".")[0]
            if source in neighbours.imports:
                raise Invalid("an import cannot be exported again", "Let readers import it too.")
            if not (node.is_null or neighbours.is_disabled(source)):
                wire, _ = neighbours.single_output(node.text)
                target = linker.followed(wire)
                if target is None:
                    raise Invalid(
                        f"'{source}' has no '{wire.output}' with its present args", "Remove it."
                    )
                if target.instance in linker.placed.instances:
                    exports[name] = target
        except Undecided:
            pass
        except Invalid as fault:
            reader.reject(fault, (Spot() / "exports" / name).on(written.keys[name].line))
    return exports
