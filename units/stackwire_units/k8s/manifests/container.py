from stackwire import Secret
from stackwire.k8s.container import Amounts, Container, Probe
from stackwire.k8s.quantity import canonical
from stackwire_units.k8s.manifests.manifest import Manifest, present


def container(name: str, spec: Container, env_secret: str) -> Manifest:
    probes = {f"{kind}Probe": _probe(probe, spec) for kind, probe in spec.probes if probe}
    return present(
        {
            "name": name,
            "image": spec.image,
            "command": spec.command,
            "args": spec.args,
            "env": [_variable(variable, value, env_secret) for variable, value in spec.env.items()],
            "ports": [
                {"name": port_name, "containerPort": port.port, "protocol": port.protocol.upper()}
                for port_name, port in spec.ports.items()
            ],
            "resources": present({kind: _amounts(amounts) for kind, amounts in spec.resources}),
            **probes,
        }
    )


def secret_key(variable: str) -> str:
    """A variable's name may hold more characters than a Secret's key."""
    return "".join(each if each.isalnum() or each == "_" else f"-{ord(each):x}" for each in variable)


def _variable(name: str, value: str | Secret, env_secret: str) -> Manifest:
    if isinstance(value, Secret):
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": env_secret, "key": secret_key(name)}}}
    return present({"name": name, "value": value or None})


def _amounts(amounts: Amounts) -> Manifest:
    return {name.replace("_", "-"): canonical(amount) for name, amount in amounts if amount}


def _probe(probe: Probe, spec: Container) -> Manifest:
    port = probe.port or spec.first_tcp_port
    action: Manifest = {"tcpSocket": {"port": port}}
    if probe.command:
        action = {"exec": {"command": probe.command}}
    elif probe.path:
        action = {"httpGet": {"path": probe.path, "port": port}}
    timing = {
        "initialDelaySeconds": probe.initial_delay or None,
        "periodSeconds": probe.period,
        "timeoutSeconds": probe.timeout,
        "failureThreshold": probe.failure_threshold,
    }
    return action | present(timing)
