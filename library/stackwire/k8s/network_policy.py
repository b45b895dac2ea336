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
    """Pods by their labels, or a range with holes in it."""

    pods: Labels | None = None
    """Those with these labels, in the policy's namespace unless `namespaces` is set."""
    namespaces: Labels | None = None
    """Those in the namespaces with these labels. `{}` is all."""
    range: IpRange | None = None
    """Addresses, in place of pods."""
    but: list[IpRange] = []
    """Parts of that range to leave out."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        has_labels = self.pods is not None or self.namespaces is not None
        if has_labels == bool(self.range) or (self.but and not self.range):
            raise Invalid("a selector has either labels or a `range`", "Give one of the two.")
        return self


class Traffic(Model):
    """Who may be at the other end, and on which ports. `{}` is anyone, on any."""

    peers: list[str] = []
    """Wired workloads."""
    namespaces: list[DnsLabel] = []
    """All pods in these."""
    ranges: list[Destination] = []
    """Addresses and ranges."""
    selectors: list[PeerSelector] = []
    """Any others."""
    ports: list[ContainerPort] = []
    """Like `[80, 53/udp]`. By default, all."""
    port_names: list[PortName] = []
    """TCP ports, by the names that the pods give them."""

    @model_validator(mode="after")
    def _no_host_names(self) -> Self:
        for text in self.ranges:
            try:
                ip_network(text)
            except ValueError:
                remedy = "For host names, use a workload's `allowed_endpoints`."
                raise Invalid(
                    f"{text!r} is not an address or a range", remedy, ("ranges",)
                ) from None
        return self


class NetworkPolicyUnit(
    PlacedUnit,
    type="k8s.network-policy",
    category="Traffic and TLS",
    program="stackwire_units.k8s.network_policy:program",
):
    """A plain network policy, for what wires and `allowed_endpoints` do not say."""

    class Args(PlacedArgs):
        selector: Labels = {}
        """The pods that it is about, if no workload is wired. By default, all in the namespace."""
        ingress: list[Traffic] | None = None
        """What may come in. `[]` is nothing; unset leaves it alone."""
        egress: list[Traffic] | None = None
        """What may go out, beside DNS. `[]` is nothing else; unset leaves it alone."""
        allow_dns: bool = True
        """Whether `egress` lets DNS out by itself."""

    class Inputs(PlacedInputs):
        workload: ExposableWorkload | None = None
        """The pods that it is about. Then no cluster or namespace need be wired."""
        peers: dict[str, ExposableWorkload] = {}

    class Outputs(stackwire.Outputs):
        policy: Namespaced

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        if not inputs.workload:
            yield from super().check(instance_id, args, inputs)
        elif args.selector or args.namespace:
            yield Invalid(
                "the wired workload says which pods it is about",
                "Remove `selector` and `namespace`.",
            )
        if args.ingress is None and args.egress is None:
            yield Invalid("the policy restricts nothing", "Set `ingress`, `egress` or both.")
        for name in {
            name for rule in (*(args.ingress or ()), *(args.egress or ())) for name in rule.peers
        }:
            if name not in inputs.peers:
                yield Invalid(f"no peer named '{name}' is wired", "Add it to the input `peers`.")
