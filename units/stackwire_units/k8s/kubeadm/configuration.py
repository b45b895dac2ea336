"""kubeadm's configuration files."""

import json
from typing import Any

from stackwire.k8s import ClusterUnit
from stackwire.k8s.args.nodes import NodeArgs
from stackwire.kit import patched
from stackwire.ssh import Server

API_PORT = 6443
# As long as the authorities live. kubeadm's default of one year would end a cluster that nobody
# upgrades.
_TEN_YEARS = "87600h"
_KUBEADM = "kubeadm.k8s.io/v1beta4"
_API_VERSIONS = {
    "KubeletConfiguration": "kubelet.config.k8s.io/v1beta1",
    "KubeProxyConfiguration": "kubeproxy.config.k8s.io/v1alpha1",
}


def for_init(name: str, args: ClusterUnit.Args, endpoint: str, server: Server) -> str:
    cluster = {
        "clusterName": name,
        "kubernetesVersion": args.version,
        "controlPlaneEndpoint": endpoint,
        "imageRepository": args.image_repository,
        "certificateValidityPeriod": _TEN_YEARS,
        "networking": {"serviceSubnet": args.service_range, "podSubnet": args.pod_range},
        "apiServer": {"certSANs": args.hosts},
    }
    documents: dict[str, Any] = {
        "InitConfiguration": {
            "nodeRegistration": _registration(server, args),
            "localAPIEndpoint": _api_of(server),
            "bootstrapTokens": [
                {"ttl": "1s"}
            ],  # kubeadm insists on one. Each node that joins gets its own.
        },
        "ClusterConfiguration": cluster,
    }
    return _text(patched(documents, args.kubeadm))


def for_join(server: Server, args: NodeArgs, discovery_file: str, *, control_plane: bool) -> str:
    join = {
        "nodeRegistration": _registration(server, args),
        "discovery": {"file": {"kubeConfigPath": discovery_file}},
    }
    role = {"controlPlane": {"localAPIEndpoint": _api_of(server)}} if control_plane else {}
    return _text({"JoinConfiguration": join | role})


def _registration(server: Server, args: NodeArgs) -> dict[str, Any]:
    return {
        "name": server.name,
        "kubeletExtraArgs": [{"name": "node-ip", "value": server.address}],
        "ignorePreflightErrors": args.ignore_preflight_errors,
    }


def _api_of(server: Server) -> dict[str, Any]:
    return {"advertiseAddress": server.address, "bindPort": API_PORT}


def _text(documents: dict[str, Any]) -> str:
    typed = (
        {"apiVersion": _API_VERSIONS.get(kind, _KUBEADM), "kind": kind, **fields}
        for kind, fields in documents.items()
    )
    return "".join(f"---\n{json.dumps(document)}\n" for document in typed)
