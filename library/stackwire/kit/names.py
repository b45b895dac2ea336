"""Kubernetes' rules for names and scopes, so that `check` rejects offline what the API server would
reject.
"""

import re
from collections.abc import Callable, Iterator
from ipaddress import ip_address, ip_network
from typing import Annotated

from pydantic import AfterValidator

from stackwire import Invalid

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_LOWER = "lower-case letters, digits and inner '-'"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
# Controllers append to these names, and the result must fit a label of 63 characters.
_LIMITS = {"StatefulSet": 52, "CronJob": 52, "release": 53}
_OTHER_LIMIT = 63
# A StatefulSet's name is also used in the name of a Service.
_STARTS_WITH_LETTER = ("Service", "StatefulSet")
CLUSTER_WIDE_KINDS = {
    "APIService",
    "CSIDriver",
    "CertificateSigningRequest",
    "ClusterIssuer",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "FlowSchema",
    "GatewayClass",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeSnapshotClass",
}
"""Well-known kinds that have no namespace. Used when no cluster is available to ask."""


def text_rule(what: str, pattern: str, limit: int, remedy: str) -> Callable[[str], str]:
    """Return a validator for strings that match `pattern` and have at most `limit` characters.

    Errors describe the string as `what`, such as "the port name". `remedy` says how to match the
    pattern.
    """

    def check(name: str) -> str:
        if len(name) > limit:
            raise Invalid(
                f"{what} {name!r} has {len(name)} characters; the limit is {limit}", "Shorten it."
            )
        if not re.fullmatch(pattern, name):
            raise Invalid(f"{name!r} is not valid as {what}", remedy)
        return name

    return check


def _rule(what: str, pattern: str, limit: int, remedy: str) -> AfterValidator:
    return AfterValidator(text_rule(what, pattern, limit, remedy))


def _check_ip(text: str) -> str:
    try:
        return str(ip_address(text))
    except ValueError:
        raise Invalid(
            f"{text!r} is not an IP address", "Write an address like 192.0.2.1 or fd00::1."
        ) from None


DnsLabel = Annotated[str, _rule("the name", _LABEL, 63, f"Use at most 63 {_LOWER}.")]
"""A Kubernetes name without dots, such as the name of a namespace."""
DnsName = Annotated[
    str, _rule("the name", _SUBDOMAIN, 253, f"Use {_LOWER}, with dots between the parts.")
]
"""A Kubernetes name that may contain dots, as the names of most objects may."""
LabelKey = Annotated[
    str,
    _rule(
        "the key",
        rf"({_SUBDOMAIN}/)?{_WORD}",
        317,
        "Write a key like app or example.com/tier, with at most 63 characters after the '/'.",
    ),
]
"""The key of a label or an annotation."""
LabelValue = Annotated[
    str, _rule("the label", rf"({_WORD})?", 63, "Use letters, digits and inner '-', '_' and '.'.")
]
DataKey = Annotated[
    str,
    _rule("the key", r"(?!\.\.|\.$)[-._A-Za-z0-9]+", 253, "Use letters, digits, '-', '_' and '.'."),
]
"""A key in a ConfigMap or a Secret."""
Image = Annotated[
    str, _rule("the image", r"[!-~]+", 4096, "Write it like nginx:1.27, without spaces.")
]
"""A container image reference, such as `nginx:1.27`."""
IpAddress = Annotated[str, AfterValidator(_check_ip)]
"""An IPv4 or IPv6 address."""


def object_name_faults(kind: str, instance_id: str, name: str | None) -> Iterator[Invalid]:
    """Yield the errors in the name of a workload, a Service or a Helm `release`.

    These kinds have stricter naming rules than most. The name is the `name` arg, or else the
    instance's id.
    """
    at = ("name",) if name else ()
    chosen = name or instance_id
    remedy = "Choose another name." if name else "Rename the instance, or set `name` in its args."
    if len(chosen) > (limit := _LIMITS.get(kind, _OTHER_LIMIT)):
        yield Invalid(
            f"the {kind} name {chosen!r} has {len(chosen)} characters; the limit is {limit}",
            remedy,
            at,
        )
    if "." in chosen:
        yield Invalid(f"the {kind} name {chosen!r} must not contain a dot", remedy, at)
    if kind in _STARTS_WITH_LETTER and chosen[:1].isdigit():
        yield Invalid(f"the {kind} name {chosen!r} must start with a letter", remedy, at)


def _check_range(text: str) -> str:
    try:
        return str(ip_network(text))
    except ValueError:
        raise Invalid(
            f"{text!r} is not an address range",
            "Write a range in CIDR notation, such as 192.0.2.0/24.",
        ) from None


IpRange = Annotated[str, AfterValidator(_check_range)]
"""An IP address range, such as `192.0.2.0/24`."""
