from pathlib import Path
from typing import Any, Literal

from pydantic import field_validator

import stackwire
from stackwire import Invalid, SandboxInfo, Secret, Unit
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
    essential=["context", "namespace", "kubeconfig"],
):
    """A cluster that already exists, reached through a kubeconfig.

    Every command reads the credentials again, and they are never stored. The unit creates nothing
    in the cluster.
    """

    class Args(stackwire.Args):
        kubeconfig: Path | Secret | None = None
        """The path of a kubeconfig file, or a secret that contains a kubeconfig. By default
        `$KUBECONFIG`, else `~/.kube/config`.
        """
        context: str | None = None
        """The kubeconfig context to use. By default, the current context."""
        namespace: DnsLabel | None = None
        """The namespace for objects that do not specify one. By default, the context's namespace.
        """
        external_ips: list[IpAddress] | None = None
        """The addresses at which the nodes are reached from outside. By default, they are read from
        the Node objects.
        """
        internal_ips_policy: Literal["always", "public", "never"] = "public"
        """When a node's internal IP address counts as an external address: always, only if the
        address is public, or never.
        """
        dns_domain: DnsName | None = None
        """The cluster's DNS domain. By default it is read from CoreDNS's configuration, else
        `cluster.local`.
        """
        cni: Literal["cilium", "other"] | None = None
        """The cluster's network plug-in. By default `cilium` if the cluster has the
        CiliumNetworkPolicy API.
        """
        routing_apis: list[RoutingApi] | None = None
        """The routing APIs that routes may use. By default, all (`openshift` on OpenShift)."""
        quirks: Quirks = Quirks()
        """Cluster settings that cannot be detected."""

        @field_validator("kubeconfig", mode="before")
        @classmethod
        def _refuse_inline(cls, value: object) -> object:
            if isinstance(value, str) and ("\n" in value or value.startswith("{")):
                remedy = (
                    "Give the path of the kubeconfig file, or store it with "
                    "`stackwire secret set` and write {secret: NAME}."
                )
                raise Invalid(
                    "a kubeconfig contains credentials, so it cannot be written in the graph file",
                    remedy,
                )
            return value

        def sandbox_overrides(self, sandbox: SandboxInfo) -> dict[str, Any]:
            node = sandbox.node_address
            quirks: dict[str, Any] = dict(self.quirks) | {
                "runs_pods": bool(node),
                "external_service_type": "NodePort",
                "fallback_api_access": None,
                "ingress_namespace": None,
                "ingress_ranges": [f"{sandbox.ingress_address}/32"],
                "inside_proxy": f"http://127.0.0.1:{sandbox.ports['proxy']}" if node else None,
                "tun_device": {},
            }
            if node:
                quirks |= {"http_port": sandbox.ports["http"], "https_port": sandbox.ports["https"]}
            return {
                "kubeconfig": sandbox.kubeconfig,
                "external_ips": [node] if node else [],
                "quirks": quirks,
                **dict.fromkeys(["context", "dns_domain", "cni", "routing_apis"]),
            }

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        endpoints: list[L3Endpoint]
        """The nodes' external addresses."""
        api_endpoints: list[L4Endpoint]
        """The API server's addresses, from outside the cluster and from pods."""

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Any) -> dict[str, Any]:
        kubeconfig = args.kubeconfig
        source = kubeconfig.source if isinstance(kubeconfig, Secret) else kubeconfig
        namespace = args.namespace or "default"
        return {"namespace": namespace, "kubeconfig": str(source), "context": args.context}
