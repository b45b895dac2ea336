from collections.abc import Iterable

import stackwire
from stackwire import Duration, Invalid, Unit
from stackwire.k8s.entities import ExposableWorkload, Service, ServiceType
from stackwire.k8s.names import object_name_faults
from stackwire.k8s.object_args import ObjectArgs
from stackwire.net import L4Endpoint


class ServiceUnit(Unit, type="k8s.service", program="stackwire_units.k8s.service:program"):
    """Gives a workload's ports a stable name and address, in the workload's namespace."""

    class Args(ObjectArgs):
        type: ServiceType | None = None
        """By default ClusterIP."""
        external: bool = False
        """Expose it outside the cluster, with the type that the cluster's `external_service_type` names."""
        patience: Duration = 120
        """How long a LoadBalancer may go without an address while its controller is at work."""

    class Inputs(stackwire.Inputs):
        workload: ExposableWorkload

    class Outputs(stackwire.Outputs):
        service: Service
        endpoints: list[L4Endpoint]
        """Every way to every port: the load balancer, node ports, the DNS name and the cluster IP."""

    @classmethod
    def check(cls, instance_id: str, args: Args) -> Iterable[Invalid]:
        yield from object_name_faults("Service", instance_id, args.name)
        if args.external and args.type == "ClusterIP":
            yield Invalid("a ClusterIP service cannot be external", "Remove one of the two.", ("external",))
