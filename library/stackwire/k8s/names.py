"""Kubernetes' rules for names, so that `check` refuses offline what the API server would."""

import re
from collections.abc import Iterator
from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator

from stackwire import Invalid

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"


def _rule(what: str, pattern: str, limit: int, remedy: str) -> AfterValidator:
    def check(name: str) -> str:
        if len(name) > limit:
            raise Invalid(f"{what} {name!r} has {len(name)} characters; the limit is {limit}", "Shorten it.")
        if not re.fullmatch(pattern, name):
            raise Invalid(f"{name!r} is not valid as {what}", remedy)
        return name

    return AfterValidator(check)


def _check_ip(text: str) -> str:
    try:
        return str(ip_address(text))
    except ValueError:
        raise Invalid(f"{text!r} is not an IP address", "Write one like 192.0.2.1 or fd00::1.") from None


_LOWER = "lower-case letters, digits and inner '-'"

DnsLabel = Annotated[str, _rule("the name", _LABEL, 63, f"Use at most 63 {_LOWER}.")]
DnsName = Annotated[str, _rule("the name", _SUBDOMAIN, 253, f"Use {_LOWER}, with dots between the parts.")]
PortName = Annotated[
    str, _rule("the port name", rf"(?=.*[a-z])(?!.*--){_LABEL}", 15, f"Use at most 15 {_LOWER}, with a letter.")
]
EnvName = Annotated[str, _rule("the variable name", r"[ -<>-~]+", 1024, "Use printable ASCII, without '='.")]
RouteHost = Annotated[
    str,
    _rule(
        "a route's host",
        rf"(?![0-9.]+$)(\*\.)?{_SUBDOMAIN}",
        253,
        "Write a lower-case name like example.com or *.example.com: no scheme, port, path or IP address.",
    ),
]
Image = Annotated[str, _rule("the image", r"[!-~]+", 4096, "Write it like nginx:1.27, without spaces.")]
UrlPath = Annotated[str, _rule("the path", r"/[^\s?#]*", 1024, "Begin it with '/'; leave out any query.")]
ProbePath = Annotated[str, _rule("the path", r"/\S*", 1024, "Begin it with '/'.")]
IpAddress = Annotated[str, AfterValidator(_check_ip)]

# Controllers append to these names, and the result must fit a label of 63 characters.
_LIMITS = {"StatefulSet": 52, "CronJob": 52}
# A StatefulSet lends its name to a Service.
_STARTS_WITH_LETTER = ("Service", "StatefulSet")


def object_name_faults(kind: str, instance_id: str, name: str | None) -> Iterator[Invalid]:
    """What is wrong with the name of an instance's object: its `name` arg, or else its id."""
    at, chosen = (("name",), name) if name else ((), instance_id)
    remedy = "Choose another name." if name else "Rename the instance, or set `name` in its args."
    if len(chosen) > _LIMITS.get(kind, len(chosen)):
        cause = f"the {kind} name {chosen!r} has {len(chosen)} characters; the limit is {_LIMITS[kind]}"
        yield Invalid(cause, remedy, at)
    if kind in _STARTS_WITH_LETTER and chosen[:1].isdigit():
        yield Invalid(f"the {kind} name {chosen!r} must start with a letter", remedy, at)
