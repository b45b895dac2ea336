"""The args that let a pod meet the `restricted` Pod Security Standard."""

from typing import Any

from stackwire.k8s import Cluster, ExposableWorkload, PodSecurity, Security
from stackwire_units.kit import Manifest, key_of, manifest

_LOCKED_DOWN = Security(read_only_root=True, drop_capabilities=["ALL"])


def restricted(cluster: Cluster, uid: int) -> dict[str, Any]:
    """Return a workload's args for running as that user. OpenShift chooses one itself."""
    own = None if "openshift" in cluster.routing_apis else uid
    pod_security = PodSecurity(user=own, group=own, fs_group=own, non_root=True)
    return {"pod_security": pod_security, "security": _LOCKED_DOWN}


def restricted_pod(cluster: Cluster, uid: int) -> Manifest:
    """Return the same as the `securityContext` of a pod, and of its `container`."""
    own = (
        {}
        if "openshift" in cluster.routing_apis
        else {"runAsUser": uid, "runAsGroup": uid, "fsGroup": uid}
    )
    return {
        "pod": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}, **own},
        "container": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def volume_key(pods: ExposableWorkload) -> str:
    """Return the key of the claim on a server's volume."""
    volume = manifest("v1", "PersistentVolumeClaim", pods.namespace, pods.name)
    return key_of(pods.cluster.id, volume)


def volume_path(pods: ExposableWorkload) -> str:
    """Return the API's path to a server's volume claim."""
    return f"/api/v1/namespaces/{pods.namespace}/persistentvolumeclaims/{pods.name}"
