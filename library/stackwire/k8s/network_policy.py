from collections.abc import Iterator
from ipaddress import ip_network
from typing import Self

from pydantic import model_validator

import stackwire
from stackwire import Invalid, Model
from stackwire.k8s.args.container import Destination
from stackwire.k8s.args.strings import PortName
from stackwire.k8s.entities import ContainerPort, ExposableWorkload, Namespaced
from stackwire.kit import DnsLabel, IpRange, Labels, PlacedArgs, PlacedInputs, PlacedUnit


class PeerSelector(Model):
    """A network policy peer: pods selected by labels, or an address range with exceptions."""

    pods: Labels | None = None
    """Select the pods with these labels, in the policy's namespace unless `namespaces` is set."""
    namespaces: Labels | None = None
    """Select pods in the namespaces with these labels. `{}` selects all namespaces."""
    range: IpRange | None = None
    """An address range to select instead of pods."""
    but: list[IpRange] = []
    """Parts of `range` to exclude."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        has_labels = self.pods is not None or self.namespaces is not None
        if has_labels == bool(self.range) or (self.but and not self.range):
            raise Invalid(
                "a peer selector needs either labels or an address range",
                "Set `pods` or `namespaces`, or else set `range`. `but` needs `range`.",
            )
        return self


class Traffic(Model):
    """A network policy rule: the allowed peers and ports. `{}` allows any peer on any port."""

    peers: list[str] = []
    """The names of workloads wired to the input `peers`, whose pods are allowed."""
    namespaces: list[DnsLabel] = []
    """Namespaces whose pods are all allowed."""
    ranges: list[Destination] = []
    """IP addresses and ranges that are allowed."""
    selectors: list[PeerSelector] = []
    """Other allowed peers, selected by labels or by a range with exceptions."""
    ports: list[ContainerPort] = []
    """The allowed ports, such as `[80, 53/udp]`. By default, all ports."""
    port_names: list[PortName] = []
    """Allowed TCP ports, by their container port names."""

    @model_validator(mode="after")
    def _no_host_names(self) -> Self:
        for text in self.ranges:
            try:
                ip_network(text)
            except ValueError:
                remedy = "For host names, use a workload's `allowed_endpoints`."
                raise Invalid(
                    f"{text!r} is not an IP address or range", remedy, ("ranges",)
                ) from None
        return self


class NetworkPolicyUnit(
    PlacedUnit,
    type="k8s.network-policy",
    category="Traffic and TLS",
    program="stackwire_units.k8s.network_policy:program",
    role="supporting",
    icon=("▪", "teal"),
):
    """A NetworkPolicy, for rules that wires and `allowed_endpoints` cannot express."""

    class Args(PlacedArgs):
        selector: Labels = {}
        """The labels of the pods that the policy applies to, if no workload is wired. By default,
        all pods in the namespace.
        """
        ingress: list[Traffic] | None = None
        """The allowed incoming traffic. `[]` allows none. If unset, the policy does not restrict
        incoming traffic.
        """
        egress: list[Traffic] | None = None
        """The allowed outgoing traffic besides DNS. `[]` allows only DNS. If unset, the policy does
        not restrict outgoing traffic.
        """
        allow_dns: bool = True
        """Whether a rule that allows DNS is added to `egress`."""

    class Inputs(PlacedInputs):
        workload: ExposableWorkload | None = None
        """The workload whose pods the policy applies to. If it is wired, no cluster or namespace is
        needed.
        """
        peers: dict[str, ExposableWorkload] = {}

    class Outputs(stackwire.Outputs):
        policy: Namespaced

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        if not inputs.workload:
            yield from super().check(instance_id, args, inputs)
        elif args.selector or args.namespace:
            yield Invalid(
                "`selector` and `namespace` cannot be set, because the policy applies to the "
                "wired workload",
                "Remove `selector` and `namespace`.",
            )
        if args.ingress is None and args.egress is None:
            yield Invalid(
                "the network policy restricts nothing", "Set `ingress`, `egress` or both."
            )
        for name in {
            name for rule in (*(args.ingress or ()), *(args.egress or ())) for name in rule.peers
        }:
            if name not in inputs.peers:
                yield Invalid(
                    f"no peer named '{name}' is wired",
                    "Wire a workload to the input `peers` under that name.",
                )
