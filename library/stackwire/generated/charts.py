"""Builds the unit for a Helm chart that `stackwire add` has added."""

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
        """The name of the Helm release. By default, the instance's id."""
        namespace: DnsLabel | None = None
        """An existing namespace to install into, if no namespace is wired. By default, the
        cluster's default namespace.
        """
        secret_values: dict[str, Secret] = {}
        """Secret Helm values, keyed by path as for `helm --set`. You can also put a secret directly
        in `values`.
        """
        wait: bool = True
        """Whether Helm waits until the release's objects are ready."""
        patience: Annotated[Duration, Field(gt=0)] = 300
        """How long Helm waits for the release's objects to become ready, and for each hook."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        release: Namespaced
        service: Service | None
        """The chart's main Service: the one named after the release, or else one that serves
        HTTP.
        """
        workload: ExposableWorkload | None
        """The workload behind the main Service, or else the workload with the shortest name."""
        services: dict[str, Service]
        """All of the release's Services, by name."""
        workloads: dict[str, ExposableWorkload]
        """The release's Deployments, StatefulSets and DaemonSets, by name."""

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
    """The path of the chart's folder or archive."""


def chart_unit(definition: Definition) -> type[Unit]:
    details = definition.parsed()
    base = ChartUnit.Args
    if "path" in details:
        # The path is an arg, so that a change to the chart's files reruns the instance.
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
    """Return an object's name without the release and chart prefixes, like `metrics`."""
    rest = f"{object_name}-".removeprefix(f"{release}-").removeprefix(f"{chart}-")
    return rest.strip("-").replace("-", "_")


def _likely_typos(values: Any, path: KeyPath) -> Iterator[Remark]:
    """Warn about each unknown key in Helm values that closely resembles a key of the chart."""
    if not isinstance(values, BaseModel):
        return
    known = source_fields(values)
    for key in values.model_extra or ():
        if near := closest_match(key, known, percent_alike=85):
            error = Invalid(
                f"the chart has no value named '{key}'", f"Did you mean '{near}'?", (*path, key)
            )
            yield Remark(error, is_warning=True)
    for key in known:
        yield from _likely_typos(getattr(values, python_name(key)), (*path, key))
