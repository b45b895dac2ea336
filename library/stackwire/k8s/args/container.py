"""The args of a container: image, environment, ports, mounts, resources, probes and security."""

import re
from ipaddress import ip_network
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stackwire import Duration, Invalid, Late, Model, Secret, suggest
from stackwire.k8s.args.strings import EnvName, MountPath, PortName, ProbePath, check_port_name
from stackwire.k8s.entities import CONNECTION_PARTS, PLACEHOLDER, ContainerPort, is_named
from stackwire.kit import (
    Bytes,
    Cores,
    Count,
    DataKey,
    DnsLabel,
    Image,
    LabelKey,
    amount_of,
    text_rule,
)
from stackwire.net import L3Endpoint, PortNumber

_Interval = Annotated[Duration, Field(gt=0)]
_check_profile = text_rule(
    "the profile", r"localhost/\S+", 4096, "Write RuntimeDefault, Unconfined or localhost/NAME."
)
Profile = Literal["RuntimeDefault", "Unconfined"] | Annotated[str, AfterValidator(_check_profile)]
ADDRESS_PARTS = ("host", "port", "address", "url")


class Amounts(Model):
    cpu: Cores | None = None
    """The number of CPU cores, such as `250m` or `2`."""
    memory: Bytes | None = None
    """The amount of memory, such as `512Mi`."""
    ephemeral_storage: Bytes | None = None
    """The amount of local disk space, such as `1Gi`."""
    other: dict[LabelKey, str] = {}
    """Amounts of other resources, by resource name: `{nvidia.com/gpu: 1}`."""

    @property
    def by_name(self) -> dict[str, str]:
        """The amounts that are set, keyed by their Kubernetes resource names."""
        standard = {
            "cpu": self.cpu,
            "memory": self.memory,
            "ephemeral-storage": self.ephemeral_storage,
        }
        return {name: amount for name, amount in standard.items() if amount} | self.other


class Resources(Model):
    requests: Amounts = Amounts()
    """The resources that the scheduler reserves for the container."""
    limits: Amounts = Amounts()
    """The most resources that the container may use."""

    @model_validator(mode="after")
    def _requests_within_limits(self) -> Self:
        limits = self.limits.by_name
        limit_amounts = {name: amount_of(limit) for name, limit in limits.items()}
        for name, request in self.requests.by_name.items():
            if amount_of(request) > limit_amounts.get(name, amount_of(request)):
                cause = f"the {name} request of {request} is above the limit of {limits[name]}"
                at = ("requests", name.replace("-", "_"))
                raise Invalid(cause, "Lower the request or raise the limit.", at)
        return self


class Probe(Model):
    """A container health check. It opens a TCP connection, unless `path`, `grpc` or `command` is
    set.
    """

    path: ProbePath | None = None
    """The URL path to probe with an HTTP GET request."""
    headers: dict[str, str] = {}
    """Headers for the probe's HTTP request."""
    https: bool = False
    """Send the probe's HTTP request over TLS."""
    grpc: bool = False
    """Probe with the gRPC health checking protocol."""
    command: list[str] | None = None
    """A command to run in the container. The probe succeeds if the command exits with 0."""
    port: PortNumber | PortName | None = None
    """The name or number of the port to probe. By default, the container's first TCP port."""
    host: str | None = None
    """The host that an HTTP or TCP probe connects to. By default, the pod's IP address."""
    grpc_service: str | None = None
    """The service name to send in a gRPC health check."""
    termination_grace: _Interval | None = None
    """The grace period when this probe restarts the container. It overrides the pod's
    `termination_grace`.
    """
    initial_delay: Duration | None = None
    """How long to wait after the container starts before the first probe."""
    period: _Interval | None = None
    """The time between probes."""
    timeout: _Interval | None = None
    """How long one probe may take before it counts as failed."""
    success_threshold: Annotated[Count, Field(gt=0)] | None = None
    """How many probes in a row must succeed for the container to count as healthy."""
    failure_threshold: Annotated[Count, Field(gt=0)] | None = None
    """How many probes in a row must fail for the container to count as unhealthy."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.command and (self.path or self.port or self.grpc)) or (self.path and self.grpc):
            raise Invalid(
                "the probe mixes settings of different probe types",
                "Set only one of `command`, `path` and `grpc`. A `command` takes no `port`.",
            )
        if (self.headers or self.https) and not self.path:
            raise Invalid(
                "`headers` and `https` apply only to an HTTP probe", "Add a `path`, or remove them."
            )
        if (self.grpc_service and not self.grpc) or (self.host and (self.grpc or self.command)):
            raise Invalid(
                "`grpc_service` applies only to a gRPC probe, and `host` only to an HTTP or TCP "
                "probe",
                "Remove the field that does not apply.",
            )
        return self


class Probes(Model):
    readiness: Probe | None = None
    """The probe that decides whether the pod gets traffic. A plain path is short for `{path: ...}`.
    """
    liveness: Probe | None = None
    """The probe that restarts the container when it fails."""
    startup: Probe | None = None
    """The probe that detects that the container has started. The other probes run only after it
    succeeds.
    """


class RunAs(Model):
    user: Count | None = None
    """The user ID to run as. By default, the image's user."""
    group: Count | None = None
    """The group ID to run as."""
    non_root: bool | None = None
    """Refuse to start a container that would run as root."""
    seccomp: Profile | None = None
    """The seccomp profile, which filters system calls. `localhost/NAME` selects a profile on the
    node.
    """
    apparmor: Profile | None = None
    """The AppArmor profile. `localhost/NAME` selects a profile on the node."""
    selinux: dict[Literal["user", "role", "type", "level"], str] | None = None
    """The SELinux label of the container's processes."""


class Security(RunAs):
    read_only_root: bool | None = None
    """Whether the container's root file system is read-only."""
    privileged: bool | None = None
    """Run the container in privileged mode, with full access to the node."""
    allow_escalation: bool | None = None
    """Whether setuid programs may gain privileges."""
    add_capabilities: list[str] = []
    """Linux capabilities to add, such as `NET_ADMIN`."""
    drop_capabilities: list[str] | None = None
    """Linux capabilities to drop, such as `NET_RAW` or `ALL`."""
    proc_mount: Literal["Default", "Unmasked"] | None = None
    """`Unmasked` shows the parts of /proc that the container runtime hides by default."""


class PodSecurity(RunAs):
    fs_group: Count | None = None
    """The group ID that owns the pod's volumes."""
    default_fs_group: Count | None = None
    """The value of `fs_group` if that is unset. It is ignored on OpenShift, which assigns the group
    itself and rejects any other.
    """
    fs_group_change: Literal["Always", "OnRootMismatch"] | None = None
    """When Kubernetes changes the group of a volume's files to `fs_group`."""
    supplemental_groups: list[Count] = []
    """Additional group IDs for the pod's processes."""
    supplemental_groups_policy: Literal["Merge", "Strict"] | None = None
    """Whether the groups defined in the image are added to `supplemental_groups` (`Merge`) or not
    (`Strict`).
    """
    sysctls: dict[str, str] = {}
    """Kernel parameters for the pod, such as `{net.core.somaxconn: 1024}`."""


def _check_port_key(key: str) -> str:
    return check_port_name(key) if is_named(key) else key


def _ports_as_map(ports: Any) -> Any:
    return {str(port): port for port in ports} if isinstance(ports, list) else ports


def _check_destination(text: str) -> str:
    if re.fullmatch(r"[0-9a-fA-F.:]+/[0-9]+", text):
        try:
            return str(ip_network(text))
        except ValueError:
            raise Invalid(
                f"{text!r} is not an address range",
                "Write a range in CIDR notation, such as 192.0.2.0/24.",
            ) from None
    L3Endpoint.parse(text.replace("*.", "any.", 1))
    return text


PortKey = Annotated[str, AfterValidator(_check_port_key)]
Destination = Annotated[str, AfterValidator(_check_destination)]


class EnvSource(Model):
    """The source of an environment variable's value: a wired input, a pod field or a container
    resource.
    """

    connection: str | None = None
    """The name of a wired connection to take the value from."""
    config: str | None = None
    """The name of a wired ConfigMap or Secret to take the value from."""
    key: DataKey | None = None
    """The key to read from `config`. By default, the variable's name."""
    optional: bool | None = None
    """Leave the variable unset if `config` does not have the key."""
    service: str | None = None
    """The name of a wired Service whose address becomes the value."""
    port: PortNumber | PortName | None = None
    """The name or number of the port of `service` to use. By default, the first port."""
    endpoint: str | None = None
    """The name of a wired endpoint whose address becomes the value."""
    value: str = "address"
    """The part of the source to use. For a `service` or an `endpoint`: `host`, `port`, `address`,
    `url`, or a template such as `redis://{address}/0`. For a `connection`: `url` (the default),
    `host`, `port`, `user`, `password`, `database`, or a template with those names in braces.
    """
    field: str | None = None
    """A pod field to take the value from, such as `status.podIP`."""
    resource: str | None = None
    """A resource request or limit of the container to use as the value, such as `limits.memory`."""
    divisor: str | None = None
    """The unit in which `resource` is reported, such as `1Mi`."""
    container: DnsLabel | None = None
    """The container whose `resource` is read. By default, the variable's own container."""

    @model_validator(mode="before")
    @classmethod
    def _url_by_default(cls, given: Any) -> Any:
        is_connection = isinstance(given, dict) and given.get("connection")
        return {"value": "url"} | given if is_connection else given

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        sources = (self.connection, self.config, self.service, self.endpoint, self.field)
        if sum(source is not None for source in (*sources, self.resource)) != 1:
            raise Invalid(
                "an environment variable must have exactly one source",
                "Give one of `connection`, `config`, `service`, `endpoint`, `field`, "
                "`resource`, `secret`, `env` and `file`.",
            )
        if (self.key and not self.config) or (self.port and not self.service):
            raise Invalid(
                "`key` applies only together with `config`, and `port` only with `service`",
                "Remove the field that does not apply.",
            )
        if self.optional and not self.config:
            raise Invalid(
                "`optional` applies only together with `config`",
                "Remove `optional`.",
                ("optional",),
            )
        if (self.divisor or self.container) and not self.resource:
            raise Invalid(
                "`divisor` and `container` apply only together with `resource`", "Remove them."
            )
        if self.connection:
            check_connection_template(self.value, at=("value",))
        elif self.value not in ADDRESS_PARTS and not any(
            f"{{{part}}}" in self.value for part in ADDRESS_PARTS
        ):
            remedy = (
                "Set `value` to host, port, address or url, or to a template such as "
                "`http://{address}`."
            )
            raise Invalid(
                f"{self.value!r} is not a part of an address that a variable can use",
                remedy,
                ("value",),
            )
        return self


class Mount(Model):
    """A volume mount. A plain name is short for `{source: NAME}`."""

    source: str
    """What to mount: the name of a wired ConfigMap, Secret or volume, or of an entry in the
    workload's `volumes` or `claims`.
    """
    sub_path: str | None = None
    """Mount only this file or folder of the source."""
    read_only: bool = False
    """Mount the source read-only. ConfigMaps and Secrets are always read-only."""
    sub_path_expression: str | None = None
    """Like `sub_path`, but with environment variables expanded: `$(POD_NAME)`."""
    propagation: Literal["None", "HostToContainer", "Bidirectional"] | None = None
    """Whether mounts below this path propagate between the node and the container."""
    copy_from: str | None = None
    """Fill an empty volume before the container starts. `image` copies the files and the owner of
    the image's own folder, as Docker does. The name of a wired ConfigMap or Secret, or of an entry
    in `volumes`, copies its files. The copy runs as root, with the image `busybox:stable-musl`.
    """

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_a_known_folder(self) -> Self:
        if self.copy_from and self.sub_path_expression:
            raise Invalid("`copy_from` does not work with `sub_path_expression`", "Use `sub_path`.")
        return self

    @property
    def sources(self) -> list[str]:
        """The names of the mounted source, and of the source that `copy_from` names."""
        return [self.source, *({self.copy_from or "image"} - {"image"})]


class EnvFrom(Model):
    """A ConfigMap or Secret whose keys all become environment variables."""

    config: str
    """The name of a wired ConfigMap or Secret."""
    prefix: str | None = None
    """A prefix for each variable's name."""
    optional: bool | None = None
    """Start the container even if the ConfigMap or Secret does not exist."""


class Hook(Model):
    """A container lifecycle hook that sleeps or sends an HTTP GET request, instead of running a
    command.
    """

    sleep: Duration | None = None
    """How long the hook sleeps."""
    path: ProbePath | None = None
    """The URL path that the hook requests."""
    port: PortNumber | PortName | None = None
    """The port that the hook's request goes to. By default, the container's first TCP port."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.sleep is None) == (self.path is None) or (self.port and not self.path):
            raise Invalid(
                "a lifecycle hook needs exactly one of `sleep` and `path`",
                "Set one of them. Set `port` only together with `path`.",
            )
        return self


class Container(Model):
    image: Late[Image] | None = None
    """The image to run. Required, unless an image is wired or an existing workload is patched."""
    pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    """When the image is pulled. By default Always for the tag `latest`, and otherwise IfNotPresent.
    """
    command: list[Late[str]] | None = None
    """The command to run instead of the image's entry point."""
    args: list[Late[str]] | None = None
    """The arguments to pass instead of the image's default arguments."""
    working_dir: str | None = None
    """The container's working directory. By default, the image's working directory."""
    env: dict[EnvName, Late[str] | Secret | EnvSource] = {}
    """Environment variables. Each value is a string, a secret, or a source such as `{service: db,
    value: host}`.
    """
    env_from: list[str | EnvFrom] = []
    """Wired ConfigMaps and Secrets whose keys all become environment variables."""
    ports: Annotated[
        dict[PortKey, ContainerPort] | list[ContainerPort], BeforeValidator(_ports_as_map)
    ] = {}
    """The ports that the container listens on: `{http: 8080, dns: 53/udp}`, or `[8080]` without
    names.
    """
    host_ports: dict[str, PortNumber] = {}
    """Node ports that forward to the container, keyed by the name or number of an entry in `ports`.
    """
    mounts: dict[MountPath, Mount] = {}
    """The volumes to mount, by mount path: `{/etc/app: settings}`."""
    resources: Resources = Resources()
    """The container's resource requests and limits."""
    probes: Probes = Probes()
    """The container's health checks."""
    post_start: list[str] | Hook | None = None
    """A command or hook to run right after the container starts."""
    pre_stop: list[str] | Hook | None = None
    """A command to run before the container gets SIGTERM, or a hook such as `{sleep: 5s}`. By
    default a pod with ports sleeps for 5s, so that a rollout loses no requests. `[]` means no hook.
    """
    stdin: bool = False
    """Keep the container's standard input open."""
    tty: bool = False
    """Allocate a TTY for the container."""
    last_words: MountPath | None = None
    """The file that Kubernetes reads the container's termination message from."""
    logs_as_last_words: bool = False
    """Use the end of the log as the termination message if the container fails without writing one.
    """
    security: Security = Security()
    """The container's user and privileges."""
    keep_empty: list[Literal["securityContext", "capabilities", "lifecycle"]] = []
    """Fields to write as `{}` in the manifest, as some Helm charts do. Use this to match a running
    workload, so that its pods do not restart.
    """
    enable_tun: bool = False
    """Give the container /dev/net/tun and the NET_ADMIN capability. The cluster's
    `quirks.tun_device` sets how the device is provided.
    """
    allowed_endpoints: list[Destination] = []
    """Hosts, `host:port` pairs, URLs or address ranges that the pod may connect to. If this is set,
    the pod can reach only these, its wired inputs, and DNS.
    """
    terminal_shell: str | None = None
    """The shell to start when you open a terminal in the container. By default bash, or sh if there
    is no bash.
    """

    @property
    def port_map(self) -> dict[str, ContainerPort]:
        assert isinstance(self.ports, dict)
        return self.ports

    @property
    def env_sources(self) -> list[EnvFrom]:
        return [
            EnvFrom(config=source) if isinstance(source, str) else source
            for source in self.env_from
        ]

    def probed_port(self, wanted: int | str | None) -> int | str | None:
        """Return the port for a probe or hook: `wanted`, or else the container's first TCP port."""
        if wanted:
            return wanted
        first = next(
            ((key, port) for key, port in self.port_map.items() if port.protocol == "tcp"), None
        )
        return first and (first[0] if is_named(first[0]) else first[1].port)

    @model_validator(mode="after")
    def _check_ports(self) -> Self:
        port_names: dict[tuple[int, str], str] = {}
        for name, port in self.port_map.items():
            if (first := port_names.setdefault((port.port, port.protocol), name)) != name:
                cause = f"the port {port.port}/{port.protocol} is already named '{first}'"
                raise Invalid(cause, "Remove one of the two entries from `ports`.", ("ports", name))
        for name in self.host_ports.keys() - self.port_map.keys():
            cause = f"the container has no port '{name}'"
            raise Invalid(cause, suggest(name, self.port_map), ("host_ports", name))
        for name, hook in (("post_start", self.post_start), ("pre_stop", self.pre_stop)):
            if isinstance(hook, Hook) and hook.path and not self.probed_port(hook.port):
                raise Invalid(
                    f"the `{name}` hook has no port to send its request to",
                    "Set the hook's `port`, or add a TCP port to `ports`.",
                    (name,),
                )
        for kind, probe in self.probes:
            probed = probe and not probe.command and (self.probed_port(probe.port) or "")
            if isinstance(probed, str) and probed not in self.port_map:
                cause = (
                    f"the container has no port named '{probed}'"
                    if probed
                    else f"the {kind} probe has no port, and the container has no TCP port"
                )
                raise Invalid(
                    cause,
                    "Add the port to `ports`, or give the probe a port number.",
                    ("probes", kind),
                )
        return self


class InitContainer(Container):
    sidecar: bool = False
    """Keep this container running alongside the main containers, instead of waiting for it to exit.
    """


def check_connection_template(template: str, *, at: tuple[str, ...] = ()) -> str:
    for part in PLACEHOLDER.findall(template) or [template]:
        if part not in CONNECTION_PARTS:
            cause = f"{part!r} is not a part of a connection"
            raise Invalid(cause, suggest(part, CONNECTION_PARTS), at)
    return template
