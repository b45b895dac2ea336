from typing import Any, Literal

import stackwire
from stackwire import Entity, Unit
from stackwire.k8s.args.locations import location_fields
from stackwire.k8s.entities import (
    Cluster,
    ConfigMap,
    ExposableWorkload,
    Namespace,
    SecretObject,
    Service,
)
from stackwire.kit import DnsLabel, DnsName, PlacedInputs, PlacedUnit
from stackwire.net import L4Endpoint


class _LookupArgs(stackwire.Args):
    name: DnsName | None = None
    """By default, the instance's id."""
    namespace: DnsLabel | None = None
    """If none is wired. By default, the cluster's."""


class ExistingWorkloadUnit(
    PlacedUnit,
    type="k8s.existing-workload",
    program="stackwire_units.k8s.existing:workload",
    lookup=True,
    shows=["name"],
    health="stackwire_units.k8s.health:workload",
):
    """Looks up a workload that something else has made, to expose, patch or open a terminal in."""

    class Args(_LookupArgs):
        kind: Literal["Deployment", "StatefulSet", "DaemonSet"] = "Deployment"
        """What it is."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        workload: ExposableWorkload
        service: Service | None = None
        """A service that selects its pods, and that this graph did not make. By preference, the one
        of its name.
        """

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs)


class ExistingServiceUnit(
    PlacedUnit,
    type="k8s.existing-service",
    program="stackwire_units.k8s.existing:service",
    lookup=True,
    shows=["name"],
    health="stackwire_units.k8s.health:service",
):
    """Looks up a service that something else has made, to route to or to call."""

    class Args(_LookupArgs):
        pass

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        service: Service
        endpoints: list[L4Endpoint]

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs)


class _KeyValuesArgs(_LookupArgs):
    optional: bool = False
    """Go on, with a warning, if it is missing or may not be read. A controller may yet make it."""


class ExistingSecretUnit(
    PlacedUnit,
    type="k8s.existing-secret",
    category="Configuration and storage",
    program="stackwire_units.k8s.existing:secret",
    lookup=True,
    shows=["name"],
):
    """Looks up a Secret that something else has made. Its values stay in the cluster, and the
    workloads wired to it roll at the first run after they change.
    """

    class Args(_KeyValuesArgs):
        pass

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        secret: SecretObject

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs)


class ExistingConfigMapUnit(
    PlacedUnit,
    type="k8s.existing-config-map",
    category="Configuration and storage",
    program="stackwire_units.k8s.existing:config_map",
    lookup=True,
    shows=["name"],
):
    """Looks up a config map that something else has made. The workloads wired to it roll at the
    first run after it changes.
    """

    class Args(_KeyValuesArgs):
        pass

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        config: ConfigMap

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs)


class ExistingNamespaceUnit(
    Unit,
    type="k8s.existing-namespace",
    category="Configuration and storage",
    program="stackwire_units.k8s.existing:namespace",
    shows=["name"],
):
    """A namespace that is not the graph's own. It is never changed, and never deleted."""

    class Args(stackwire.Args):
        name: DnsLabel | None = None
        """By default, the instance's id."""
        create: bool = False
        """Make it if it is missing."""
        isolated: bool = False
        """Whether it allows only the traffic that wires ask for, so that those need policies."""

    class Inputs(stackwire.Inputs):
        cluster: Cluster
        after: list[Entity] = []
        """Anything that must be deployed first."""

    class Outputs(stackwire.Outputs):
        namespace: Namespace

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return {"cluster": inputs.cluster, "name": args.name}
