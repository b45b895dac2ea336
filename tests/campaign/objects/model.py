"""A graph as the campaign thinks of it: things, and the objects that each of them declares."""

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
class Thing:
    kind: Kind
    name: str
    """Of its objects. It stays when the instance is renamed."""
    namespace: str = ""
    is_wired: bool = False
    """To its namespace's instance, if there is one. Otherwise it names the namespace in an arg."""
    value: int = 1
    is_other_form: bool = False
    """A scaler in its second API version, a chart without its claim, a workload with one variable
    less.
    """
    is_protected: bool = False
    follows_a_typo: bool = False
    """It comes after an instance that cannot be planned."""

    def objects(self) -> dict[Object, str]:
        """Return the model's objects, each with what `telling` must find in it."""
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
                found |= {} if self.is_other_form else {"PersistentVolumeClaim": ""}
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
                version = "autoscaling/v2" if self.is_other_form else "autoscaling/v1"
                return "k8s.manifest", {
                    "objects": [self._manifest(version, "HorizontalPodAutoscaler", spec)]
                }
            case "chart":
                values = {"value": self.value, "claim": not self.is_other_form}
                settings = {"values": values, "secret_values": {"password": planted}}
                return "k8s.helm-release", {"name": self.name, "path": "chart", **settings}

    def _variables(self) -> dict[str, str]:
        return {"VALUE": str(self.value)} | ({} if self.is_other_form else {"DEBUG": "on"})

    def _manifest(self, api_version: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        return {
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": self.name},
            "spec": spec,
        }


Things = dict[str, Thing]
"""By the name of its instance."""


def telling(live: dict[str, Any]) -> str:
    """Return the part of a live object that edits change."""
    match live["kind"]:
        case "Deployment":
            variables = live["spec"]["template"]["spec"]["containers"][0]["env"]
            return " ".join(f"{each['name']}={each['value']}" for each in variables)
        case "HorizontalPodAutoscaler":
            return str(live["spec"]["maxReplicas"])
        case "ConfigMap":
            return str(live["data"].get("value"))
        case "Secret":
            return " ".join(sorted(live["data"]))
    return ""


def graph_of(things: Things, home: str) -> dict[str, Any]:
    """Return the graph that the model stands for.

    `home` is a namespace that exists, and that the graph does not make.
    """
    cluster = {"kubeconfig": "kubeconfig", "namespace": home, "quirks": {"runs_pods": False}}
    instances: dict[str, Any] = {"cluster": {"unit": "k8s.existing-cluster", "args": cluster}}
    namespaces = {thing.name: name for name, thing in things.items() if thing.kind == "namespace"}
    for name, thing in things.items():
        unit, args = thing.unit_and_args()
        inputs: dict[str, Any] = {"cluster": "cluster"}
        if thing.is_wired and thing.namespace in namespaces:
            inputs = {"namespace": namespaces[thing.namespace]}
        elif thing.namespace:
            args["namespace"] = thing.namespace
        if thing.follows_a_typo:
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
            "protect": thing.is_protected,
        }
    return {"format": 1, "name": "campaign", "instances": instances}
