"""Replaces each composite by its children, and leads wires past it to them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from pydantic import ValidationError

from stackwire.contract.composite import Composite, Parts
from stackwire.contract.errors import Invalid
from stackwire.contract.unit import wired
from stackwire.contract.wire import Wire, map_wires, wires_in
from stackwire.graph.model import Instance

Exports = dict[Wire, Wire | None]
_MAX_DEPTH = 10


def expand(
    declared: Mapping[str, Instance], report: Callable[[str, Invalid], None]
) -> tuple[dict[str, Instance], Exports]:
    """Return the instances with composites replaced by their children, and where composites'
    outputs lead.

    `report` is given the name of the declared instance that a fault belongs to.
    """
    exports: Exports = {}
    flat: dict[str, Instance] = {}
    for name, instance in declared.items():
        try:
            flat |= {each.name: each for each in _flattened(instance, exports)}
        except Invalid as fault:
            report(name, fault)
    if exports:
        for name, instance in flat.items():
            try:
                flat[name] = _rewired(instance, exports, flat)
            except Invalid as fault:
                report(name.partition("/")[0], fault)
    return flat, {wire: _followed(wire, exports) for wire in exports}


def _flattened(instance: Instance, exports: Exports) -> Iterator[Instance]:
    if not issubclass(instance.unit, Composite):
        yield instance
        return
    if instance.name.count("/") > _MAX_DEPTH:
        raise Invalid(f"the composite {instance.unit.unit_type} contains itself", "Repair it.")
    parts = Parts(instance.id, f"{instance.name}/")
    try:
        outputs = instance.unit.compose(parts, instance.args, wired(instance.unit, instance.inputs))
        children = [
            replace(
                instance,
                name=name,
                id=str(part.id),
                unit=part.unit,
                args=part.args or part.unit.Args(),
                inputs=part.inputs,
            )
            for name, part in parts._added.items()
        ]
    except Invalid:
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        cause = (
            f"it gives a child a bad {'.'.join(map(str, fault['loc']))}: "
            f"{fault['msg'].removeprefix('Value error, ')}"
        )
        raise Invalid(cause.partition("\n")[0], "Check its args and its name.") from None
    except Exception as error:
        cause = f"the composite {instance.unit.unit_type} failed: {type(error).__name__}: {error}"
        raise Invalid(cause, "Repair it, or tell its author.") from error
    for port in instance.unit.output_ports:
        target = getattr(outputs, port, None)
        exports[Wire(instance.name, port)] = target if isinstance(target, Wire) else None
    for child in children:
        if len(child.id) > 63:
            raise Invalid(
                f"its child's id {child.id!r} has {len(child.id)} characters; the limit is 63",
                "Shorten the name.",
            )
        for fault_of_child in child.unit.check(
            child.id, child.args, wired(child.unit, child.inputs)
        ):
            raise Invalid(f"in {child.name}: {fault_of_child.cause}", fault_of_child.remedy)
        yield from _flattened(child, exports)


def _followed(wire: Wire, exports: Exports) -> Wire | None:
    """Follow a wire past composites. The steps are bounded, since cycles are reported elsewhere."""
    target: Wire | None = wire
    for _ in exports:
        if target is None or target not in exports:
            break
        target = exports[target]
    return target


def _rewired(instance: Instance, exports: Exports, flat: Mapping[str, Instance]) -> Instance:
    def follow(wire: Wire) -> Wire:
        if target := _followed(wire, exports):
            return target
        raise Invalid(
            f"'{wire.instance}' has no '{wire.output}' with its present args",
            "Change them, or the wire.",
        )

    inputs = map_wires(dict(instance.inputs), follow)
    for name, wiring in inputs.items():
        port = instance.unit.input_ports[name]
        for wire in wires_in(wiring):
            if (source := flat.get(wire.instance)) and not port.accepts(
                source.unit.output_ports[wire.output]
            ):
                raise Invalid(
                    f"{wire} does not fit the input '{name}' of {instance.name}",
                    f"It takes {port}.",
                )
    return replace(instance, inputs=inputs)
