"""Runs a Python composite's `compose`, for its children."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from stackwire.contract.composite import Composite, Parts
from stackwire.contract.errors import Invalid
from stackwire.contract.unit import Args, wired
from stackwire.contract.wire import VALUE_PORT, Wire
from stackwire.graph.model import Instance, OpenArgs, open_args_of

_FIXED_CHILDREN = "A composite's children must follow from the file. Give that value there."


class Family(NamedTuple):
    children: list[Instance]
    outputs: dict[Wire, Wire | None]
    """For each of the composite's outputs, the child's that it stands for, if any."""


def family_of(composite: Instance) -> Family:
    """Return a composite's children.

    Where its args wait for values, so do theirs: it is composed again once those have come.
    """
    pending = open_args_of(composite)
    if pending and not pending.has_samples:
        raise Invalid("its args cannot be checked without a value that is missing", _FIXED_CHILDREN)
    family = _composed(composite)
    if pending is None:
        return family
    values = {VALUE_PORT: wires} if (wires := composite.inputs.get(VALUE_PORT)) else {}
    children = [
        replace(
            child,
            inputs={**child.inputs, **values},
            _open=replace(pending, settled=partial(_settled, composite, pending, family, index)),
        )
        for index, child in enumerate(family.children)
    ]
    return family._replace(children=children)


def _settled(
    composite: Instance, pending: OpenArgs, foreseen: Family, index: int, values: Mapping[str, Any]
) -> Args:
    family = _composed(replace(composite, args=pending.settled(values)))
    if _outline(family) != _outline(foreseen):
        raise Invalid(
            f"{composite.name} has other children with the values that came", _FIXED_CHILDREN
        )
    return family.children[index].args


def _outline(family: Family) -> list[object]:
    return [(each.name, each.id, each.unit, each.inputs) for each in family.children]


def _composed(composite: Instance) -> Family:
    unit = composite.unit
    assert issubclass(unit, Composite)
    parts = Parts(composite.id, f"{composite.name}/")
    try:
        outputs = unit.compose(parts, composite.args, wired(unit, composite.inputs))
        children = [
            replace(
                composite,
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
        field = ".".join(map(str, fault["loc"]))
        cause = f"it gives a child a bad {field}: {fault['msg'].removeprefix('Value error, ')}"
        raise Invalid(cause.partition("\n")[0], "Check its args and its name.") from None
    except Exception as error:
        cause = f"the composite {unit.unit_type} failed: {type(error).__name__}: {error}"
        raise Invalid(cause, "Repair it, or tell its author.") from error
    for child in children:
        check_id(child.id, "its child's id")
        for broken in child.unit.check(child.id, child.args, wired(child.unit, child.inputs)):
            raise Invalid(f"in {child.name}: {broken.cause}", broken.remedy)
    targets = {port: getattr(outputs, port, None) for port in unit.output_ports}
    return Family(
        children,
        {
            Wire(composite.name, port): target if isinstance(target, Wire) else None
            for port, target in targets.items()
        },
    )


def check_id(instance_id: str, what: str) -> str:
    if len(instance_id) > 63:
        cause = f"{what} {instance_id!r} has {len(instance_id)} characters; the limit is 63"
        raise Invalid(cause, "Shorten the name.")
    return instance_id
