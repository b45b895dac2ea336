"""Writes the model of a graph as the files that Stackwire reads."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.campaign.data.model import HOME, NAMESPACE, SERVER, STORAGE, Graph, Instance, Role
from tests.campaign.state import backend_setting

HOST_PASSWORD = "loopback-only"
HOST_PASSWORD_VARIABLE = "CAMPAIGN_HOST_PASSWORD"

_COMPOSITE = {
    "doc": "A database in a composite.",
    "vars": {"name": None, "keep": False},
    "inputs": {"server": "postgres.server"},
    "instances": {
        "data": {
            "unit": "postgres.database",
            "inputs": {"server": "server"},
            "args": {"name": "${{ vars.name }}", "keep": "${{ vars.keep }}"},
        }
    },
    "outputs": {"connection": "data.connection"},
}
_QUICK_STOP = {"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 2}}}}
_POD = {"image": "busybox:stable", "termination_grace": 0}
_LEAP_DAY = "0 0 29 2 *"


@dataclass(frozen=True)
class Site:
    """The locations of one episode's files, namespaces and servers."""

    folder: Path
    kubeconfig: Path
    prefix: str
    """The prefix of the names of the episode's graphs and namespaces."""
    ports: dict[str, int]
    """The port of each PostgreSQL server on loopback, by the server's name."""

    @property
    def job_log(self) -> Path:
        """The file on the node to which each run of the Job adds its version."""
        return self.folder / "job" / "runs"

    def namespace(self, name: str) -> str:
        return f"{self.prefix}-{name}"

    def graph_file(self, role: Role) -> Path:
        return self.folder / role / "graph.yaml"


def write_graph(site: Site, graph: Graph) -> None:
    cluster = {"kubeconfig": str(site.kubeconfig), "namespace": site.namespace(HOME)}
    instances: dict[str, Any] = {"cluster": {"unit": "k8s.existing-cluster", "args": cluster}}
    document: dict[str, Any] = {
        "format": 2,
        "name": f"{site.prefix}-{graph.role}",
        "units": {"campaign.store": "store.yaml"},
    }
    if graph.role == "platform":
        document["exports"] = {
            "server": f"{_server(graph)}.connection",
            "bucket": f"{_bucket(graph)}.connection",
        }
    else:
        document["imports"] = {"platform": {"graph": "../platform"}}
        instances[NAMESPACE] = {
            "unit": "k8s.namespace",
            "inputs": {"cluster": "cluster"},
            "args": {"name": site.namespace(NAMESPACE)},
        }
        instances["external"] = {
            "unit": "postgres.existing-server",
            "args": {
                "host": "127.0.0.1",
                "port": site.ports[graph.host],
                "password": {"env": HOST_PASSWORD_VARIABLE},
            },
        }
    for instance_id, instance in graph.instances.items():
        unit, inputs, args = _unit(site, graph, instance)
        body: dict[str, Any] = {"unit": unit, "inputs": inputs, "args": args, "timeout": "2m"}
        if instance_id != instance.name:
            body["id"] = instance_id
        if instance.protect:
            body["protect"] = True
        if instance.keep:
            args["keep"] = True
        if not instance.enabled:
            body["enabled"] = False
        if instance.loop_keys is not None:
            body["for_each"] = instance.loop_keys
            args["name"] += "-${{ each.key }}"
        instances[instance.name] = body

    file = site.graph_file(graph.role)
    file.parent.mkdir(exist_ok=True)
    file.with_name("store.yaml").write_text(json.dumps(_COMPOSITE))
    file.write_text(json.dumps(document | backend_setting(file.parent) | {"instances": instances}))


def _unit(
    site: Site, graph: Graph, instance: Instance
) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return an instance's unit, inputs and args."""
    args: dict[str, Any] = {"name": instance.object_name}
    at_home = {"cluster": "cluster"}
    with_app = at_home if graph.namespace == HOME else {"namespace": NAMESPACE}
    database = instance.database and f"{graph.instances[instance.database].name}.connection"
    match instance.kind:
        case "server":
            return "postgres.server", at_home, args | {"settings": {"fsync": "off"}}
        case "storage":
            return "s3.server", at_home, args | {"patch": _QUICK_STOP}
        case "bucket":
            return "s3.bucket", {"server": graph.instances[STORAGE].name}, args
        case "database":
            unit = "campaign.store" if instance.is_composite else "postgres.database"
            return unit, {"server": "external" if instance.is_external else _server(graph)}, args
        case "backup":
            # The schedule must neither take a backup nor delete a backup during an episode.
            args |= {"schedule": _LEAP_DAY, "retention": 1000}
            return "postgres.backup", {"database": database, "bucket": _bucket(graph)}, args
        case "volume":
            return "k8s.volume", with_app, args | {"size": "1Mi"}
        case "secret":
            return "k8s.secret", at_home, args | {"generated": {"generated": 16}}
        case "config":
            return "k8s.config-map", with_app, args | {"data": {"MODE": "campaign"}}
        case "app":
            volumes = {
                volume.object_name: volume.name for volume in graph.enabled("volume").values()
            }
            [config] = graph.enabled("config").values()
            wires = {"connections": {"db": database}, "config": {"config": config.name}}
            args |= _POD | {
                "command": ["sleep", "86400"],
                "env": {"VERSION": str(instance.version)},
                "env_from": ["config"],
                "mounts": {f"/mnt/{name}": name for name in volumes},
            }
            return "k8s.workload", with_app | wires | {"volumes": volumes}, args
        case "job":
            script = f"echo {instance.version} >> /log/{site.job_log.name}; exit {instance.fails:d}"
            args |= _POD | {
                "kind": "Job",
                "command": ["sh", "-c", script],
                "volumes": {"log": {"host_path": str(site.job_log.parent)}},
                "mounts": {"/log": "log"},
            }
            if instance.retries is not None:
                args["job"] = {"retries": instance.retries}
            return "k8s.workload", at_home | {"connections": {"db": database}}, args


def _server(graph: Graph) -> str:
    return graph.instances[SERVER].name if graph.role == "platform" else "platform.server"


def _bucket(graph: Graph) -> str:
    return next((bucket.name for bucket in graph.enabled("bucket").values()), "platform.bucket")
