from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

import stackwire
from stackwire import OWN_INSTANCE, Invalid, Remark, Unit
from stackwire.k8s.args.exposure import ServiceSettings, service_port_errors
from stackwire.k8s.args.locations import Foresee, location_of_wire, namespace_errors
from stackwire.k8s.entities import ExposableWorkload, Service
from stackwire.kit import object_name_faults
from stackwire.net import L4Endpoint


class ServiceUnit(
    Unit,
    type="k8s.service",
    category="Start here",
    program="stackwire_units.k8s.service:program",
    shows=["type", "ports"],
    role="supporting",
    icon=("▪", "teal"),
):
    """A Service that gives a workload's ports a stable name and address, in the workload's
    namespace.
    """

    class Args(ServiceSettings):
        pass

    class Inputs(stackwire.Inputs):
        workload: Annotated[list[ExposableWorkload], Field(min_length=1)]
        """The workloads to expose. With several workloads, the Service selects the pod labels that
        they all share.
        """

    class Outputs(stackwire.Outputs):
        service: Service
        endpoints: list[L4Endpoint]
        """Every address of every port: the load balancer, external IPs, node ports, the DNS name
        and the cluster IP.
        """

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        return object_name_faults("Service", instance_id, args.name)

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        workloads = inputs.workload
        return {
            "beside": workloads[0],
            "workloads": workloads,
            "service": args,
            "ports": args.ports,
        }

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        first, *others = inputs.workload
        yield from map(Remark, namespace_errors(location_of_wire(first, foresee), others, foresee))
        yield from map(Remark, service_port_errors(OWN_INSTANCE, foresee))
