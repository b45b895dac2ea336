from typing import Annotated, Self

from pydantic import Field, model_validator

from stackwire import Duration, Invalid, Model
from stackwire.k8s.args.control_plane import ControlPlaneArgs
from stackwire.k8s.args.health import Resources
from stackwire.k8s.args.pods import Scheduling
from stackwire.k8s.args.volumes import Storage
from stackwire.k8s.entities.cluster import ServiceType
from stackwire.kit import Annotations, Count, DnsLabel, Image, IpAddress, Labels
from stackwire.net import PortNumber


class ApiService(Model):
    type: ServiceType = "ClusterIP"
    """How the API is exposed."""
    port: PortNumber | None = None
    """The API's port. By default 6443. Of a NodePort it is the node port too, and by default the
    cluster picks one.
    """
    address: IpAddress | None = None
    """Where clients reach it: a LoadBalancer's fixed address, or a node's. By default, what the
    host cluster gives.
    """
    address_as_external_ip: bool = False
    """Make the address an external IP of the Service. The host cluster must allow that."""
    labels: Labels = {}
    """For the Service."""
    annotations: Annotations = {}
    """For the Service."""

    @model_validator(mode="after")
    def _address_leads_to_it(self) -> Self:
        if self.address_as_external_ip and not self.address:
            raise Invalid("there is no address", "Set `address`.", ("address_as_external_ip",))
        if self.address and self.type == "ClusterIP" and not self.address_as_external_ip:
            remedy = "Set `address_as_external_ip: true`, or another `type`."
            raise Invalid(
                "nothing would lead from this address to a ClusterIP service", remedy, ("address",)
            )
        return self


class HostedArgs(ControlPlaneArgs):
    service: ApiService = ApiService()
    """The Service in front of the API server."""
    replicas: Annotated[Count, Field(gt=0)] = 1
    """Pods of API server, controller manager and scheduler. There is one etcd."""
    etcd_version: Image = "3.6.5-0"
    """The tag of etcd's image."""
    storage: Storage = Storage(size="8Gi")
    """The volume of etcd."""
    resources: Resources = Resources()
    """Of the API server."""
    scheduling: Scheduling = Scheduling()
    """Where its pods run."""
    certificate_days: Annotated[int, Field(ge=1, le=1000)] = 365
    """The life of its certificates. A run in the last third of it renews them."""
    patience: Duration = 120
    """How long it may go without an address, a pod may be stuck, or the API may not answer."""
    namespace: DnsLabel | None = None
    """An existing namespace of the host, if none is wired. By default, the host's."""
    labels: Labels = {}
    """For all its objects in the host."""
