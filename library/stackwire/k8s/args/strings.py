"""String types for workload and route args, validated by Kubernetes' rules."""

from typing import Annotated

from pydantic import AfterValidator

from stackwire.kit import text_rule

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
check_port_name = text_rule(
    "the port name",
    rf"(?=.*[a-z])(?!.*--){_LABEL}",
    15,
    "Use at most 15 lower-case letters, digits and inner '-', including at least one letter.",
)
_check_variable = text_rule(
    "the variable name", r"[ -<>-~]+", 1024, "Use printable ASCII, without '='."
)
_check_host = text_rule(
    "a route's host",
    rf"(?![0-9.]+$)(\*\.)?{_LABEL}(\.{_LABEL})*",
    253,
    "Write a lower-case name like example.com or *.example.com: no scheme, port, "
    "path or IP address.",
)
_check_mount_path = text_rule("the mount path", r"/[^:]*", 4096, "Write an absolute path.")
_check_url_path = text_rule(
    "the path", r"/[^\s?#]*", 1024, "Start the path with '/', and leave out any query string."
)
_check_probe_path = text_rule("the path", r"/\S*", 1024, "Start the path with '/'.")
PortName = Annotated[str, AfterValidator(check_port_name)]
EnvName = Annotated[str, AfterValidator(_check_variable)]
RouteHost = Annotated[str, AfterValidator(_check_host)]
MountPath = Annotated[str, AfterValidator(_check_mount_path)]
UrlPath = Annotated[str, AfterValidator(_check_url_path)]
ProbePath = Annotated[str, AfterValidator(_check_probe_path)]
