"""What a container needs, and how its health is told."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from stackwire import Duration, Invalid, Model
from stackwire.k8s.args.texts import PortName, ProbePath
from stackwire.kit import Bytes, Cores, Count, LabelKey, amount_of
from stackwire.net import PortNumber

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
