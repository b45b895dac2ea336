from collections.abc import Iterator

import stackwire
from stackwire import Invalid
from stackwire.k8s.entities.routing import Gateway
from stackwire.kit import DnsLabel, DnsName, PlacedArgs, PlacedInputs, PlacedUnit
from stackwire.net import PortNumber


class GatewayUnit(
    PlacedUnit,
    type="k8s.gateway",
    category="Traffic and TLS",
    program="stackwire_units.k8s.gateway:program",
):
    """A Gateway API gateway, new or existing. Routes with TLS add their own listeners to it."""

    class Args(PlacedArgs):
        existing: bool = False
        """Use the gateway of this name, and make none."""
        gateway_class: DnsName | None = None
        """Which controller serves a new one."""
        http_port: PortNumber = 80
        """Of a new one's HTTP listener. Traefik wants its entry point's port, which in its Helm
        chart is 8000.
        """
        https_port: PortNumber = 443
        """Of the listeners that routes add. In Traefik's Helm chart, 8443."""
        shared: bool = False
        """Let routes from every namespace use a new one's HTTP listener."""
        proxy_namespace: DnsLabel | None = None
        """Where its proxy's pods run, for network policies. By default, the cluster's
        `ingress_namespace`.
        """

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        gateway: Gateway

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        if not args.existing and not args.gateway_class:
            yield Invalid(
                "'gateway_class' is required",
                "Name one, or set `existing: true`.",
                ("gateway_class",),
            )
        for name in ("gateway_class", "http_port", "shared", "labels", "annotations", "patch"):
            if args.existing and name in args.model_fields_set:
                yield Invalid("an existing gateway is not changed", "Remove this.", (name,))
