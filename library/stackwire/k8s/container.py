"""What a container runs, needs and answers on."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from stackwire import Duration, Invalid, Model, Secret
from stackwire.k8s.entities import ContainerPort
from stackwire.k8s.names import EnvName, Image, PortName, ProbePath
from stackwire.k8s.quantity import Bytes, Cores, amount
from stackwire.net.endpoints import PortNumber

Count = Annotated[int, Field(ge=0, lt=2**31)]
_Interval = Annotated[Duration, Field(gt=0)]


class Amounts(Model):
    cpu: Cores | None = None
    """Cores, like `250m` or `2`."""
    memory: Bytes | None = None
    """Like `512Mi`."""
    ephemeral_storage: Bytes | None = None
    """Local disk, like `1Gi`."""


class Resources(Model):
    requests: Amounts = Amounts()
    """What the scheduler sets aside."""
    limits: Amounts = Amounts()
    """What the container may not exceed."""

    @model_validator(mode="after")
    def _requests_within_limits(self) -> Self:
        for name, request in self.requests:
            limit = getattr(self.limits, name)
            if request and limit and amount(request) > amount(limit):
                cause = f"the request of {request} is above the limit of {limit}"
                raise Invalid(cause, "Lower the request or raise the limit.", ("requests", name))
        return self


class Probe(Model):
    """An HTTP request if `path` is set, a command if `command` is, and otherwise a TCP connection."""

    path: ProbePath | None = None
    """The path of an HTTP GET."""
    command: list[str] | None = None
    """A command that must exit with 0."""
    port: PortNumber | PortName | None = None
    """A port's name or number. By default, the container's first TCP port."""
    initial_delay: Duration | None = None
    """The wait before the first try."""
    period: _Interval | None = None
    """The time between tries."""
    timeout: _Interval | None = None
    """The time that one try may take."""
    failure_threshold: Annotated[Count, Field(gt=0)] | None = None
    """How many tries in a row must fail."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.command and (self.path or self.port):
            raise Invalid("a probe runs a command or connects to a port, not both", "Remove one of them.")
        return self


class Probes(Model):
    readiness: Probe | None = None
    """Whether to send it traffic. A bare path is short for `{path: ...}`."""
    liveness: Probe | None = None
    """Whether to restart it."""
    startup: Probe | None = None
    """Whether it has started. The other probes wait for this one."""


class Container(Model):
    image: Image
    """The image to run."""
    command: list[str] | None = None
    """Replaces the image's entry point."""
    args: list[str] | None = None
    """Replaces the image's arguments."""
    env: dict[EnvName, str | Secret] = {}
    """Variables. Secret ones go through a Kubernetes Secret, and pods roll when they change."""
    ports: dict[PortName, ContainerPort] = {}
    """The ports that it listens on, by name: `{http: 8080, dns: 53/udp}`."""
    resources: Resources = Resources()
    """Requests and limits."""
    probes: Probes = Probes()
    """Health checks."""

    @property
    def first_tcp_port(self) -> str | None:
        return next((name for name, port in self.ports.items() if port.protocol == "tcp"), None)

    @model_validator(mode="after")
    def _ports_add_up(self) -> Self:
        holders: dict[ContainerPort, str] = {}
        for name, port in self.ports.items():
            if (first := holders.setdefault(port, name)) != name:
                cause = f"the port {port.port}/{port.protocol} is already named '{first}'"
                raise Invalid(cause, "Remove one of the two.", ("ports", name))
        for kind, probe in self.probes:
            probed = probe and not probe.command and (probe.port or self.first_tcp_port or "")
            if isinstance(probed, str) and probed not in self.ports:
                cause = f"the container has no port named '{probed}'" if probed else "there is no port to probe"
                raise Invalid(cause, "Add it to `ports`, or give the probe a port number.", ("probes", kind))
        return self
