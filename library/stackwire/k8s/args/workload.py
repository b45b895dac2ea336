"""The args and inputs of `k8s.workload`."""

from typing import Annotated, Literal

from stackwire import FROM_ARGS, Duration, Late
from stackwire.image import Image
from stackwire.k8s.args.container import Container, InitContainer, PodSecurity
from stackwire.k8s.args.exposure import RouteInputs, RouteSettings, ServiceSettings
from stackwire.k8s.args.pod import (
    Autoscale,
    ClaimRetention,
    DisruptionBudget,
    DnsSettings,
    HeadlessService,
    JobSettings,
    PodVolume,
    Rollout,
    Scheduling,
    Storage,
)
from stackwire.k8s.entities import (
    Connection,
    ExposableWorkload,
    KeyValues,
    SecretObject,
    Service,
    ServiceAccount,
    Volume,
    WorkloadKind,
)
from stackwire.kit import (
    Annotations,
    Count,
    DnsLabel,
    DnsName,
    InlineSecretArgs,
    LabelKey,
    Labels,
    PlacedArgs,
    PlacedInputs,
)
from stackwire.net import L3Endpoint


class ClientInputs(PlacedInputs):
    """The servers that an instance's args read with `from`, which its network policy allows."""

    referenced_services: Annotated[list[Service], FROM_ARGS] = []
    referenced_connections: Annotated[list[Connection], FROM_ARGS] = []


class PodInputs(ClientInputs):
    image: Image | None = None
    """A built image to run in the main container, instead of the `image` arg. The pods get the
    image by digest, and get its registry's pull secret.
    """
    images: dict[str, Image] = {}
    """Built images for the `containers` and `init_containers` of the same names."""
    config: dict[str, KeyValues] = {}
    """ConfigMaps and Secrets that `env`, `env_from` and `mounts` can refer to by name."""
    volumes: dict[str, Volume] = {}
    """Persistent volumes that `mounts` can refer to by name."""
    connections: dict[str, Connection] = {}
    """Databases, caches, buckets and queues that `env` can refer to by name. The workload's network
    policy allows them. A connection that no variable refers to adds the variables `NAME_URL`,
    `NAME_HOST` and so on.
    """
    services: dict[str, Service] = {}
    """Services that the workload calls. `env` can refer to them by name, and the workload's network
    policy allows them.
    """
    endpoints: dict[str, L3Endpoint] = {}
    """Endpoints outside the cluster that the workload calls. `env` can refer to them by name, and
    the workload's network policy allows them.
    """
    account: ServiceAccount | None = None
    """The service account that the pods run as."""
    pull_secrets: list[SecretObject] = []
    """Secrets for pulling images from private registries."""


class PodArgs(PlacedArgs, Container):
    replicas: Late[Count] | None = None
    """The number of pods. By default 1."""
    autoscale: Autoscale | None = None
    """Scale the number of pods with the load, using a HorizontalPodAutoscaler."""
    scaled_elsewhere: bool = False
    """Never set the number of pods, because something else, such as KEDA, manages it."""
    disruption_budget: DisruptionBudget | None = None
    """A PodDisruptionBudget, which limits how many pods a node drain may evict at once."""
    rollout: Rollout = Rollout()
    """How pods are replaced when the workload changes."""
    container_name: DnsLabel | None = None
    """The name of the main container, which `image`, `env` and the other container args describe.
    By default, the workload's name.
    """
    containers: dict[DnsLabel, Container] = {}
    """Additional containers, by name."""
    init_containers: dict[DnsLabel, InitContainer] = {}
    """Init containers, by name. They run in order before the main containers start."""
    volumes: dict[DnsLabel, PodVolume] = {}
    """Pod volumes that `mounts` can refer to by name: scratch folders (`emptyDir`) such as `{tmp:
    {}}`, paths on the node, or selected files.
    """
    volume_order: list[DnsLabel] = []
    """The order of the volumes in the pod template. By default, the order of the mounts. Use this
    to match a running workload, so that its pods do not restart.
    """
    hardened: bool = True
    """Use secure defaults: no API token, no privilege escalation, no raw sockets, and a seccomp
    filter. Other args can override each default.
    """
    pod_security: PodSecurity = PodSecurity()
    """Security settings for all containers of the pod."""
    mount_service_account_token: bool | None = None
    """Whether the pods get a service account token. By default, only if the wired account has
    permissions. In Kubernetes, `automountServiceAccountToken`.
    """
    account_name: DnsName | None = None
    """The name of an existing service account to use if no account is wired."""
    scheduling: Scheduling = Scheduling()
    """Which nodes the pods may run on."""
    host_network: bool = False
    """Run the pods in the node's network namespace."""
    host_pid: bool = False
    """Run the pods in the node's PID namespace, so that they see the node's processes. In
    Kubernetes, `hostPID`.
    """
    host_ipc: bool = False
    """Run the pods in the node's IPC namespace, so that they share its memory segments and queues.
    In Kubernetes, `hostIPC`.
    """
    host_users: bool | None = None
    """Set to false to give each pod its own user namespace."""
    share_processes: bool | None = None
    """Whether the containers of a pod see each other's processes. In Kubernetes,
    `shareProcessNamespace`.
    """
    service_links: bool | None = None
    """Whether Kubernetes adds environment variables for each Service in the namespace. Its default
    is true.
    """
    hostname: DnsLabel | None = None
    """The pod's host name. By default, the pod's name."""
    subdomain: DnsLabel | None = None
    """The name of a headless Service under which the pod's `hostname` resolves."""
    dns: DnsSettings = DnsSettings()
    """The pods' DNS settings."""
    readiness_gates: list[LabelKey] = []
    """Additional pod conditions that must be true for a pod to be ready."""
    selector: Labels = {}
    """The labels that select the workload's pods. By default, a label that Stackwire adds. Changing
    the selector replaces the workload.
    """
    pod_labels: Labels = {}
    """Labels for the pods."""
    pod_annotations: Annotations = {}
    """Annotations for the pods."""
    template_name: DnsName | None = None
    """The `metadata.name` of the pod template, which some manifests set. Changing it replaces the
    pods.
    """
    template_namespace: DnsName | None = None
    """The `metadata.namespace` of the pod template, which some manifests set. Changing it replaces
    the pods, which always run in the workload's namespace.
    """
    roll_on_change: bool = True
    """Replace the pods when a wired ConfigMap or Secret, or a secret environment variable, changes.
    """
    adopted_checksum: str | None = None
    """The checksum of the config that adopted pods already have. While the config still has this
    checksum, `roll_on_change` does not restart the pods. `stackwire import` sets this arg.
    """
    allow_peers: bool = False
    """Let the workload's pods reach each other when a network policy restricts their traffic."""
    allow_any_host: bool = False
    """Without Cilium, a network policy cannot match host names. If true, the policy opens such a
    host's port to every address. If false, the run fails.
    """
    termination_grace: Duration | None = None
    """How long a pod may take to stop, including its `pre_stop` hook. Kubernetes' default is 30s.
    """
    wait: bool = True
    """Whether to wait until the pods are ready, or the Job has finished."""
    patience: Duration = 20
    """How long a pod may be stuck (unschedulable, unable to pull its image, or crashing) before the
    run fails.
    """


class WorkloadArgs(InlineSecretArgs, PodArgs):
    kind: WorkloadKind = "Deployment"
    """The Kubernetes kind. A StatefulSet also gets a headless Service. A Job runs again
    whenever it changes.
    """
    claims: dict[DnsLabel, Storage] = {}
    """A StatefulSet's volume claim templates, which `mounts` can refer to by name. Each pod gets
    its own volume. Kubernetes keeps the volumes when the StatefulSet is destroyed. In Kubernetes,
    `volumeClaimTemplates`.
    """
    claim_retention: ClaimRetention = ClaimRetention()
    """Whether Kubernetes deletes the volumes of `claims` when the StatefulSet is deleted or
    scaled down.
    """
    pod_management: Literal["OrderedReady", "Parallel"] | None = None
    """Whether a StatefulSet starts its pods one at a time or in parallel."""
    headless_service: HeadlessService = HeadlessService()
    """The settings of a StatefulSet's headless Service."""
    job: JobSettings = JobSettings()
    """The settings of a Job or a CronJob."""
    service: ServiceSettings | None = None
    """Also create a Service with the workload's name. It takes the args of `k8s.service`, and
    `{}` uses the defaults.
    """
    route: RouteSettings | None = None
    """Also create an HTTP route to the workload's Service. It takes the args of
    `k8s.http-route`.
    """


class WorkloadInputs(RouteInputs, PodInputs):
    existing: ExposableWorkload | None = None
    """An existing workload to patch, instead of creating a workload."""
