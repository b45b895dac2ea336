"""What is read once from a graph's file, and shared by all its environments."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.composite import Composite
from stackwire.contract.errors import Invalid
from stackwire.contract.modules import plain_name
from stackwire.contract.unit import Unit, program_of
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.reader import Reader
from stackwire.graph.spot import Spot


@dataclass(frozen=True)
class GraphSource:
    root: YamlMap
    path: Path
    format: int
    catalogue: Catalogue
    has_all_units: bool
    """False if a module or a composite has failed to load, which has been reported."""
    text: Callable[[], str] = str
    _units: dict[str, type[Unit]] = field(default_factory=dict)

    def unit(self, node: YamlNode | None) -> type[Unit] | None:
        """Return the unit that a node names. None if it may be among those that failed to load."""
        if not isinstance(node, Scalar):
            raise Invalid("it names no unit", "Add `unit:` with a type from `stackwire units`.")
        if node.text not in self._units:
            if not self.has_all_units and node.text not in self.catalogue.types():
                return None
            unit = self.catalogue.unit(node.text)
            if _declares_its_program(unit):
                program_of(unit)
            self._units[node.text] = unit
        return self._units[node.text]


def load_modules(reader: Reader, root: YamlMap, folder: Path, catalogue: Catalogue) -> bool:
    """Add the units of the graph's `modules` to the catalogue. Returns whether all loaded."""
    given = root.get("modules")
    has_all = True
    for node in given.items if isinstance(given, YamlList) else filter(None, [given]):
        name = node.text if isinstance(node, Scalar) else ""
        try:
            catalogue.add_module((folder / name).resolve())
        except Invalid as error:
            reader.reject(error, (Spot() / "modules").on(node.line))
            has_all = False
    return has_all


def _declares_its_program(unit: type[Unit]) -> bool:
    """Whether its program is in its own module. To import another would bring Pulumi along."""
    module = unit.program_location.partition(":")[0]
    return module == plain_name(unit.__module__) and not issubclass(unit, Composite)
