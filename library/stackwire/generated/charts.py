"""The unit of a Helm chart."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

import stackwire
from stackwire import Duration, Invalid, Remark, Secret, Unit
from stackwire.catalogue.references import Definition
from stackwire.catalogue.shapes import SECRET_KEYS
from stackwire.contract.errors import nearest
from stackwire.generated.bases import GeneratedUnit, declared, subclass
from stackwire.generated.models import NULL_FAULT, Models
from stackwire.generated.records import python_name
from stackwire.generated.values import fields_sent, sent
from stackwire.k8s import ExposableWorkload, Namespaced, Service
from stackwire.kit import DnsLabel, PlacedInputs, PlacedUnit, object_name_faults
from stackwire.values.tree import Tree, leaves_by_path

KeyPath = tuple[str | int, ...]


class ChartUnit(GeneratedUnit, PlacedUnit, type="stackwire.generated.chart", tools=["helm"]):
    class Args(stackwire.Args):
        name: DnsLabel | None = None
        """The release's. By default, the instance's id."""
        namespace: DnsLabel | None = None
        """An existing namespace, if none is wired. By default, the cluster's."""
        secret_values: dict[str, Secret] = {}
        """For values that the chart does not declare as texts, by dotted path."""
        wait: bool = True
        """Whether Helm waits until its objects are ready."""
        patience: Annotated[Duration, Field(gt=0)] = 300
        """How long Helm waits for those, and for each hook."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        release: Namespaced
        service: Service | None
        """Its main one: that which is named as the release is, or else one that speaks HTTP."""
        workload: ExposableWorkload | None
        """The one behind that service, or else the one with the shortest name."""
        services: dict[str, Service]
        """All, by name."""
        workloads: dict[str, ExposableWorkload]
        """Its Deployments, StatefulSets and DaemonSets, by name."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        yield from object_name_faults("release", instance_id, args.name)
        for path, leaf in leaves_by_path(sent(args.values) or {}):
            if leaf is None:
                yield Invalid(NULL_FAULT.cause, NULL_FAULT.remedy, ("values", *path))
            elif isinstance(leaf, Secret) and not all(map(_is_plain_key, path)):
                cause = "a secret cannot stand in a list, nor under a key with a dot"
                yield Invalid(cause, "Give the chart an existing Secret.", ("values", *path))

    @classmethod
    def review(cls, args: Any, inputs: Any, foresee: Any) -> Iterator[Remark]:
        yield from _likely_typos(args.values, ("values",))
        yield from _unread_secrets(sent(args.values), ("values",))


class _LocalArgs(ChartUnit.Args):
    path: Path
    """The chart's folder or archive."""


def chart_unit(definition: Definition) -> type[Unit]:
    details = definition.parsed()
    base = ChartUnit.Args
    if "path" in details:
        # As an arg, the chart's files are a part of what an instance is asked to be.
        local = {"__annotations__": {"path": Path}, "path": Path(details["path"])}
        base = subclass(_LocalArgs, "Args", local)
    records = details["records"]
    models = Models(definition.type, records, takes_secrets="outside lists")
    ports = {f"{role}_service": Service | None for role in details["services"]}
    parts = {
        "Args": models.model("Args", base, records[details["args"]]),
        "Outputs": subclass(ChartUnit.Outputs, "Outputs", {"__annotations__": ports}),
    }
    program = "stackwire_units.generated.charts:program"
    return declared(ChartUnit, definition, details, parts, program=program, category="Charts")


def role_of(object_name: str, release: str, chart: str) -> str:
    """Return what an object's name adds to those of its release and its chart, like `metrics`."""
    rest = f"{object_name}-".removeprefix(f"{release}-").removeprefix(f"{chart}-")
    return rest.strip("-").replace("-", "_")


def _is_plain_key(step: str | int) -> bool:
    return isinstance(step, str) and "." not in step


def _likely_typos(values: Any, path: KeyPath) -> Iterator[Remark]:
    """Warn of each key that the chart does not name, and that is much like one that it does."""
    if not isinstance(values, BaseModel):
        return
    known = fields_sent(values)
    for key in values.model_extra or ():
        if near := nearest(key, known, percent_alike=85):
            fault = Invalid(
                "the chart names no such value", f"Did you mean '{near}'?", (*path, key)
            )
            yield Remark(fault, is_warning=True)
    for key in known:
        yield from _likely_typos(getattr(values, python_name(key)), (*path, key))


def _unread_secrets(tree: Tree, path: KeyPath) -> Iterator[Remark]:
    """Warn of each map that looks like a secret, and is not where the chart has a text."""
    if isinstance(tree, dict) and len(tree) == 1:
        [(key, value)] = tree.items()
        if key in SECRET_KEYS and isinstance(value, str) and len(path) > 1:
            cause = "the chart has no text here, so it gets this map, and not a secret's value"
            remedy = "If a secret is meant, give it under `secret_values`."
            yield Remark(Invalid(cause, remedy, path), is_warning=True)
    if isinstance(tree, dict | list):
        for step, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _unread_secrets(item, (*path, step))
