"""What a container needs, and how its health is told."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from stackwire import Duration, Invalid, Model
from stackwire.k8s.args.texts import PortName, ProbePath
from stackwire.kit import Bytes, Cores, Count, amount_of
from stackwire.net import PortNumber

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
            if request and limit and amount_of(request) > amount_of(limit):
                cause = f"the request of {request} is above the limit of {limit}"
                raise Invalid(cause, "Lower the request or raise the limit.", ("requests", name))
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
        return self


class Probes(Model):
    readiness: Probe | None = None
    """Whether to send it traffic. A bare path is short for `{path: ...}`."""
    liveness: Probe | None = None
    """Whether to restart it."""
    startup: Probe | None = None
    """Whether it has started. The other probes wait for this one."""
