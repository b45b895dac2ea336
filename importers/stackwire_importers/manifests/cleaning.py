"""Removes server-set fields and default values from manifests, so that they can be compared."""

from contextlib import suppress
from typing import Any

from stackwire import Invalid
from stackwire.kit.quantity import canonical_quantity
from stackwire.values.redaction import without_manifest_copies
from stackwire_importers.draft import Manifest

_SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "selfLink",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)
_SERVER_LABELS_AND_ANNOTATIONS = (
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "kubernetes.io/metadata.name",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    "pulumi.com/",
    "stackwire/checksum-key",
    "stackwire/lifecycle",
    "stackwire/owner",
    "stackwire/stands-for",
    "batch.kubernetes.io/",
    "controller-uid",
    "job-name",
)
_PROBE = {
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
    "initialDelaySeconds": 0,
}
_CONTAINER = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "resources": {},
    "stdin": False,
    "tty": False,
}
_JOB = {
    "backoffLimit": 6,
    "completionMode": "NonIndexed",
    "suspend": False,
    "manualSelector": False,
    "podReplacementPolicy": "TerminatingOrFailed",
}
_CONTROLLER = {"revisionHistoryLimit": 10, "minReadySeconds": 0}
# Default values, by the key of the map that contains them. A kind's name stands for that object's
# spec, and `pod` for a pod spec.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "Deployment": _CONTROLLER | {"replicas": 1, "progressDeadlineSeconds": 600, "strategy": {}},
    "StatefulSet": _CONTROLLER
    | {
        "replicas": 1,
        "podManagementPolicy": "OrderedReady",
        "updateStrategy": {},
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
    },
    "DaemonSet": _CONTROLLER | {"updateStrategy": {}},
    "Job": _JOB,
    "CronJob": {
        "concurrencyPolicy": "Allow",
        "suspend": False,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
    },
    "Service": {
        "type": "ClusterIP",
        "sessionAffinity": "None",
        "internalTrafficPolicy": "Cluster",
        "externalTrafficPolicy": "Cluster",
        "ipFamilyPolicy": "SingleStack",
        "allocateLoadBalancerNodePorts": True,
        "publishNotReadyAddresses": False,
        "sessionAffinityConfig": {},
        "clusterIP": "",
    },
    "HorizontalPodAutoscaler": {"minReplicas": 1},
    "Namespace": {"finalizers": ["kubernetes"]},
    "pod": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
        "hostNetwork": False,
        "hostPID": False,
        "hostIPC": False,
        "priorityClassName": "",
        "serviceAccountName": "",
    },
    "spec": {"volumeMode": "Filesystem"},
    "PersistentVolumeClaim": {"volumeMode": "Filesystem"},
    "volumeClaimTemplates": {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "status": {"phase": "Pending"},
    },
    "strategy": {
        "type": "RollingUpdate",
        "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"},
    },
    "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {}},
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    "livenessProbe": _PROBE,
    "readinessProbe": _PROBE,
    "startupProbe": _PROBE,
    "httpGet": {"scheme": "HTTP"},
    "grpc": {"service": ""},
    "ports": {"protocol": "TCP"},
    "env": {"value": ""},
    "fieldRef": {"apiVersion": "v1"},
    "volumeMounts": {"readOnly": False, "subPath": ""},
    "configMap": {"defaultMode": 0o644},
    "secret": {"defaultMode": 0o644},
    "hostPath": {"type": ""},
    "tolerations": {"value": "", "effect": "", "key": ""},
    "backendRefs": {"group": "", "kind": "Service", "weight": 1},
    "parentRefs": {"group": "gateway.networking.k8s.io", "kind": "Gateway"},
    "path": {"type": "PathPrefix"},
    "listeners": {"allowedRoutes": {"namespaces": {"from": "Same"}}},
    "subjects": {"apiGroup": ""},
    "projected": {"defaultMode": 0o644},
    "downwardAPI": {"defaultMode": 0o644},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "resourceFieldRef": {"divisor": "0"},
    "emptyDir": {"medium": ""},
    "persistentVolumeClaim": {"readOnly": False},
    "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 10800}},
    "roleRef": {"apiGroup": "rbac.authorization.k8s.io"},
    "rules": {"resourceNames": []},
}
_KNOWN_KINDS = {
    *_DEFAULTS,
    *("HTTPRoute", "Gateway", "NetworkPolicy", "ServiceAccount", "PodDisruptionBudget"),
    *("Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding"),
}
_FREE_FORM = (
    "labels",
    "annotations",
    "matchLabels",
    "selector",
    "nodeSelector",
    "data",
    "stringData",
    "binaryData",
    "volumeAttributes",
)
_EMPTY_IS_ABSENT = (
    *_FREE_FORM,
    "metadata",
    "env",
    "volumes",
    "volumeMounts",
    "args",
    "ports",
    "tolerations",
    "imagePullSecrets",
    *("command", "envFrom", "initContainers", "topologySpreadConstraints", "hostAliases", "items"),
    *("add", "drop", "sysctls", "supplementalGroups", "httpHeaders", "volumeClaimTemplates"),
    *("requests", "limits", "ingress", "egress", "from", "to", "rules", "subjects", "secrets"),
)


def skip_reason(manifest: Manifest) -> str | None:
    """Return the reason to skip an object that Kubernetes or Helm generated, or None."""
    metadata = manifest["metadata"]
    identity = (manifest["kind"], manifest["metadata"]["name"])
    if any(owner.get("controller") for owner in metadata.get("ownerReferences") or ()):
        return "a controller creates it"
    built_in = [
        ("Service", "kubernetes"),
        ("ConfigMap", "kube-root-ca.crt"),
        ("ServiceAccount", "default"),
        ("Namespace", "default"),
    ]
    if "uid" in metadata and (identity in built_in or manifest["kind"] in ("Endpoints", "Event")):
        return "the cluster creates it"
    if manifest["kind"] == "Secret" and manifest.get("type") == "helm.sh/release.v1":
        return "it is Helm's record of a release"
    return None


def without_server_fields(manifest: Manifest) -> Manifest:
    is_live = "uid" in manifest["metadata"]
    cleaned = {key: value for key, value in manifest.items() if key != "status"}
    cleaned["metadata"] = _metadata(without_manifest_copies(manifest)["metadata"], is_live)
    if cleaned.get("aggregationRule") or (is_live and manifest["kind"] == "ServiceAccount"):
        # A controller fills these in.
        cleaned = {key: value for key, value in cleaned.items() if key not in ("rules", "secrets")}
    if is_live and isinstance(manifest.get("spec"), dict):
        spec = cleaned["spec"] = dict(manifest["spec"])
        allocated = {
            "Service": ("clusterIPs", "ipFamilies", "healthCheckNodePort"),
            "PersistentVolumeClaim": ("volumeName",),
            "Job": ("selector",),
        }
        for key in allocated.get(manifest["kind"], ()):
            spec.pop(key, None)
        if manifest["kind"] == "Service" and spec.get("clusterIP") != "None":
            spec.pop("clusterIP", None)
        if (
            manifest["kind"] == "Service"
            and manifest["spec"].get("ipFamilies", ["IPv4"])[0] != "IPv4"
        ):
            spec["ipFamilies"] = manifest["spec"]["ipFamilies"]
        if manifest["kind"] == "Job":
            spec["template"] = spec["template"] | {
                "metadata": _metadata(spec["template"].get("metadata", {}), is_live)
            }
    return cleaned


def without_defaults(manifest: Manifest) -> Manifest:
    if manifest["kind"] not in _KNOWN_KINDS:
        return {
            key: value
            for key, value in manifest.items()
            if (key, value) != ("type", "Opaque") and value != {}
        }
    cleaned = {
        key: _strip_defaults(value, manifest["kind"] if key == "spec" else key)
        for key, value in manifest.items()
    }
    if manifest["kind"] == "NetworkPolicy":
        spec = cleaned.setdefault("spec", {})
        spec.setdefault("podSelector", {})
        spec["policyTypes"] = spec.get("policyTypes") or [
            "Ingress",
            *["Egress"] * ("egress" in spec),
        ]
    return {key: value for key, value in cleaned.items() if value not in ({}, [])}


def _metadata(metadata: Manifest, is_live: bool) -> Manifest:
    cleaned = {key: value for key, value in metadata.items() if key not in _SERVER_METADATA}
    server_keys = _SERVER_LABELS_AND_ANNOTATIONS if is_live else ()
    for part in ("labels", "annotations"):
        if entries := {
            key: value
            for key, value in cleaned.pop(part, {}).items()
            if not key.startswith(server_keys)
        }:
            cleaned[part] = entries
    if is_live and (
        finalizers := [
            finalizer
            for finalizer in cleaned.pop("finalizers", ())
            if "kubernetes.io/" not in finalizer
        ]
    ):
        cleaned["finalizers"] = finalizers
    return cleaned


def _strip_defaults(value: Any, parent_key: str) -> Any:
    if isinstance(value, list):
        return [_strip_defaults(item, parent_key) for item in value]
    if not isinstance(value, dict) or (parent_key in _FREE_FORM and "matchLabels" not in value):
        return value
    if parent_key in ("requests", "limits"):
        return {name: _quantity(quantity) for name, quantity in value.items()}
    fields = {key: _strip_defaults(item, key) for key, item in value.items()}
    if "containers" in fields and fields.get("serviceAccount"):
        fields.setdefault("serviceAccountName", fields["serviceAccount"])  # Deprecated alias.
    for amount in fields.keys() & {"sizeLimit", "divisor"}:
        fields[amount] = _quantity(fields[amount])
    if parent_key == "volumes" and fields.keys() == {"name"}:
        fields["emptyDir"] = {}
    fixed_defaults = _DEFAULTS.get("pod" if "containers" in fields else parent_key, {})
    defaults = fixed_defaults | _implied_defaults(fields, parent_key)
    return {
        key: item
        for key, item in fields.items()
        if not (key in defaults and item == defaults[key])
        and not (item in ({}, []) and key in _EMPTY_IS_ABSENT)
    }


def _implied_defaults(fields: Manifest, parent_key: str) -> Manifest:
    """Return the default values that depend on other fields of the same map."""
    if "image" in fields:
        name, _, digest = str(fields["image"]).rpartition("/")[2].partition("@")
        tag = name.partition(":")[2] or digest
        return {"imagePullPolicy": "Always" if tag in ("", "latest") else "IfNotPresent"}
    if parent_key == "subjects" and fields.get("kind") != "ServiceAccount":
        return {"apiGroup": "rbac.authorization.k8s.io"}
    if parent_key == "rollingUpdate":
        return {"partition": 0}
    return {"targetPort": fields.get("port"), "serviceAccount": fields.get("serviceAccountName")}


def _quantity(quantity: object) -> object:
    with suppress(Invalid):
        return canonical_quantity(str(quantity))
    return quantity
