"""Builds the unit for a Helm chart that `stackwire add` has added."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel

import stackwire
from stackwire import Invalid, Remark, Unit
from stackwire.catalogue.definitions import Definition
from stackwire.contract.errors import closest_match
from stackwire.generated.builder import (
    GeneratedUnit,
    ModelBuilder,
    declare_unit,
    subclass,
)
from stackwire.generated.schema import python_name, source_fields, to_source
from stackwire.k8s import ExposableWorkload, Namespaced, Service
from stackwire.k8s.helm_release import ReleaseArgs, ReleaseInputs, release_errors
from stackwire.kit import PlacedUnit
from stackwire.kit.charts import CHART_PATH

KeyPath = tuple[str | int, ...]


class ChartUnit(
    GeneratedUnit,
    PlacedUnit,
    type="stackwire.generated.chart",
    tools=["helm"],
    role="workload",
    icon=("☸", "blue"),
    essential=["values"],
):
    class Args(ReleaseArgs):
        __free_form_takes_secrets__ = True

    class Inputs(ReleaseInputs):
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
        yield from release_errors(instance_id, args, inputs, to_source(args.values) or {})

    @classmethod
    def review(cls, args: Any, inputs: Any, foresee: Any) -> Iterator[Remark]:
        yield from _likely_typos(args.values, ("values",), cls.details.get("commented_keys", []))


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


def _likely_typos(values: Any, path: KeyPath, commented_keys: list[str]) -> Iterator[Remark]:
    """Warn about each unknown key in Helm values that closely resembles a key of the chart."""
    if not isinstance(values, BaseModel):
        return
    known = source_fields(values)
    for key in values.model_extra or ():
        if key not in commented_keys and (near := closest_match(key, known, percent_alike=85)):
            error = Invalid(
                f"the chart has no value named '{key}'", f"Did you mean '{near}'?", (*path, key)
            )
            yield Remark(error, is_warning=True)
    for key in known:
        yield from _likely_typos(getattr(values, python_name(key)), (*path, key), commented_keys)
