from collections.abc import Iterator
from typing import Any, Literal

import stackwire
from stackwire import Duration, Invalid, Late, Remark, Unit
from stackwire.k8s.args.container import Container, InitContainer, PodSecurity
from stackwire.k8s.args.exposure import RouteInputs, RouteSettings, ServiceSettings
from stackwire.k8s.args.locations import Foresee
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
    HttpRoute,
    KeyValues,
    SecretObject,
    Service,
    ServiceAccount,
    Volume,
    WorkloadKind,
)
from stackwire.k8s.workload_checks import foreseen_workload, workload_errors, workload_remarks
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


class PodInputs(PlacedInputs):
    config: dict[str, KeyValues] = {}
    """Config maps and secrets, for `env`, `env_from` and `mounts`."""
    volumes: dict[str, Volume] = {}
    """For `mounts`."""
    connections: dict[str, Connection] = {}
    """Databases, caches, buckets and queues: for `env`, and allowed by its network policy. One that
    no variable reads gives `NAME_URL`, `NAME_HOST` and so on.
    """
    services: dict[str, Service] = {}
    """What it calls: for `env`, and allowed by its network policy."""
    endpoints: dict[str, L3Endpoint] = {}
    """The same, outside the cluster."""
    account: ServiceAccount | None = None
    """Whom its pods run as."""
    pull_secrets: list[SecretObject] = []
    """For private registries."""


class PodArgs(PlacedArgs, Container):
    replicas: Late[Count] | None = None
    """The number of pods. By default 1."""
    autoscale: Autoscale | None = None
    """Let the load decide the number of pods."""
    scaled_elsewhere: bool = False
    """Something else, such as KEDA, sets the number of pods, and no run touches it."""
    disruption_budget: DisruptionBudget | None = None
    """How many pods a drain of nodes may take."""
    rollout: Rollout = Rollout()
    """How pods are replaced."""
    container_name: DnsLabel | None = None
    """Of the main container, which the args above describe. By default, the workload's name."""
    containers: dict[DnsLabel, Container] = {}
    """Further containers."""
    init_containers: dict[DnsLabel, InitContainer] = {}
    """Containers that run first, in order."""
    volumes: dict[DnsLabel, PodVolume] = {}
    """For `mounts`: scratch folders such as `{tmp: {}}`, paths on the node, and chosen files."""
    volume_order: list[DnsLabel] = []
    """The order of the pod's volumes, to match pods that run already. By default, as mounted."""
    hardened: bool = True
    """Unless told otherwise: no API token, no privilege escalation, no raw sockets, and a seccomp
    filter.
    """
    pod_security: PodSecurity = PodSecurity()
    """For all its containers."""
    mount_service_account_token: bool | None = None
    """By default, only if the wired account has been granted something."""
    account_name: DnsName | None = None
    """An existing service account, if none is wired."""
    scheduling: Scheduling = Scheduling()
    """Where its pods run."""
    host_network: bool = False
    """Use the node's network."""
    host_pid: bool = False
    """See the node's processes."""
    host_ipc: bool = False
    """Share the node's memory segments and queues."""
    host_users: bool | None = None
    """False gives its pods a user namespace of their own."""
    share_processes: bool | None = None
    """Whether its containers see each other's processes."""
    service_links: bool | None = None
    """Whether each service in the namespace becomes variables. Kubernetes' default is true."""
    hostname: DnsLabel | None = None
    """By default, the pod's name."""
    subdomain: DnsLabel | None = None
    """A headless service, under which that host name resolves."""
    dns: DnsSettings = DnsSettings()
    """How its pods resolve names."""
    readiness_gates: list[LabelKey] = []
    """Further conditions that a pod must meet to be ready."""
    selector: Labels = {}
    """By default a label of Stackwire's own. Changing it replaces the workload."""
    pod_labels: Labels = {}
    """For its pods."""
    pod_annotations: Annotations = {}
    """For its pods."""
    template_name: DnsName | None = None
    """The name in its pod template, which some manifests have. A change replaces the pods."""
    template_namespace: DnsName | None = None
    """The namespace in its pod template, likewise. The pods are in the workload's anyway."""
    roll_on_change: bool = True
    """Replace its pods when a wired config map or secret, or a secret variable, changes."""
    allow_peers: bool = False
    """Where its traffic is restricted, let its pods reach each other."""
    allow_any_host: bool = False
    """Without Cilium, policies know no host names. This opens their ports to every address instead
    of failing.
    """
    termination_grace: Duration | None = None
    """The time that a pod has to stop, with its `pre_stop`. Kubernetes' default is 30s."""
    wait: bool = True
    """Whether to wait until the pods are ready, or the job is done."""
    patience: Duration = 20
    """How long a pod may be stuck (unschedulable, without its image, crashing) before the run
    fails.
    """


class WorkloadUnit(
    Unit,
    type="k8s.workload",
    category="Start here",
    program="stackwire_units.k8s.workload:program",
    shows=["image", "route.hosts", "job.schedule"],
):
    """Runs containers, and waits until they are ready.

    A pod that cannot start fails the instance promptly, with its events and its last log lines.
    With `existing` wired, the args that are set are patched onto that workload, and are taken back
    when the instance is destroyed.
    """

    class Args(InlineSecretArgs, PodArgs):
        kind: WorkloadKind = "Deployment"
        """A StatefulSet also gets a headless Service. A Job runs again whenever it changes."""
        claims: dict[DnsLabel, Storage] = {}
        """Of a StatefulSet: a volume for each pod, for `mounts`. Kubernetes keeps them when it is
        destroyed.
        """
        claim_retention: ClaimRetention = ClaimRetention()
        """Has Kubernetes delete those volumes instead."""
        pod_management: Literal["OrderedReady", "Parallel"] | None = None
        """Whether a StatefulSet starts its pods one by one."""
        headless_service: HeadlessService = HeadlessService()
        """Of a StatefulSet."""
        job: JobSettings = JobSettings()
        """Of a Job or a CronJob."""
        service: ServiceSettings | None = None
        """Short for a `k8s.service` of the same name. `{}` takes the defaults."""
        route: RouteSettings | None = None
        """Short for a `k8s.http-route` to that service."""

    class Inputs(RouteInputs, PodInputs):
        existing: ExposableWorkload | None = None
        """A workload to patch, instead of making one."""

    class Outputs(stackwire.Outputs):
        workload: ExposableWorkload
        service: Service | None = None
        """The inline service, or the one that the existing workload has."""
        route: HttpRoute | None = None

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        return workload_errors(instance_id, args, inputs)

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any] | None:
        has_route = args.route is not None
        has_service = args.service is not None or has_route or bool(inputs.existing)
        is_there = {"service": has_service, "route": has_route}.get(output, True)
        return foreseen_workload(args, inputs) if is_there else None

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        return workload_remarks(args, inputs, foresee)
