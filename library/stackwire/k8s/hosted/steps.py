"""The children that no general unit covers."""

import stackwire
from stackwire import Entity, Late, Secret, Unit
from stackwire.k8s.entities.cluster import Cluster
from stackwire.k8s.entities.routing import Service
from stackwire.k8s.entities.storage import SecretObject
from stackwire.k8s.hosted.settings import HostedArgs
from stackwire.kit import PlacedInputs
from stackwire.net import L4Endpoint

API_PORT = 6443
CONTROL_PLANE_LABEL = "stackwire/control-plane"
VERSION_LABEL = "app.kubernetes.io/version"


class StepArgs(HostedArgs):
    name: str


class Access(Entity, type="k8s.hosted-cluster.access"):
    kubeconfig: Late[Secret]


class ServiceStep(
    Unit, type="k8s.hosted-cluster.service", program="stackwire_units.k8s.hosted.service:program"
):
    """The Service in front of the API server."""

    class Args(StepArgs):
        pass

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        service: Service
        endpoint: L4Endpoint


class KeysStep(
    Unit, type="k8s.hosted-cluster.keys", program="stackwire_units.k8s.hosted.keys:program"
):
    """Keys, certificates and kubeconfigs, for the address that the Service got."""

    class Args(StepArgs):
        pass

    class Inputs(stackwire.Inputs):
        service: Service
        endpoint: L4Endpoint

    class Outputs(stackwire.Outputs):
        control_plane: SecretObject
        etcd: SecretObject
        access: Access


class ClusterStep(
    Unit, type="k8s.hosted-cluster.cluster", program="stackwire_units.k8s.hosted.cluster:program"
):
    """Waits until the tenant answers, and hands it on."""

    class Args(StepArgs):
        pass

    class Inputs(stackwire.Inputs):
        service: Service
        endpoint: L4Endpoint
        access: Access
        after: Entity

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        api_endpoints: list[L4Endpoint]
