import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

import stackwire
from stackwire import Duration, Invalid, MayBeSensitive, Secret, suggest
from stackwire.k8s.args.container import Destination, check_connection_template
from stackwire.k8s.args.workload import ClientInputs
from stackwire.k8s.entities import Connection, KeyValues, Namespaced, Service
from stackwire.kit import (
    CHART_PATH,
    VALUES_FILES,
    DataKey,
    DnsLabel,
    PlacedUnit,
    object_name_faults,
    secret_path_errors,
)
from stackwire.net import L3Endpoint


def connection_placeholder(wire: str) -> str:
    """Return the text that stands for the name of a connection's Secret in a chart's values."""
    return f"<connection:{wire}>"


def connection_secret_suffix(wire: str) -> str:
    """Return what follows the release's name in the name of a connection's Secret."""
    return f"{re.sub('[^a-z0-9]', '-', wire.lower())}-connection"


class ReleaseArgs(stackwire.Args):
    """The args that `k8s.helm-release` shares with the units that are generated from charts."""

    __reads_as_kubectl__ = True

    name: DnsLabel | None = None
    """The release name. By default, the instance's id."""
    namespace: DnsLabel | None = None
    """An existing namespace to use if no namespace is wired. By default, the cluster's default
    namespace.
    """
    secret_values: dict[str, Secret] = {}
    """Secret values, keyed by a path as for `helm --set`, such as `auth.password` or
    `env[0].value`: `{auth.password: {secret: db}}`.
    """
    connection_keys: dict[
        str, dict[DataKey, Annotated[str, AfterValidator(check_connection_template)]]
    ] = {}
    """More keys for a connection's Secret, for a chart that expects certain keys. Each is a part of
    the connection or a template: `{db: {postgres-password: password, addr: "{host}:{port}"}}`.
    """
    allowed_endpoints: list[Destination] = []
    """Hosts, `host:port` pairs, URLs or address ranges that the chart's pods may connect to. If
    this is set, the pods can reach only these, each other, the wired inputs, and DNS.
    """
    allow_any_host: bool = False
    """Without Cilium, a network policy cannot match host names. If true, the policy opens such a
    host's port to every address. If false, the run fails.
    """
    wait: bool = True
    """Whether Helm waits until the release's objects are ready."""
    patience: Annotated[Duration, Field(gt=0)] = 300
    """How long Helm waits for the release's objects to be ready, and for each hook."""


class ReleaseInputs(ClientInputs):
    """The inputs of a Helm release. A change in any of them restarts the chart's pods."""

    connections: dict[str, Connection] = {}
    """Databases, caches, buckets and queues that the chart's pods use. Each gets a Secret with the
    keys `url`, `host`, `port`, `user`, `username`, `password` and `database`. In the values,
    `<connection:NAME>` stands for the Secret's name.
    """
    services: dict[str, Service] = {}
    """Services that the chart's pods call."""
    config: dict[str, KeyValues] = {}
    """ConfigMaps and Secrets that the chart's pods read."""
    endpoints: dict[str, L3Endpoint] = {}
    """Endpoints outside the cluster that the chart's pods call."""


def release_errors(
    instance_id: str, args: ReleaseArgs, inputs: ReleaseInputs, values: dict[str, Any]
) -> Iterator[Invalid]:
    yield from object_name_faults("release", instance_id, args.name)
    yield from secret_path_errors(args.secret_values, values)
    yield from connection_errors(args, inputs, values)


def connection_errors(
    args: ReleaseArgs, inputs: ReleaseInputs, values: object
) -> Iterator[Invalid]:
    wires: dict[str, str] = {}
    for wire in inputs.connections:
        if (other := wires.setdefault(connection_secret_suffix(wire), wire)) != wire:
            cause = f"the connections '{other}' and '{wire}' would get the same Secret"
            yield Invalid(cause, "Give one of the wires another name.")
    named = dict.fromkeys(re.findall(connection_placeholder("([^<>]*)"), str(values)), "values")
    for wire, arg in (named | dict.fromkeys(args.connection_keys, "connection_keys")).items():
        if wire not in inputs.connections:
            remedy = suggest(wire, inputs.connections) if inputs.connections else "Wire it."
            yield Invalid(f"the input `connections` has no wire named '{wire}'", remedy, (arg,))


class _ChartArgs(stackwire.Args):
    chart: str | None = None
    """The chart's name in `repository`, or an `oci://` address."""
    repository: str | None = None
    """The URL of a chart repository."""
    version: str | None = None
    """The chart version. It is required with `chart`, so that a run never upgrades by accident."""
    path: Annotated[Path | None, CHART_PATH] = None
    """The folder or archive of a local chart. Use this instead of `chart`, `repository` and
    `version`.
    """
    values: Annotated[dict[str, Any], MayBeSensitive] = {}
    """The chart's values. As with Helm, a null or a blank removes the chart's default."""
    values_files: Annotated[list[Path] | None, VALUES_FILES] = None
    """Values files, as for `helm --values`. Later files override earlier files, and `values`
    overrides all files.
    """


class HelmReleaseUnit(
    PlacedUnit,
    type="k8s.helm-release",
    program="stackwire_units.k8s.helm_release:program",
    tools=["helm"],
    shows=["chart", "version"],
    role="workload",
    icon=("☸", "blue"),
    essential=["chart", "repository", "version", "values"],
):
    """A Helm release. Its hooks run, and `helm list` shows it.

    Plans, `protect`, `drift` and `render` handle each of the chart's objects individually.
    """

    class Args(ReleaseArgs, _ChartArgs):
        pass

    class Inputs(ReleaseInputs):
        pass

    class Outputs(stackwire.Outputs):
        release: Namespaced

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        yield from release_errors(instance_id, args, inputs, args.values)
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
