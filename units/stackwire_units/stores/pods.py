"""Security settings for the `restricted` Pod Security Standard, and a data server's volume."""

from typing import Any

from stackwire.k8s import Cluster, ExposableWorkload, PodSecurity, Security
from stackwire_units.kit import Manifest, key_of, manifest

_LOCKED_DOWN = Security(read_only_root=True, drop_capabilities=["ALL"])


def restricted(cluster: Cluster, uid: int) -> dict[str, Any]:
    """Return workload args that run a restricted pod as `uid`. On OpenShift, the cluster
    picks it.
    """
    user = None if "openshift" in cluster.routing_apis else uid
    pod_security = PodSecurity(user=user, group=user, fs_group=user, non_root=True)
    return {"pod_security": pod_security, "security": _LOCKED_DOWN}


def restricted_pod(cluster: Cluster, uid: int) -> Manifest:
    """Return restricted `securityContext`s for running as `uid`, under `pod` and `container`."""
    user = (
        {}
        if "openshift" in cluster.routing_apis
        else {"runAsUser": uid, "runAsGroup": uid, "fsGroup": uid}
    )
    return {
        "pod": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}, **user},
        "container": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def volume_key(pods: ExposableWorkload) -> str:
    """Return the key of Stackwire's claim on a server's PersistentVolumeClaim."""
    volume = manifest("v1", "PersistentVolumeClaim", pods.namespace, pods.name)
    return key_of(pods.cluster.id, volume)


def volume_path(pods: ExposableWorkload) -> str:
    """Return the Kubernetes API path of a server's PersistentVolumeClaim."""
    return f"/api/v1/namespaces/{pods.namespace}/persistentvolumeclaims/{pods.name}"
