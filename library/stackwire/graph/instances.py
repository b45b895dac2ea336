"""Reads the entries under `instances`: each one's unit, settings, wires and args."""

from dataclasses import replace

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.composite import Composite
from stackwire.contract.errors import Invalid
from stackwire.contract.model import Model
from stackwire.contract.modules import plain_name
from stackwire.contract.unit import Unit, program_of, wired
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, overlaid
from stackwire.graph.model import Instance
from stackwire.graph.reader import Reader
from stackwire.graph.settings import INSTANCE_KEYS, InstanceSettings, check_name
from stackwire.graph.spot import Spot
from stackwire.graph.wiring import read_inputs


class InstanceReader:
    """Reads a file's instances, each as often as environments override it."""

    def __init__(
        self, reader: Reader, root: YamlMap, catalogue: Catalogue, *, has_all_units: bool
    ) -> None:
        self._reader = reader
        self._entries = reader.mapping(root.get("instances"), Spot() / "instances")
        self.bodies = {
            name: reader.mapping(node, self.spot(name), INSTANCE_KEYS)
            for name, node in self._entries.values.items()
        }
        self._units = {name: self._unit(name, catalogue, has_all_units) for name in self.bodies}

    def spot(self, name: str) -> Spot:
        return Spot.of_instance(name, self._entries.keys[name].line)

    def read(self, name: str, override: YamlMap | None = None) -> Instance | None:
        """Return the instance with the override applied, or None if it has problems."""
        reader = self._reader
        spot = self.spot(name)
        body = overlaid(self.bodies[name], override)
        assert isinstance(body, YamlMap)
        try:
            check_name(name)
        except Invalid as error:
            reader.report(spot, error.cause, error.remedy)
        settings = reader.model(InstanceSettings, settings_in(body, InstanceSettings), spot)
        unit = self._units[name]
        if unit is None:
            return None
        problems_before = len(reader.problems)
        inputs = read_inputs(reader, spot, body.get("inputs"), self._units)
        is_wired = len(reader.problems) == problems_before
        args_spot = (spot / "args").on(body.keys["args"].line if "args" in body.keys else spot.line)
        args = reader.model(unit.Args, body.get("args"), args_spot)
        # Where a wire is at fault, rules about what is wired would only say so again.
        if args is None or settings is None or not is_wired:
            return None
        instance_id = settings.id or name
        faults = list(unit.check(instance_id, args, wired(unit, inputs)))
        for fault in faults:
            self._reject(fault, spot, body.get("args"))
        if faults:
            return None
        return Instance(name, instance_id, unit, args, inputs, settings.protect, settings.timeout)

    def reject_composite(self, name: str, fault: Invalid) -> None:
        """Report a fault that was found while a composite was expanded."""
        spot = replace(self.spot(name), path=("args",) if fault.at else ())
        self._reader.reject(fault, spot, self.bodies[name].get("args"))

    def _reject(self, fault: Invalid, spot: Spot, args: YamlNode | None) -> None:
        """Report a fault from a unit's `check`. Its words name the args only if it is in them."""
        is_written = isinstance(args, YamlMap) and bool(fault.at) and fault.at[0] in args.values
        if fault.at:
            spot = spot / "args" if is_written else replace(spot, path=("args",))
        self._reader.reject(fault, spot, args)

    def _unit(self, name: str, catalogue: Catalogue, has_all_units: bool) -> type[Unit] | None:
        node = self.bodies[name].get("unit")
        try:
            if not isinstance(node, Scalar):
                raise Invalid("it names no unit", "Add `unit:` with a type from `stackwire units`.")
            if not has_all_units and node.text not in catalogue.types():
                return None  # It may be in the module that failed, which has been reported.
            unit = catalogue.unit(node.text)
            if _declares_its_program(unit):
                program_of(unit)
        except Invalid as error:
            spot = replace(self.spot(name), path=("unit",))
            self._reader.reject(error, spot.on(node.line) if node else spot)
            return None
        return unit


def settings_in(node: YamlNode | None, model: type[Model]) -> YamlMap:
    """Return the entries of a map that are fields of the model."""
    assert isinstance(node, YamlMap)
    names = [name for name in node.values if name in model.model_fields]
    values = {name: node.values[name] for name in names}
    return YamlMap(values, {name: node.keys[name] for name in names})


def _declares_its_program(unit: type[Unit]) -> bool:
    """Whether its program is in its own module. To import another would bring Pulumi along."""
    module = unit.program_location.partition(":")[0]
    return module == plain_name(unit.__module__) and not issubclass(unit, Composite)
