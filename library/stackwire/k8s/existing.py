from typing import Literal

import stackwire
from stackwire.k8s.entities.routing import Service
from stackwire.k8s.entities.workloads import ExposableWorkload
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
