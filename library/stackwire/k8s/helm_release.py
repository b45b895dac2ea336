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
    """A Helm release. Its hooks run, and `helm list` shows it.

    Plans, `protect`, `drift` and `render` handle each of the chart's objects individually.
    """

    class Args(stackwire.Args):
        __reads_as_kubectl__ = True

        chart: str | None = None
        """The chart's name in `repository`, or an `oci://` address."""
        repository: str | None = None
        """The URL of a chart repository."""
        version: str | None = None
        """The chart version. It is required with `chart`, so that a run never upgrades by accident.
        """
        path: Annotated[Path | None, CHART_PATH] = None
        """The folder or archive of a local chart. Use this instead of `chart`, `repository` and
        `version`.
        """
        name: DnsLabel | None = None
        """The release name. By default, the instance's id."""
        namespace: DnsLabel | None = None
        """An existing namespace to use if no namespace is wired. By default, the cluster's default
        namespace.
        """
        values: Annotated[dict[str, Any], MayBeSensitive] = {}
        """The chart's values. Set labels and annotations here too, if the chart supports them."""
        values_files: Annotated[list[Path] | None, VALUES_FILES] = None
        """Values files, as for `helm --values`. Later files override earlier files, and `values`
        overrides all files.
        """
        secret_values: dict[str, Secret] = {}
        """Secret values, keyed by a path as for `helm --set`, such as `auth.password` or
        `env[0].value`: `{auth.password: {secret: db}}`.
        """
        wait: bool = True
        """Whether Helm waits until the release's objects are ready."""
        patience: Annotated[Duration, Field(gt=0)] = 300
        """How long Helm waits for the release's objects to be ready, and for each hook."""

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
                "Remove the value to get the chart's default, or set a value that the chart "
                "treats as empty."
            )
            yield Invalid(
                "a value is null in `values`, and Pulumi's Kubernetes provider would drop it "
                "before it reaches Helm",
                remedy,
                ("values",),
            )
        if args.path and (args.chart or args.repository or args.version):
            yield Invalid(
                "`path` selects a local chart, so `chart`, `repository` and `version` do not apply",
                "Remove them, or remove `path`.",
                ("path",),
            )
        elif not args.path and not (args.chart and args.version):
            yield Invalid(
                "the Helm release has no chart or no version",
                "Set `chart` and `version`, or set `path` for a local chart.",
            )


def _contains_null(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_contains_null, value.values()))
    return any(map(_contains_null, value)) if isinstance(value, list) else value is None
