from collections.abc import Iterator
from typing import Any

import stackwire
from stackwire import Composite, Invalid, Parts
from stackwire.k8s.args.control_plane import cluster_name_faults
from stackwire.k8s.entities.cluster import Cluster
from stackwire.k8s.entities.routing import Service
from stackwire.k8s.entities.storage import SecretObject
from stackwire.k8s.hosted import pods
from stackwire.k8s.hosted.settings import HostedArgs
from stackwire.k8s.hosted.steps import ClusterStep, KeysStep, ServiceStep
from stackwire.k8s.volume import VolumeUnit
from stackwire.k8s.workload import WorkloadUnit
from stackwire.kit import PlacedInputs, placement_faults
from stackwire.net import L4Endpoint


class HostedClusterUnit(Composite, type="k8s.hosted-cluster"):
    """A cluster whose control plane runs as pods in another. It has no nodes, so its own pods stay
    Pending.
    """

    class Args(HostedArgs):
        pass

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        api_endpoints: list[L4Endpoint]
        service: Service
        """The API server's, in the host."""

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from placement_faults(args, inputs)
        yield from cluster_name_faults(instance_id, limit=40)

    @classmethod
    def compose(cls, parts: Parts, args: Args, inputs: Inputs) -> Outputs:
        name = parts.id
        settings: dict[str, Any] = {**dict(args), "name": name}
        host: dict[str, Any] = dict(inputs)

        front = parts.add(
            "service", ServiceStep, ServiceStep.Args(**settings), ServiceStep.Inputs(**host)
        )
        keys = parts.add(
            "keys",
            KeysStep,
            KeysStep.Args(**settings),
            KeysStep.Inputs(service=front.service, endpoint=front.endpoint),
        )
        storage: dict[str, Any] = dict(args.storage) | {"labels": args.labels | args.storage.labels}
        volume = parts.add(
            "volume",
            VolumeUnit,
            VolumeUnit.Args(
                **storage,
                name=pods.etcd_name(name),
                namespace=args.namespace,
            ),
            VolumeUnit.Inputs(
                cluster=inputs.cluster, namespace=inputs.namespace, after=[front.service]
            ),
        ).volume
        etcd = parts.add(
            "etcd",
            WorkloadUnit,
            pods.etcd(name, args),
            _wired(host, keys.etcd, volumes={"data": volume}),
        )
        control_plane = parts.add(
            "control-plane",
            WorkloadUnit,
            pods.control_plane(name, args),
            _wired(host, keys.control_plane, services={"etcd": etcd.service}),
        ).workload
        tenant = parts.add(
            "cluster",
            ClusterStep,
            ClusterStep.Args(**settings),
            ClusterStep.Inputs(
                service=front.service,
                endpoint=front.endpoint,
                access=keys.access,
                after=control_plane,
            ),
        )
        return cls.Outputs(
            cluster=tenant.cluster, api_endpoints=tenant.api_endpoints, service=front.service
        )


def _wired(host: dict[str, Any], keys: SecretObject, **more: Any) -> WorkloadUnit.Inputs:
    return WorkloadUnit.Inputs(**host, config={"keys": keys}, **more)
