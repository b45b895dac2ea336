from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

import stackwire
from stackwire import Composite, Invalid, Parts, Unit
from stackwire.k8s import ExposableWorkload, IngressController, Manifests, Service
from stackwire.k8s.args.health import Resources
from stackwire.k8s.args.pods import Scheduling
from stackwire.k8s.args.texts import PortName
from stackwire.k8s.service_account import ServiceAccountUnit
from stackwire.k8s.workload import WorkloadUnit
from stackwire.kit import (
    MANIFEST_FILES,
    Annotations,
    DnsLabel,
    Image,
    Labels,
    PlacedInputs,
    object_name_faults,
    placement_faults,
)
from stackwire.net import Host, L3Endpoint, PortNumber
from stackwire.traefik import pods


class ControllerArgs(stackwire.Args):
    image: Image = "traefik:v3.7.1"
    """Traefik 3.7 or later."""
    expose: Literal["load-balancer", "nodes"] = "load-balancer"
    """Through a LoadBalancer service, or on the ports 80 and 443 of every worker, for a cluster
    that has no load balancers.
    """
    addresses: list[Host] = []
    """At which clients reach it. By default, those of the load balancer or of the workers."""
    replicas: Annotated[int, Field(gt=0, le=1000)] | None = None
    """Behind a load balancer. By default 2."""
    local_traffic: bool = False
    """Have the load balancer send only to nodes that run it, and so keep clients' addresses."""
    redirect_to_https: bool = False
    """Answer all plain HTTP with a redirect."""
    entry_points: dict[PortName, PortNumber] = {}
    """Further TCP ports, by name, for `k8s.tcp-route`."""
    flags: list[str] = []
    """Further flags of Traefik's own, such as the one that turns its access log on."""
    crds: Literal["release", "existing"] | list[Path] = "release"
    """Where the Gateway API's and Traefik's CRDs come from: their makers' pinned releases, or files
    and folders. Those that the cluster has from elsewhere are left alone. All outlast a destroy.
    """
    resources: Resources = Resources.model_validate({"requests": {"cpu": "50m", "memory": "96Mi"}})
    """Of each pod."""
    scheduling: Scheduling = Scheduling()
    """Where its pods run."""
    service_annotations: Annotations = {}
    """For its service, and so for a cloud's load balancer."""
    namespace: DnsLabel | None = None
    """An existing namespace, if none is wired. By default, the cluster's."""
    labels: Labels = {}
    """For all its objects but the CRDs."""

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if self.replicas and self.expose == "nodes":
            raise Invalid("every worker runs one pod", "Remove this.", ("replicas",))
        if self.local_traffic and self.expose == "nodes":
            raise Invalid("there is no load balancer", "Remove this.", ("local_traffic",))
        if self.crds == []:
            raise Invalid("no file is named", "Name some, or write `existing`.", ("crds",))
        taken = [*pods.OUTER_PORTS, pods.HEALTH, *pods.OUTER_PORTS.values()]
        for name, port in self.entry_points.items():
            if name in taken or port in taken:
                remedy = "Choose another name or port."
                raise Invalid("it has such an entry point already", remedy, ("entry_points", name))
            taken.append(port)
        return self


class CrdFilesStep(
    Unit, type="traefik.controller.crds", program="stackwire_units.traefik.crds:program"
):
    """The CRDs, from files."""

    class Args(stackwire.Args):
        files: Annotated[list[Path], MANIFEST_FILES] = []

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        crds: Manifests


class ReleasedCrdsStep(
    CrdFilesStep,
    type="traefik.controller.released-crds",
    program="stackwire_units.traefik.crds:released",
    tools=["traefik-crds"],
):
    """The CRDs, from their makers."""


class ClassesStep(
    Unit, type="traefik.controller.gateway", program="stackwire_units.traefik.gateway:program"
):
    """Its classes and its gateway."""

    class Args(stackwire.Args):
        addresses: list[Host]
        entry_points: dict[str, PortNumber]
        labels: Labels

    class Inputs(stackwire.Inputs):
        workload: ExposableWorkload
        service: Service

    class Outputs(stackwire.Outputs):
        gateway: IngressController
        addresses: list[L3Endpoint]

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Any) -> dict[str, Any]:
        return {"addresses": args.addresses, "entry_points": args.entry_points}


class ControllerUnit(Composite, type="traefik.controller", category="Traffic and TLS"):
    """Traefik, with its CRDs, its rights, its classes and a gateway.

    Wire it to a route's `gateway`. The route then needs no `routing_apis` and no `after`, and an
    isolated namespace admits just these pods.
    """

    class Args(ControllerArgs):
        pass

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        gateway: IngressController
        """It also has the ingress class."""
        addresses: list[L3Endpoint]
        service: Service

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from placement_faults(args, inputs)
        yield from object_name_faults("Service", instance_id, None)

    @classmethod
    def compose(cls, parts: Parts, args: Args, inputs: Inputs) -> Outputs:
        place: dict[str, Any] = dict(inputs)
        shared = {"name": parts.id, "namespace": args.namespace, "labels": args.labels}
        step = ReleasedCrdsStep if args.crds == "release" else CrdFilesStep
        files = args.crds if isinstance(args.crds, list) else []
        crds = parts.add("crds", step, step.Args(files=files), step.Inputs(**place)).crds
        account = parts.add(
            "account",
            ServiceAccountUnit,
            ServiceAccountUnit.Args.model_validate(shared | {"cluster_rules": pods.RIGHTS}),
            ServiceAccountUnit.Inputs(**place),
        ).account
        proxy = parts.add(
            "proxy",
            WorkloadUnit,
            WorkloadUnit.Args.model_validate(shared | pods.workload_args(parts.id, args)),
            WorkloadUnit.Inputs(
                cluster=inputs.cluster, namespace=inputs.namespace, account=account, after=[crds]
            ),
        )
        assert proxy.service
        front = parts.add(
            "gateway",
            ClassesStep,
            ClassesStep.Args(
                addresses=args.addresses, entry_points=args.entry_points, labels=args.labels
            ),
            ClassesStep.Inputs(workload=proxy.workload, service=proxy.service),
        )
        return cls.Outputs(gateway=front.gateway, addresses=front.addresses, service=proxy.service)
