from pathlib import Path
from typing import Any, Literal

from pydantic import field_validator

import stackwire
from stackwire import Invalid, Secret, Unit
from stackwire.k8s.entities import Cluster, Quirks, RoutingApi
from stackwire.kit import DnsLabel, DnsName, IpAddress
from stackwire.net import L3Endpoint, L4Endpoint


class ExistingClusterUnit(
    Unit,
    type="k8s.existing-cluster",
    category="Start here",
    program="stackwire_units.k8s.existing_cluster:program",
    lookup=True,
    shows=["context"],
    health="stackwire_units.k8s.health:cluster",
):
    """A cluster that already exists, reached through a kubeconfig.

    Credentials are read afresh by every command and never stored. Nothing is created in the
    cluster.
    """

    class Args(stackwire.Args):
        kubeconfig: Path | Secret | None = None
        """A file, or a secret that holds one. By default kubectl's: `$KUBECONFIG`, else
        `~/.kube/config`.
        """
        context: str | None = None
        """By default, the kubeconfig's current context."""
        namespace: DnsLabel | None = None
        """Where objects land unless they name a namespace. By default, the context's."""
        external_ips: list[IpAddress] | None = None
        """The addresses at which nodes are reached from outside. By default, read from the nodes.
        """
        internal_ips_policy: Literal["always", "public", "never"] = "public"
        """When a node's internal address counts as external: always, only if it is public, or
        never.
        """
        dns_domain: DnsName | None = None
        """By default read from CoreDNS's configuration, else `cluster.local`."""
        cni: Literal["cilium", "other"] | None = None
        """By default Cilium, if the cluster serves its network policies."""
        routing_apis: list[RoutingApi] | None = None
        """Those that routes may use. By default, all that the cluster serves."""
        quirks: Quirks = Quirks()
        """What cannot be detected."""

        @field_validator("kubeconfig", mode="before")
        @classmethod
        def _refuse_inline(cls, value: object) -> object:
            if isinstance(value, str) and ("\n" in value or value.startswith("{")):
                remedy = (
                    "Give its path, or store it with `stackwire secret set` and write {secret: "
                    "NAME}."
                )
                raise Invalid(
                    "a kubeconfig is a secret, and secrets are never in this file", remedy
                )
            return value

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        endpoints: list[L3Endpoint]
        """The nodes' external addresses."""
        api_endpoints: list[L4Endpoint]
        """The API server, from outside and from pods."""

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Any) -> dict[str, Any]:
        kubeconfig = args.kubeconfig
        source = kubeconfig.source if isinstance(kubeconfig, Secret) else kubeconfig
        namespace = args.namespace or "default"
        return {"namespace": namespace, "kubeconfig": str(source), "context": args.context}
