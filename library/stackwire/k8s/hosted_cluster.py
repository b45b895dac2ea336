"""The `k8s.hosted-cluster` composite and its child units.

The host cluster runs the control plane's pods. The hosted cluster is the cluster that they serve.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

import stackwire
from stackwire import (
    Composite,
    Duration,
    Entity,
    Invalid,
    Late,
    Model,
    Parts,
    SandboxInfo,
    Secret,
    Unit,
)
from stackwire.k8s.args.container import Resources
from stackwire.k8s.args.control_plane import ControlPlaneArgs, cluster_name_errors
from stackwire.k8s.args.pod import Scheduling, Storage
from stackwire.k8s.entities import Cluster, SecretObject, Service, ServiceType
from stackwire.k8s.storage import VolumeUnit
from stackwire.k8s.workload import WorkloadUnit
from stackwire.kit import (
    Annotations,
    Count,
    DnsLabel,
    Image,
    IpAddress,
    Labels,
    PlacedInputs,
    placement_faults,
)
from stackwire.net import L4Endpoint, PortNumber

API_PORT = 6443
CONTROL_PLANE_LABEL = "stackwire/control-plane"
VERSION_LABEL = "app.kubernetes.io/version"
_NOBODY = 65534
_KEYS_FOLDER = "/etc/keys"


class ApiService(Model):
    type: ServiceType = "ClusterIP"
    """The type of the Service in front of the API server."""
    port: PortNumber | None = None
    """The API server's port. By default, 6443. For a NodePort Service this is also the node port,
    which by default the host cluster picks.
    """
    address: IpAddress | None = None
    """The address at which clients reach the API server: a LoadBalancer's fixed address, or a
    node's address. By default, the host cluster assigns it.
    """
    address_as_external_ip: bool = False
    """Make `address` an external IP of the Service. The host cluster must allow external IPs."""
    labels: Labels = {}
    """Labels for the API server's Service."""
    annotations: Annotations = {}
    """Annotations for the API server's Service."""

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if self.address_as_external_ip and not self.address:
            raise Invalid(
                "`address_as_external_ip` needs an `address`",
                "Set `address`.",
                ("address_as_external_ip",),
            )
        if self.address and self.type == "ClusterIP" and not self.address_as_external_ip:
            remedy = "Set `address_as_external_ip: true`, or another `type`."
            raise Invalid("a ClusterIP Service is not reachable at `address`", remedy, ("address",))
        return self


class HostedArgs(ControlPlaneArgs):
    service: ApiService = ApiService()
    """The Service in front of the API server."""
    replicas: Annotated[Count, Field(gt=0)] = 1
    """The number of pods that run the API server, controller manager and scheduler. There is always
    one etcd pod.
    """
    etcd_version: Image = "3.6.5-0"
    """The tag of etcd's image."""
    storage: Storage = Storage(size="8Gi")
    """The persistent volume for etcd's data."""
    resources: Resources = Resources()
    """The resource requests and limits of the API server."""
    scheduling: Scheduling = Scheduling()
    """Which nodes of the host cluster run the control plane's pods."""
    certificate_days: Annotated[int, Field(ge=1, le=1000)] = 365
    """How many days the control plane's certificates are valid. A run in the last third of that
    time renews them.
    """
    patience: Duration = 120
    """How long to wait for the Service's address, for a stuck pod, or for the API server to
    respond.
    """
    namespace: DnsLabel | None = None
    """An existing namespace of the host cluster to use if no namespace is wired. By default, the
    host cluster's default namespace.
    """
    labels: Labels = {}
    """Labels for all objects that the instance creates in the host cluster."""


class StepArgs(HostedArgs):
    name: str


class Access(Entity, type="k8s.hosted-cluster.access"):
    kubeconfig: Late[Secret]


class ServiceStep(
    Unit, type="k8s.hosted-cluster.service", program="stackwire_units.k8s.hosted_cluster:service"
):
    """The Service in front of a hosted cluster's API server."""

    class Args(StepArgs):
        pass

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        service: Service
        endpoint: L4Endpoint


class KeysStep(
    Unit, type="k8s.hosted-cluster.keys", program="stackwire_units.k8s.hosted_cluster:keys"
):
    """A hosted cluster's keys, certificates and kubeconfigs, issued for its Service's address."""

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
    Unit, type="k8s.hosted-cluster.cluster", program="stackwire_units.k8s.hosted_cluster:cluster"
):
    """Waits until the hosted cluster's API server responds, and outputs the cluster."""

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


def etcd_name(name: str) -> str:
    return f"{name}-etcd"


class HostedClusterUnit(Composite, type="k8s.hosted-cluster"):
    """A cluster whose control plane runs as pods in another cluster.

    The hosted cluster has no nodes, so pods created in it stay Pending.
    """

    class Args(HostedArgs):
        pass

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        api_endpoints: list[L4Endpoint]
        service: Service
        """The API server's Service in the host cluster."""

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from placement_faults(args, inputs)
        yield from cluster_name_errors(instance_id, limit=40)

    @classmethod
    def compose(cls, parts: Parts, args: Args, inputs: Inputs) -> Outputs:
        name = parts.id
        settings: dict[str, Any] = {**dict(args), "name": name}
        host: dict[str, Any] = dict(inputs)

        api_service = parts.add(
            "service", ServiceStep, ServiceStep.Args(**settings), ServiceStep.Inputs(**host)
        )
        keys = parts.add(
            "keys",
            KeysStep,
            KeysStep.Args(**settings),
            KeysStep.Inputs(service=api_service.service, endpoint=api_service.endpoint),
        )
        storage: dict[str, Any] = dict(args.storage) | {"labels": args.labels | args.storage.labels}
        volume = parts.add(
            "volume",
            VolumeUnit,
            VolumeUnit.Args(
                **storage,
                name=etcd_name(name),
                namespace=args.namespace,
            ),
            VolumeUnit.Inputs(
                cluster=inputs.cluster, namespace=inputs.namespace, after=[api_service.service]
            ),
        ).volume
        etcd = parts.add(
            "etcd",
            WorkloadUnit,
            _etcd_args(name, args),
            _workload_inputs(host, keys.etcd, volumes={"data": volume}),
        )
        control_plane = parts.add(
            "control-plane",
            WorkloadUnit,
            _control_plane_args(name, args),
            _workload_inputs(host, keys.control_plane, services={"etcd": etcd.service}),
        ).workload
        hosted = parts.add(
            "cluster",
            ClusterStep,
            ClusterStep.Args(**settings),
            ClusterStep.Inputs(
                service=api_service.service,
                endpoint=api_service.endpoint,
                access=keys.access,
                after=control_plane,
            ),
        )
        return cls.Outputs(
            cluster=hosted.cluster, api_endpoints=hosted.api_endpoints, service=api_service.service
        )


class _PodArgs(WorkloadUnit.Args):
    def sandbox_overrides(self, sandbox: SandboxInfo) -> dict[str, Any]:
        image = {"image": sandbox.control_plane_image()}
        containers = {name: dict(spec) | image for name, spec in self.containers.items()}
        return image | {"containers": containers}


def _etcd_args(name: str, args: HostedArgs) -> WorkloadUnit.Args:
    container = _container_args(
        f"{args.image_repository}/etcd:{args.etcd_version}",
        "etcd",
        "--data-dir=/data/etcd",
        "--listen-client-urls=https://0.0.0.0:2379",
        f"--advertise-client-urls=https://{etcd_name(name)}:2379",
        "--listen-metrics-urls=http://0.0.0.0:2381",
        "--client-cert-auth",
        f"--trusted-ca-file={_KEYS_FOLDER}/ca.crt",
        f"--cert-file={_KEYS_FOLDER}/server.crt",
        f"--key-file={_KEYS_FOLDER}/server.key",
    )
    return _workload_args(
        args,
        container,
        name=etcd_name(name),
        kind="StatefulSet",
        container_name="etcd",
        ports={"client": 2379},
        mounts={_KEYS_FOLDER: "keys", "/data": "data"},
        probes={"readiness": {"path": "/health", "port": 2381, "period": 2}},
        service={},
    )


def _control_plane_args(name: str, args: HostedArgs) -> WorkloadUnit.Args:
    def program(binary: str, *flags: str) -> dict[str, Any]:
        return _container_args(f"{args.image_repository}/{binary}:{args.version}", binary, *flags)

    api_server = program(
        "kube-apiserver",
        f"--secure-port={API_PORT}",
        "--advertise-address=$(POD_IP)",
        # The pod's IP address in the host cluster is meaningless inside the hosted cluster.
        "--endpoint-reconciler-type=none",
        "--authorization-mode=Node,RBAC",
        f"--client-ca-file={_KEYS_FOLDER}/ca.crt",
        f"--tls-cert-file={_KEYS_FOLDER}/server.crt",
        f"--tls-private-key-file={_KEYS_FOLDER}/server.key",
        "--etcd-servers=$(ETCD)",
        f"--etcd-cafile={_KEYS_FOLDER}/etcd-ca.crt",
        f"--etcd-certfile={_KEYS_FOLDER}/etcd-client.crt",
        f"--etcd-keyfile={_KEYS_FOLDER}/etcd-client.key",
        f"--service-cluster-ip-range={args.service_range}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={_KEYS_FOLDER}/service-account.pub",
        f"--service-account-signing-key-file={_KEYS_FOLDER}/service-account.key",
    )
    controllers = program(
        "kube-controller-manager",
        f"--kubeconfig={_KEYS_FOLDER}/controller-manager.conf",
        "--secure-port=0",
        "--use-service-account-credentials",
        f"--root-ca-file={_KEYS_FOLDER}/ca.crt",
        f"--service-account-private-key-file={_KEYS_FOLDER}/service-account.key",
        # The controller manager would otherwise create its default folder, on a read-only file
        # system.
        f"--flex-volume-plugin-dir={_KEYS_FOLDER}",
    )
    scheduler = program(
        "kube-scheduler", f"--kubeconfig={_KEYS_FOLDER}/scheduler.conf", "--secure-port=0"
    )
    return _workload_args(
        args,
        api_server,
        name=name,
        labels=args.labels | {VERSION_LABEL: args.version},
        selector={CONTROL_PLANE_LABEL: name},
        replicas=args.replicas,
        container_name="api-server",
        ports={"api": API_PORT},
        env={
            "POD_IP": {"field": "status.podIP"},
            "ETCD": {"service": "etcd", "value": "https://{address}"},
        },
        probes={"readiness": {"path": "/readyz", "https": True, "period": 2, "timeout": 10}},
        resources=args.resources,
        containers={"controller-manager": controllers, "scheduler": scheduler},
    )


def _container_args(image: str, *command: str) -> dict[str, Any]:
    # The API server binary has the file capability NET_BIND_SERVICE, and cannot start without it.
    security = {
        "read_only_root": True,
        "drop_capabilities": ["ALL"],
        "add_capabilities": ["NET_BIND_SERVICE"],
    }
    return {
        "image": image,
        "command": list(command),
        "mounts": {_KEYS_FOLDER: "keys"},
        "security": security,
        "pre_stop": [],  # Clients of etcd and of the API server retry.
    }


def _workload_args(
    args: HostedArgs, container: dict[str, Any], **overrides: Any
) -> WorkloadUnit.Args:
    shared = {
        "namespace": args.namespace,
        "labels": args.labels,
        "scheduling": args.scheduling,
        "patience": args.patience,
        "pod_security": {"user": _NOBODY, "group": _NOBODY, "fs_group": _NOBODY, "non_root": True},
    }
    return _PodArgs.model_validate(container | shared | overrides)


def _workload_inputs(host: dict[str, Any], keys: SecretObject, **more: Any) -> WorkloadUnit.Inputs:
    return WorkloadUnit.Inputs(**host, config={"keys": keys}, **more)
