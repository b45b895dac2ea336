"""One application in Pulumi's typed Kubernetes SDK. Only the Deployment is awaited."""

from typing import Any

import pulumi
from pulumi_kubernetes.apps.v1 import Deployment
from pulumi_kubernetes.core.v1 import Service
from pulumi_kubernetes.networking.v1 import Ingress

_NO_WAIT = {"pulumi.com/skipAwait": "true"}


def workload(name: str, greeting: str) -> Any:
    """Make a workload, and return its selector."""
    selector = {"stackwire/workload": name}
    container = {
        "name": name,
        "image": "busybox:stable",
        "command": [
            "sh",
            "-c",
            'echo "$GREETING" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp',
        ],
        "env": [{"name": "GREETING", "value": greeting}],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"periodSeconds": 1, "tcpSocket": {"port": "http"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["NET_RAW"]},
        },
    }
    pod = {
        "automountServiceAccountToken": False,
        "containers": [container],
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "terminationGracePeriodSeconds": 0,
    }
    template = {"metadata": {"labels": {"app.kubernetes.io/name": name} | selector}, "spec": pod}
    spec = {"replicas": 1, "selector": {"matchLabels": selector}, "template": template}
    return Deployment(name, metadata={"name": name}, spec=spec).spec.selector.match_labels


def service(name: str, selector: Any) -> Any:
    """Make a service, and return its name."""
    spec = {"selector": selector, "ports": [{"name": "http", "port": 8080, "targetPort": "http"}]}
    return Service(
        name, metadata={"name": f"{name}-service", "annotations": _NO_WAIT}, spec=spec
    ).metadata.name


def route(name: str, service_name: Any) -> None:
    path = {
        "path": "/",
        "pathType": "Prefix",
        "backend": {"service": {"name": service_name, "port": {"name": "http"}}},
    }
    spec = {"rules": [{"host": f"{name}.localhost", "http": {"paths": [path]}}]}
    Ingress(name, metadata={"name": f"{name}-route", "annotations": _NO_WAIT}, spec=spec)
    pulumi.export(f"{name}-url", f"http://{name}.localhost/")
