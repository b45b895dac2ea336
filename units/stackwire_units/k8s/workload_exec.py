"""`stackwire exec` for a workload: a local process with its variables, or a one-off pod."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from stackwire import ExecContext, Secret, StackwireError, Terminal
from stackwire.k8s import Connection, EnvSource, ExposableWorkload, Service, WorkloadUnit
from stackwire.k8s.args.exposure import env_port_number
from stackwire.k8s.entities import CA_FOLDER, ca_path
from stackwire.net import L4Endpoint
from stackwire_units.k8s.connections import trusted_certificates, with_default_variables
from stackwire_units.k8s.pod_template import address_text
from stackwire_units.kit import Live, Manifest, api_for, helper_pod, service_connector

_LOOPBACK = "127.0.0.1"
_LOCAL_VARIABLES = ("PATH", "HOME")
"""These variables describe the machine, so a local process keeps its own values."""
_REFERENCE = re.compile(r"\$\$|\$\(([^)]+)\)")
_HAS_PORT = re.compile(r"port|address|url")
_POD_ONLY_FIELDS = ("readinessProbe", "livenessProbe", "startupProbe", "lifecycle", "ports", "args")


@contextmanager
def terminal(ctx: ExecContext[WorkloadUnit]) -> Iterator[Terminal]:
    workload = ctx.outputs.workload
    with (_in_one_off_pod if ctx.in_cluster else _on_this_machine)(ctx, workload) as opened:
        yield opened


@contextmanager
def _in_one_off_pod(
    ctx: ExecContext[WorkloadUnit], workload: ExposableWorkload
) -> Iterator[Terminal]:
    live, template = _read_workload(workload)
    main = _main_container(workload, template)
    claims = (claim["metadata"]["name"] for claim in live["spec"].get("volumeClaimTemplates", ()))
    first_pods_volumes = [
        {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{workload.name}-0"}}
        for name in claims
    ]
    # A ReadWriteOnce volume can be mounted only on the node of the workload's pods.
    beside = {
        "labelSelector": {"matchLabels": workload.selector},
        "topologyKey": "kubernetes.io/hostname",
    }
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "podAffinityTerm": beside}
        ]
    }
    nodes = template["spec"].get("affinity", {}).get("nodeAffinity")
    spec = (
        {"automountServiceAccountToken": None}
        | template["spec"]
        | {
            "containers": [{key: main[key] for key in main.keys() - _POD_ONLY_FIELDS}],
            "volumes": [*template["spec"].get("volumes", ()), *first_pods_volumes],
            "affinity": {"nodeAffinity": nodes, "podAffinity": preferred},
            # The pod needs the workload's labels for network policies. The pod never becomes
            # ready, so that Services with the same selector send it no traffic.
            "readinessGates": [{"conditionType": "stackwire/never-ready"}],
        }
    )
    metadata = {
        "labels": workload.labels,
        "annotations": template["metadata"].get("annotations", {}),
    }
    kubeconfig = workload.cluster.kubeconfig
    pod = {"metadata": metadata, "spec": spec}
    with helper_pod(
        kubeconfig, workload.namespace, f"{workload.name}-exec", pod, ctx.progress
    ) as helper:
        target = [
            f"--namespace={workload.namespace}",
            f"--container={main['name']}",
            helper.name,
            "--",
        ]
        yield Terminal(
            env={"KUBECONFIG": kubeconfig},
            tools=["kubectl"],
            prefix=["kubectl", "exec", "-i", *target],
            tty_prefix=["kubectl", "exec", "-it", *target],
            shell=[ctx.args.terminal_shell or "sh"],
        )


@contextmanager
def _on_this_machine(
    ctx: ExecContext[WorkloadUnit], workload: ExposableWorkload
) -> Iterator[Terminal]:
    container = _main_container(workload, _read_workload(workload)[1])
    forwards = _Forwards(ctx, workload)
    sources = with_default_variables(ctx.args, ctx.inputs.connections).env
    local = forwards.variables(
        {name: source for name, source in sources.items() if isinstance(source, EnvSource)}
    )
    variables = _deployed_variables(workload, container, local)
    with TemporaryDirectory(prefix="stackwire-") as ca_folder:
        for connection in ctx.inputs.connections.values():
            if connection.ca is not None:
                name = Path(ca_path(connection.host)).name
                Path(ca_folder, name).write_text(trusted_certificates(connection))
        yield Terminal(
            env={
                name: Secret(forwards.with_local_addresses(value).replace(CA_FOLDER, ca_folder))
                for name, value in variables.items()
                if name not in _LOCAL_VARIABLES
            }
        )


class _Forwards:
    """Forwards a loopback port to each TCP port of the workload's services and connections."""

    def __init__(self, ctx: ExecContext[WorkloadUnit], workload: ExposableWorkload) -> None:
        self._inputs = inputs = ctx.inputs
        self._ports: dict[tuple[str, int], int] = {}
        """The local port for each Service's DNS name and port."""
        self._addresses: dict[str, str] = {}
        servers = filter(None, (connection.service for connection in inputs.connections.values()))
        services = {service.dns_name: service for service in (*servers, *inputs.services.values())}
        own_ports = {port.port for port in workload.ports.values()}  # The process may listen there.
        for service in filter(lambda service: service.selector, services.values()):
            short = f"{service.name}.{service.namespace}"
            hosts = [service.dns_name, f"{short}.svc", short]
            hosts += [service.name] if service.namespace == workload.namespace else []
            for port in {port.port for port in service.ports.values() if port.protocol == "tcp"}:
                connect = service_connector(ctx.lookout, service, port)
                local = ctx.forward(connect, 0 if port in own_ports else port)
                self._ports[service.dns_name, port] = local
                for host in hosts:
                    self._addresses[f"{host}:{port}"] = f"{_LOOPBACK}:{local}"
                    if port == 80:
                        self._addresses[f"http://{host}"] = f"http://{_LOOPBACK}:{local}"

    def variables(self, sources: dict[str, EnvSource]) -> dict[str, str]:
        """Return the local value of each variable that comes from a forwarded wire."""
        values = {}
        targets = {name: self._target(source) for name, source in sources.items()}
        told_port = {targets[name] for name in sources if _HAS_PORT.search(sources[name].value)}
        for name, source in sources.items():
            if not (local := self._ports.get(target := targets[name])):
                continue
            if "host" in source.value and target not in told_port and local != target[1]:
                raise StackwireError(
                    f"{name} has only a host, and the local port {target[1]} is not available",
                    "Free that port, or give the workload a variable with the port too.",
                )
            if source.connection:
                text = self._local(self._inputs.connections[source.connection], local).text(
                    source.value
                )
                assert isinstance(text, Secret)
                values[name] = text.reveal()
            else:
                endpoint = L4Endpoint(host=_LOOPBACK, port=local)
                values[name] = str(address_text(name, endpoint, source.value))
        return values

    def with_local_addresses(self, text: str) -> str:
        """Replace the forwarded `HOST:PORT` addresses that are written in a value."""
        if not self._addresses:
            return text
        known = "|".join(map(re.escape, self._addresses))
        return re.sub(
            rf"(?<![-.\w])(?:{known})(?![-.:\w])", lambda found: self._addresses[found[0]], text
        )

    def _target(self, source: EnvSource) -> tuple[str, int]:
        service: Service | None = self._inputs.services.get(source.service or "")
        port = service and env_port_number(service.name, service.ports, source.port)
        if connection := self._inputs.connections.get(source.connection or ""):
            service = connection.service
            port = connection.port
        return (service.dns_name, port) if service and port else ("", 0)

    def _local(self, connection: Connection, port: int) -> Connection:
        assert isinstance(connection.url, Secret)
        url = Secret(self.with_local_addresses(connection.url.reveal()))
        return connection.model_copy(update={"host": _LOOPBACK, "port": port, "url": url})


def _read_workload(workload: ExposableWorkload) -> tuple[Live, Manifest]:
    """Return the live workload and its pod template."""
    api = api_for(workload.cluster.kubeconfig)
    version = "batch/v1" if workload.kind in ("Job", "CronJob") else "apps/v1"
    if not (live := api.get(api.path(version, workload.kind, workload.namespace, workload.name))):
        raise StackwireError(f"{workload.kind} {workload.name} is gone", "Run the graph again.")
    return live, live["spec"].get("jobTemplate", live)["spec"]["template"]


def _main_container(workload: ExposableWorkload, template: Manifest) -> Manifest:
    containers: list[Manifest] = template["spec"]["containers"]
    return next(entry for entry in containers if entry["name"] == workload.containers[0])


def _deployed_variables(
    workload: ExposableWorkload, container: Manifest, overrides: dict[str, str]
) -> dict[str, str]:
    """Return a container's variables as the kubelet computes them, with some values replaced."""
    api = api_for(workload.cluster.kubeconfig)

    def data_of(kind: str, reference: Manifest) -> dict[str, str]:
        live = api.get(api.path("v1", kind, workload.namespace, reference["name"]))
        if not (live or reference.get("optional")):
            raise StackwireError(f"{kind} {reference['name']} is gone", "Run the graph again.")
        data: dict[str, str] = (live or {}).get("data") or {}
        if kind == "Secret":
            return {
                key: b64decode(text).decode(errors="surrogateescape") for key, text in data.items()
            }
        return data

    fields = {"metadata.name": workload.name, "metadata.namespace": workload.namespace}
    fields |= dict.fromkeys(("status.podIP", "status.hostIP"), _LOOPBACK)
    found: dict[str, str] = {}

    def expanded(reference: re.Match[str]) -> str:
        return found.get(reference[1], reference[0]) if reference[1] else "$"

    for entry in container.get("envFrom", ()):
        kind, key = (
            ("Secret", "secretRef") if "secretRef" in entry else ("ConfigMap", "configMapRef")
        )
        found |= {
            entry.get("prefix", "") + name: text for name, text in data_of(kind, entry[key]).items()
        }
    for entry in container.get("env", ()):
        value: str | None = None
        match entry.get("valueFrom"):
            case _ if entry["name"] in overrides:
                value = overrides[entry["name"]]
            case None:
                value = _REFERENCE.sub(expanded, entry.get("value", ""))
            case {"secretKeyRef": reference}:
                value = data_of("Secret", reference).get(reference["key"])
            case {"configMapKeyRef": reference}:
                value = data_of("ConfigMap", reference).get(reference["key"])
            case {"fieldRef": reference}:
                value = fields.get(reference["fieldPath"])
        if value is not None:
            found[entry["name"]] = value
    return found
