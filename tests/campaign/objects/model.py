"""The campaign's model of a graph: its instances, and the objects that each instance declares."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Kind = Literal["namespace", "volume", "raw-volume", "secret", "workload", "scaler", "chart"]

PLANTED_VARIABLE = "CAMPAIGN_SECRET"
_STORAGE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}

CHART = {
    "Chart.yaml": "{apiVersion: v2, name: campaign, version: 1.0.0}",
    "templates/settings.yaml": """
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {value: "{{ .Values.value }}"}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
stringData: {password: "{{ .Values.password }}"}
""",
    "templates/claim.yaml": """
{{- if .Values.claim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: {{ .Release.Name }}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
{{- end }}
""",
}


class Object(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}".replace(" /", " ")


@dataclass(frozen=True)
class Instance:
    kind: Kind
    name: str
    """The name of the instance's objects. It does not change when the instance is renamed."""
    namespace: str = ""
    is_wired: bool = False
    """Whether the namespace is wired, if the graph has it. Otherwise an arg names the namespace."""
    value: int = 1
    is_variant: bool = False
    """Selects a variant: a scaler's second API version, a chart without its volume claim, or a
    workload with one variable fewer.
    """
    is_protected: bool = False
    has_broken_dependency: bool = False
    """Whether the instance depends on another instance that cannot be planned."""

    def objects(self) -> dict[Object, str]:
        """Return the declared objects, each with the text that `edited_content` must return."""
        match self.kind:
            case "namespace":
                return {Object("Namespace", "", self.name): ""}
            case "volume" | "raw-volume":
                found = {"PersistentVolumeClaim": ""}
            case "secret":
                found = {"Secret": "generated password"}
            case "workload":
                found = {
                    "Deployment": " ".join(
                        f"{name}={value}" for name, value in self._variables().items()
                    )
                }
            case "scaler":
                found = {"HorizontalPodAutoscaler": str(self.value)}
            case "chart":
                found = {"ConfigMap": str(self.value), "Secret": "password"}
                found |= {} if self.is_variant else {"PersistentVolumeClaim": ""}
        return {Object(kind, self.namespace, self.name): content for kind, content in found.items()}

    def unit_and_args(self) -> tuple[str, dict[str, Any]]:
        planted = {"env": PLANTED_VARIABLE}
        match self.kind:
            case "namespace":
                return "k8s.namespace", {"name": self.name, "labels": {"value": str(self.value)}}
            case "volume":
                return "k8s.volume", {
                    "name": self.name,
                    "size": "1Mi",
                    "labels": {"value": str(self.value)},
                }
            case "raw-volume":
                return "k8s.manifest", {
                    "objects": [self._manifest("v1", "PersistentVolumeClaim", _STORAGE)]
                }
            case "secret":
                return "k8s.secret", {
                    "name": self.name,
                    "generated": {"generated": 16},
                    "data": {"password": planted},
                }
            case "workload":
                return "k8s.workload", {
                    "name": self.name,
                    "image": "a:1",
                    "replicas": 0,
                    "env": self._variables(),
                }
            case "scaler":
                target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "absent"}
                spec = {"maxReplicas": self.value, "scaleTargetRef": target}
                version = "autoscaling/v2" if self.is_variant else "autoscaling/v1"
                return "k8s.manifest", {
                    "objects": [self._manifest(version, "HorizontalPodAutoscaler", spec)]
                }
            case "chart":
                values = {"value": self.value, "claim": not self.is_variant}
                settings = {"values": values, "secret_values": {"password": planted}}
                return "k8s.helm-release", {"name": self.name, "path": "chart", **settings}

    def _variables(self) -> dict[str, str]:
        return {"VALUE": str(self.value)} | ({} if self.is_variant else {"DEBUG": "on"})

    def _manifest(self, api_version: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        return {
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": self.name},
            "spec": spec,
        }


Instances = dict[str, Instance]
"""The modeled instances, by instance name."""


def edited_content(live: dict[str, Any]) -> str:
    """Return the part of a live object that edits change."""
    match live["kind"]:
        case "Deployment":
            variables = live["spec"]["template"]["spec"]["containers"][0]["env"]
            return " ".join(f"{variable['name']}={variable['value']}" for variable in variables)
        case "HorizontalPodAutoscaler":
            return str(live["spec"]["maxReplicas"])
        case "ConfigMap":
            return str(live["data"].get("value"))
        case "Secret":
            return " ".join(sorted(live["data"]))
    return ""


def graph_of(declared: Instances, home: str) -> dict[str, Any]:
    """Return the contents of the graph file for the modeled instances.

    `home` is an existing namespace, which the graph does not create.
    """
    cluster = {"kubeconfig": "kubeconfig", "namespace": home, "quirks": {"runs_pods": False}}
    instances: dict[str, Any] = {"cluster": {"unit": "k8s.existing-cluster", "args": cluster}}
    namespaces = {
        instance.name: name for name, instance in declared.items() if instance.kind == "namespace"
    }
    for name, instance in declared.items():
        unit, args = instance.unit_and_args()
        inputs: dict[str, Any] = {"cluster": "cluster"}
        if instance.is_wired and instance.namespace in namespaces:
            inputs = {"namespace": namespaces[instance.namespace]}
        elif instance.namespace:
            args["namespace"] = instance.namespace
        if instance.has_broken_dependency:
            inputs["after"] = ["typo"]
            instances["typo"] = {
                "unit": "k8s.config-map",
                "inputs": {"cluster": "cluster"},
                "args": {"namespace": "tpyo"},
            }
        instances[name] = {
            "unit": unit,
            "inputs": inputs,
            "args": args,
            "protect": instance.is_protected,
        }
    return {"format": 1, "name": "campaign", "instances": instances}
