"""What a container runs, reads and answers on."""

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

# MERGED stackwire.k8s.args.health: What a container needs, and how its health is told.


_Interval = Annotated[Duration, Field(gt=0)]


class Amounts(Model):
    cpu: Cores | None = None
    """Cores, like `250m` or `2`."""
    memory: Bytes | None = None
    """Like `512Mi`."""
    ephemeral_storage: Bytes | None = None
    """Local disk, like `1Gi`."""
    other: dict[LabelKey, str] = {}
    """By the resource's name: `{nvidia.com/gpu: 1}`."""

    @property
    def by_name(self) -> dict[str, str]:
        """Those that are set, as Kubernetes names them."""
        usual = {
            "cpu": self.cpu,
            "memory": self.memory,
            "ephemeral-storage": self.ephemeral_storage,
        }
        return {name: amount for name, amount in usual.items() if amount} | self.other


class Resources(Model):
    requests: Amounts = Amounts()
    """What the scheduler sets aside."""
    limits: Amounts = Amounts()
    """What the container may not exceed."""

    @model_validator(mode="after")
    def _requests_within_limits(self) -> Self:
        limits = self.limits.by_name
        ceilings = {name: amount_of(limit) for name, limit in limits.items()}
        for name, request in self.requests.by_name.items():
            if amount_of(request) > ceilings.get(name, amount_of(request)):
                cause = f"the request of {request} is above the limit of {limits[name]}"
                at = ("requests", name.replace("-", "_"))
                raise Invalid(cause, "Lower the request or raise the limit.", at)
        return self


class Probe(Model):
    """A TCP connection, unless `path`, `grpc` or `command` is set."""

    path: ProbePath | None = None
    """The path of an HTTP GET."""
    headers: dict[str, str] = {}
    """Of that request."""
    https: bool = False
    """Whether to make it over TLS."""
    grpc: bool = False
    """Use gRPC's health check."""
    command: list[str] | None = None
    """A command that must exit with 0."""
    port: PortNumber | PortName | None = None
    """A port's name or number. By default, the container's first TCP port."""
    host: str | None = None
    """Of a request or a connection. By default, the pod's address."""
    grpc_service: str | None = None
    """The service to name in gRPC's health check."""
    termination_grace: _Interval | None = None
    """In place of the pod's, when this probe has the container restarted."""
    initial_delay: Duration | None = None
    """The wait before the first try."""
    period: _Interval | None = None
    """The time between tries."""
    timeout: _Interval | None = None
    """The time that one try may take."""
    success_threshold: Annotated[Count, Field(gt=0)] | None = None
    """How many tries in a row must succeed."""
    failure_threshold: Annotated[Count, Field(gt=0)] | None = None
    """How many tries in a row must fail."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.command and (self.path or self.port or self.grpc)) or (self.path and self.grpc):
            raise Invalid(
                "a probe is one of a command, a request, gRPC and a connection", "Keep just one."
            )
        if (self.headers or self.https) and not self.path:
            raise Invalid("`headers` and `https` belong to a request", "Add a `path`.")
        if (self.grpc_service and not self.grpc) or (self.host and (self.grpc or self.command)):
            raise Invalid("`grpc_service` goes with `grpc`, and `host` does not", "Remove it.")
        return self


class Probes(Model):
    readiness: Probe | None = None
    """Whether to send it traffic. A bare path is short for `{path: ...}`."""
    liveness: Probe | None = None
    """Whether to restart it."""
    startup: Probe | None = None
    """Whether it has started. The other probes wait for this one."""


# MERGED stackwire.k8s.args.security: Whom containers run as, and what they may do.


_check_profile = text_rule(
    "the profile", r"localhost/\S+", 4096, "Write RuntimeDefault, Unconfined or localhost/NAME."
)
Profile = Literal["RuntimeDefault", "Unconfined"] | Annotated[str, AfterValidator(_check_profile)]


class RunAs(Model):
    user: Count | None = None
    """The numeric user. By default, the image's."""
    group: Count | None = None
    """The numeric group."""
    non_root: bool | None = None
    """Refuse to start as root."""
    seccomp: Profile | None = None
    """The filter on system calls. `localhost/NAME` is a profile on the node."""
    apparmor: Profile | None = None
    """The AppArmor profile, in the same form."""
    selinux: dict[Literal["user", "role", "type", "level"], str] | None = None
    """The SELinux label."""


class Security(RunAs):
    read_only_root: bool | None = None
    """Whether the root file system is read-only."""
    privileged: bool | None = None
    """Full access to the node."""
    allow_escalation: bool | None = None
    """Whether setuid programs may gain privileges."""
    add_capabilities: list[str] = []
    """Like `NET_ADMIN`."""
    drop_capabilities: list[str] | None = None
    """Like `NET_RAW`, or `ALL`."""
    proc_mount: Literal["Default", "Unmasked"] | None = None
    """Whether parts of /proc are hidden."""


class PodSecurity(RunAs):
    fs_group: Count | None = None
    """The group that owns its volumes."""
    default_fs_group: Count | None = None
    """The same, except on OpenShift, which chooses that group itself and refuses another."""
    fs_group_change: Literal["Always", "OnRootMismatch"] | None = None
    """When the files in a volume are given to that group."""
    supplemental_groups: list[Count] = []
    """Further groups of its processes."""
    supplemental_groups_policy: Literal["Merge", "Strict"] | None = None
    """Whether the image's groups count too."""
    sysctls: dict[str, str] = {}
    """Kernel settings, like `{net.core.somaxconn: 1024}`."""


# MERGED stackwire.k8s.args.container: What a container runs, reads and answers on.


ADDRESS_PARTS = ("host", "port", "address", "url")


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
                f"{text!r} is not an address range", "Write one like 192.0.2.0/24."
            ) from None
    L3Endpoint.parse(text.replace("*.", "any.", 1))
    return text


PortKey = Annotated[str, AfterValidator(_check_port_key)]
Destination = Annotated[str, AfterValidator(_check_destination)]


class EnvSource(Model):
    """Where a variable's value comes from: a wired thing, or a `field` of the pod."""

    connection: str | None = None
    """A wired connection."""
    config: str | None = None
    """A wired config map or secret."""
    key: DataKey | None = None
    """Its key. By default, the variable's name."""
    optional: bool | None = None
    """Leave the variable unset if there is no such key."""
    service: str | None = None
    """A wired service."""
    port: PortNumber | PortName | None = None
    """Which of its ports. By default, its first."""
    endpoint: str | None = None
    """A wired endpoint."""
    value: str = "address"
    """Of a service or an endpoint: `host`, `port`, `address`, `url`, or a text like
    `redis://{address}/0`. Of a connection: `url`, which is then the default, `host`, `port`,
    `user`, `password`, `database`, or a text with those in braces.
    """
    field: str | None = None
    """A field of the pod, like `status.podIP`."""
    resource: str | None = None
    """One of the container's own amounts, like `limits.memory`."""
    divisor: str | None = None
    """The unit to count that in, like `1Mi`."""
    container: DnsLabel | None = None
    """Whose amount it is, if another container's."""

    @model_validator(mode="before")
    @classmethod
    def _url_by_default(cls, given: Any) -> Any:
        is_connection = isinstance(given, dict) and given.get("connection")
        return {"value": "url"} | given if is_connection else given

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        sources = (self.connection, self.config, self.service, self.endpoint, self.field)
        if sum(each is not None for each in (*sources, self.resource)) != 1:
            raise Invalid(
                "a variable has exactly one source",
                "Give one of `connection`, `config`, `service`, `endpoint`, `field`, "
                "`resource`, `secret`, `env` and `file`.",
            )
        if (self.key and not self.config) or (self.port and not self.service):
            raise Invalid("`key` goes with `config`, and `port` with `service`", "Remove it.")
        if self.optional and not self.config:
            raise Invalid("`optional` goes with `config`", "Remove it.", ("optional",))
        if (self.divisor or self.container) and not self.resource:
            raise Invalid("`divisor` and `container` go with `resource`", "Remove them.")
        if self.connection:
            _check_connection_template(self.value)
        elif self.value not in ADDRESS_PARTS and not any(
            f"{{{part}}}" in self.value for part in ADDRESS_PARTS
        ):
            remedy = "Write host, port, address or url, or a text with some of them in braces."
            raise Invalid(f"{self.value!r} is not a part of an address", remedy, ("value",))
        return self


def _check_connection_template(form: str) -> None:
    for part in PLACEHOLDER.findall(form) or [form]:
        if part not in CONNECTION_PARTS:
            cause = f"{part!r} is not a part of a connection"
            raise Invalid(cause, suggest(part, CONNECTION_PARTS), ("value",))


class Mount(Model):
    """A bare name is short for `{source: NAME}`."""

    source: str
    """A wired config map, secret or volume, or one of the workload's own `volumes` or `claims`."""
    sub_path: str | None = None
    """Only this file or folder of it."""
    read_only: bool = False
    """Config maps and secrets always are."""
    sub_path_expression: str | None = None
    """Like `sub_path`, with variables in it: `$(POD_NAME)`."""
    propagation: Literal["None", "HostToContainer", "Bidirectional"] | None = None
    """Whether mounts beneath it show on the other side."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value


class EnvFrom(Model):
    """All the keys of a config map or a secret, as variables."""

    config: str
    """A wired one."""
    prefix: str | None = None
    """Goes before each key."""
    optional: bool | None = None
    """Start even if it does not exist."""


class Hook(Model):
    """A pause, or an HTTP GET, in place of a command."""

    sleep: Duration | None = None
    """How long to pause."""
    path: ProbePath | None = None
    """The path to request."""
    port: PortNumber | PortName | None = None
    """Of that request. By default, the container's first TCP port."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.sleep is None) == (self.path is None) or (self.port and not self.path):
            raise Invalid("a hook is either a `sleep` or a `path`", "Give exactly one.")
        return self


class Container(Model):
    image: Late[Image] | None = None
    """The image to run. Required, unless an existing workload is patched."""
    pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    """By default Always for the tag `latest`, and otherwise IfNotPresent."""
    command: list[Late[str]] | None = None
    """Replaces the image's entry point."""
    args: list[Late[str]] | None = None
    """Replaces the image's arguments."""
    working_dir: str | None = None
    """By default, the image's."""
    env: dict[EnvName, Late[str] | Secret | EnvSource] = {}
    """Variables: a text, a secret, or a source such as `{service: db, value: host}`."""
    env_from: list[str | EnvFrom] = []
    """Wired config maps and secrets, all of whose keys become variables."""
    ports: Annotated[
        dict[PortKey, ContainerPort] | list[ContainerPort], BeforeValidator(_ports_as_map)
    ] = {}
    """The ports that it listens on: `{http: 8080, dns: 53/udp}`, or without names `[8080]`."""
    host_ports: dict[str, PortNumber] = {}
    """For some of its `ports`, by name or number, a port on the node that leads there."""
    mounts: dict[MountPath, Mount] = {}
    """By path: `{/etc/app: settings}`."""
    resources: Resources = Resources()
    """Requests and limits."""
    probes: Probes = Probes()
    """Health checks."""
    post_start: list[str] | Hook | None = None
    """A command to run once it has started."""
    pre_stop: list[str] | Hook | None = None
    """A command to run before it is sent SIGTERM, or `{sleep: 5s}`. By default a pod with ports
    pauses for 5s, so that a rollout loses no request. `[]` is no hook.
    """
    stdin: bool = False
    """Keep its standard input open."""
    tty: bool = False
    """Give it a terminal."""
    last_words: MountPath | None = None
    """The file from which its termination message is read."""
    logs_as_last_words: bool = False
    """If it fails and has left no such message, take the end of its log."""
    security: Security = Security()
    """Its user and privileges."""
    keep_empty: list[Literal["securityContext", "capabilities", "lifecycle"]] = []
    """Fields to write as `{}`, to match pods that run already. Some charts have them so."""
    enable_tun: bool = False
    """Give it /dev/net/tun and NET_ADMIN, in the way that the cluster's `tun_device` quirk names.
    """
    allowed_endpoints: list[Destination] = []
    """Hosts, `host:port`, URLs or ranges. If set, the pod reaches only these, what is wired to it,
    and DNS.
    """
    terminal_shell: str | None = None
    """The shell of its terminal. By default bash, or sh where there is no bash."""

    @property
    def port_map(self) -> dict[str, ContainerPort]:
        assert isinstance(self.ports, dict)
        return self.ports

    @property
    def env_sources(self) -> list[EnvFrom]:
        return [EnvFrom(config=each) if isinstance(each, str) else each for each in self.env_from]

    def probed_port(self, wanted: int | str | None) -> int | str | None:
        if wanted:
            return wanted
        first = next(
            ((key, port) for key, port in self.port_map.items() if port.protocol == "tcp"), None
        )
        return first and (first[0] if is_named(first[0]) else first[1].port)

    @model_validator(mode="after")
    def _ports_add_up(self) -> Self:
        holders: dict[tuple[int, str], str] = {}
        for name, port in self.port_map.items():
            if (first := holders.setdefault((port.port, port.protocol), name)) != name:
                cause = f"the port {port.port}/{port.protocol} is already named '{first}'"
                raise Invalid(cause, "Remove one of the two.", ("ports", name))
        for name in self.host_ports.keys() - self.port_map.keys():
            cause = f"the container has no port '{name}'"
            raise Invalid(cause, suggest(name, self.port_map), ("host_ports", name))
        for name, hook in (("post_start", self.post_start), ("pre_stop", self.pre_stop)):
            if isinstance(hook, Hook) and hook.path and not self.probed_port(hook.port):
                raise Invalid("there is no port to request", "Give it a `port`.", (name,))
        for kind, probe in self.probes:
            probed = probe and not probe.command and (self.probed_port(probe.port) or "")
            if isinstance(probed, str) and probed not in self.port_map:
                cause = (
                    f"the container has no port named '{probed}'"
                    if probed
                    else "there is no port to probe"
                )
                raise Invalid(
                    cause, "Add it to `ports`, or give the probe a port number.", ("probes", kind)
                )
        return self


class InitContainer(Container):
    sidecar: bool = False
    """Keep it running beside the others, instead of waiting for it to end."""
