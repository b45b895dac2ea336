"""Units that refer to Kubernetes objects created outside the graph."""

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
    """The name of the object to look up. By default, the instance's id."""
    namespace: DnsLabel | None = None
    """The namespace to look in if no namespace is wired. By default, the cluster's default
    namespace.
    """


class ExistingWorkloadUnit(
    PlacedUnit,
    type="k8s.existing-workload",
    program="stackwire_units.k8s.existing:workload",
    lookup=True,
    shows=["name"],
    health="stackwire_units.k8s.health:workload",
    role="workload",
):
    """Looks up a workload created outside the graph, so that you can expose it, patch it or open a
    terminal in it.
    """

    class Args(_LookupArgs):
        kind: Literal["Deployment", "StatefulSet", "DaemonSet"] = "Deployment"
        """The Kubernetes kind of the workload."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        workload: ExposableWorkload
        service: Service | None = None
        """A Service that selects the workload's pods and was not created by this graph. A Service
        with the workload's name is preferred.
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
    """Looks up a Service created outside the graph, so that routes and workloads can use it."""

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
    """Continue with a warning if the object is missing or cannot be read, for example because a
    controller creates it later.
    """


class ExistingSecretUnit(
    PlacedUnit,
    type="k8s.existing-secret",
    category="Configuration and storage",
    program="stackwire_units.k8s.existing:secret",
    lookup=True,
    shows=["name"],
    role="supporting",
    icon=("*", "grey"),
):
    """Looks up a Secret created outside the graph.

    The Secret's values stay in the cluster. After they change, the next run restarts the pods of
    the workloads wired to this instance.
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
    role="supporting",
    icon=("¶", "grey"),
):
    """Looks up a ConfigMap created outside the graph.

    After the ConfigMap changes, the next run restarts the pods of the workloads wired to this
    instance.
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
    """A namespace that the graph uses but does not own. Stackwire never changes or deletes it."""

    class Args(stackwire.Args):
        name: DnsLabel | None = None
        """The name of the namespace. By default, the instance's id."""
        create: bool = False
        """Create the namespace if it is missing."""
        isolated: bool = False
        """Whether the namespace denies traffic by default, so that Stackwire must create network
        policies for the wires.
        """

    class Inputs(stackwire.Inputs):
        cluster: Cluster
        after: list[Entity] = []
        """Instances that must be deployed before this instance."""

    class Outputs(stackwire.Outputs):
        namespace: Namespace

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return {"cluster": inputs.cluster, "name": args.name}
