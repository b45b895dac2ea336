"""The unit of a Helm chart."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

import stackwire
from stackwire import Duration, Invalid, Remark, Secret, Unit
from stackwire.catalogue.definitions import Definition
from stackwire.contract.errors import closest_match
from stackwire.generated.builder import (
    NULL_VALUE_ERROR,
    GeneratedUnit,
    ModelBuilder,
    declare_unit,
    subclass,
)
from stackwire.generated.schema import python_name, source_fields, to_source
from stackwire.k8s import ExposableWorkload, Namespaced, Service
from stackwire.kit import DnsLabel, PlacedInputs, PlacedUnit, object_name_faults
from stackwire.kit.charts import CHART_PATH, secret_path_errors
from stackwire.values.tree import leaves_by_path

KeyPath = tuple[str | int, ...]


class ChartUnit(GeneratedUnit, PlacedUnit, type="stackwire.generated.chart", tools=["helm"]):
    class Args(stackwire.Args):
        __reads_as_kubectl__ = True
        __free_form_takes_secrets__ = True

        name: DnsLabel | None = None
        """The release's. By default, the instance's id."""
        namespace: DnsLabel | None = None
        """An existing namespace, if none is wired. By default, the cluster's."""
        secret_values: dict[str, Secret] = {}
        """By path, as for `helm --set`. A secret may also stand in `values` itself."""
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
        values = to_source(args.values) or {}
        yield from secret_path_errors(args.secret_values, values)
        for path, leaf in leaves_by_path(values):
            if leaf is None:
                yield Invalid(NULL_VALUE_ERROR.cause, NULL_VALUE_ERROR.remedy, ("values", *path))

    @classmethod
    def review(cls, args: Any, inputs: Any, foresee: Any) -> Iterator[Remark]:
        yield from _likely_typos(args.values, ("values",))


class _LocalArgs(ChartUnit.Args):
    path: Path
    """The chart's folder or archive."""


def chart_unit(definition: Definition) -> type[Unit]:
    details = definition.parsed()
    base = ChartUnit.Args
    if "path" in details:
        # As an arg, the chart's files are a part of what an instance is asked to be.
        local = {
            "__annotations__": {"path": Annotated[Path, CHART_PATH]},
            "path": Path(details["path"]),
        }
        base = subclass(_LocalArgs, "Args", local)
    records = details["records"]
    models = ModelBuilder(definition.type, records, takes_secrets=True, is_chart=True)
    ports = {f"{role}_service": Service | None for role in details["services"]}
    parts = {
        "Args": models.model("Args", base, records[details["args"]]),
        "Outputs": subclass(ChartUnit.Outputs, "Outputs", {"__annotations__": ports}),
    }
    program = "stackwire_units.generated.charts:program"
    return declare_unit(ChartUnit, definition, details, parts, program=program, category="Charts")


def role_of(object_name: str, release: str, chart: str) -> str:
    """Return what an object's name adds to those of its release and its chart, like `metrics`."""
    rest = f"{object_name}-".removeprefix(f"{release}-").removeprefix(f"{chart}-")
    return rest.strip("-").replace("-", "_")


def _likely_typos(values: Any, path: KeyPath) -> Iterator[Remark]:
    """Warn of each key that the chart does not name, and that is much like one that it does."""
    if not isinstance(values, BaseModel):
        return
    known = source_fields(values)
    for key in values.model_extra or ():
        if near := closest_match(key, known, percent_alike=85):
            fault = Invalid(
                "the chart names no such value", f"Did you mean '{near}'?", (*path, key)
            )
            yield Remark(fault, is_warning=True)
    for key in known:
        yield from _likely_typos(getattr(values, python_name(key)), (*path, key))
