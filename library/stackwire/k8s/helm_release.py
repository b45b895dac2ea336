from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

import stackwire
from stackwire import Duration, Invalid, MayBeSensitive, Secret
from stackwire.k8s.entities import Namespaced
from stackwire.kit import (
    CHART_PATH,
    VALUES_FILES,
    DnsLabel,
    PlacedInputs,
    PlacedUnit,
    object_name_faults,
    secret_path_errors,
)


class HelmReleaseUnit(
    PlacedUnit,
    type="k8s.helm-release",
    program="stackwire_units.k8s.helm_release:program",
    tools=["helm"],
    shows=["chart", "version"],
):
    """A real Helm release, hooks included, which `helm` can list.

    Plans, `protect`, `drift` and `render` work on its chart's objects one by one.
    """

    class Args(stackwire.Args):
        __reads_as_kubectl__ = True

        chart: str | None = None
        """A chart's name in `repository`, or an `oci://` address."""
        repository: str | None = None
        """The URL of a chart repository."""
        version: str | None = None
        """The chart's. Required, so that a run never upgrades by chance."""
        path: Annotated[Path | None, CHART_PATH] = None
        """Instead of those three: a chart's folder or archive."""
        name: DnsLabel | None = None
        """The release's. By default, the instance's id."""
        namespace: DnsLabel | None = None
        """An existing namespace, if none is wired. By default, the cluster's."""
        values: Annotated[dict[str, Any], MayBeSensitive] = {}
        """The chart's values. Labels and annotations go here too, where the chart takes them."""
        values_files: Annotated[list[Path] | None, VALUES_FILES] = None
        """As for `helm --values`: each is laid over the one before, and `values` over all."""
        secret_values: dict[str, Secret] = {}
        """By path, as for `helm --set`: `{auth.password: {secret: db}}`, or `env[0].value`."""
        wait: bool = True
        """Whether Helm waits until its objects are ready."""
        patience: Annotated[Duration, Field(gt=0)] = 300
        """How long Helm waits for those, and for each hook."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        release: Namespaced

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        yield from object_name_faults("release", instance_id, args.name)
        yield from secret_path_errors(args.secret_values, args.values)
        if _contains_null(args.values):
            remedy = (
                "Leave it out to get the chart's default, "
                "or give a value that the chart takes for none."
            )
            yield Invalid(
                "a value is null, which the provider would drop on the way to Helm",
                remedy,
                ("values",),
            )
        if args.path and (args.chart or args.repository or args.version):
            yield Invalid(
                "a local chart has no `chart`, `repository` or `version`", "Remove them.", ("path",)
            )
        elif not args.path and not (args.chart and args.version):
            yield Invalid(
                "it names no chart, or no version", "Set `chart` and `version`, or else `path`."
            )


def _contains_null(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_contains_null, value.values()))
    return any(map(_contains_null, value)) if isinstance(value, list) else value is None
