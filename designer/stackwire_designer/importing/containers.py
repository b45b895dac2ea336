"""A pod's containers as args."""

from typing import Any

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import Args, present, renamed
from stackwire_designer.importing.volumes import PodWires

_REFERENCES = {
    "configMapKeyRef": "ConfigMap",
    "secretKeyRef": "Secret",
    "configMapRef": "ConfigMap",
    "secretRef": "Secret",
}
_AMOUNTS = {"cpu": "cpu", "memory": "memory", "ephemeral_storage": "ephemeral-storage"}
_MAY_BE_EMPTY = ("securityContext", "capabilities", "lifecycle")
_PROBES = ("startup", "readiness", "liveness")


def container_args(container: Manifest, wires: PodWires) -> Args:
    listed = container.get("ports", ())
    resources = container.get("resources", {})
    lifecycle = container.get("lifecycle", {})
    probes = {kind: container.get(f"{kind}Probe") for kind in _PROBES}
    fields = container | container.get("securityContext", {})
    what = renamed(
        container,
        image="image",
        pull_policy="imagePullPolicy",
        command="command",
        args="args",
        working_dir="workingDir",
    )
    how = {
        "ports": port_map(container)
        if any("name" in it for it in listed)
        else list(map(_port, listed)),
        "host_ports": {_key_of(each): each["hostPort"] for each in listed if "hostPort" in each},
        "env": {each["name"]: _variable(each, wires) for each in container.get("env", ())},
        "env_from": [_whole(each, wires) for each in container.get("envFrom", ())],
        "mounts": {each["mountPath"]: _mount(each) for each in container.get("volumeMounts", ())},
        "resources": present(
            {it: _amounts(resources.get(it, {})) for it in ("requests", "limits")}
        ),
        "probes": {kind: _probe(probe) for kind, probe in probes.items() if probe},
        "post_start": _hook(lifecycle.get("postStart", {})),
        "pre_stop": _hook(lifecycle.get("preStop", {})),
        "security": _security(container.get("securityContext", {})),
        "keep_empty": [name for name in _MAY_BE_EMPTY if fields.get(name) == {}],
        "logs_as_last_words": "terminationMessagePolicy" in container or None,
    }
    rest = renamed(container, stdin="stdin", tty="tty", last_words="terminationMessagePath")
    return what | present(how) | rest


def port_map(container: Manifest) -> Args:
    return {_key_of(port): _port(port) for port in container.get("ports", ())}


def run_as(security: Manifest) -> Args:
    """Return what a pod's security context and a container's have in common."""
    who = renamed(security, user="runAsUser", group="runAsGroup", non_root="runAsNonRoot")
    profiles = {
        "seccomp": _profile(security.get("seccompProfile", {})),
        "apparmor": _profile(security.get("appArmorProfile", {})),
    }
    selinux = {"selinux": security["seLinuxOptions"]} if "seLinuxOptions" in security else {}
    return who | present(profiles) | selinux


def _profile(profile: Manifest) -> str | None:
    name = profile.get("localhostProfile")
    return f"localhost/{name}" if name else profile.get("type")


def _security(security: Manifest) -> Args:
    own = renamed(
        security,
        read_only_root="readOnlyRootFilesystem",
        privileged="privileged",
        allow_escalation="allowPrivilegeEscalation",
        proc_mount="procMount",
    )
    capabilities = security.get("capabilities")
    return (
        run_as(security)
        | own
        | renamed(capabilities, add_capabilities="add", drop_capabilities="drop")
    )


def _amounts(amounts: Manifest) -> Args:
    other = {name: amount for name, amount in amounts.items() if name not in _AMOUNTS.values()}
    return renamed(amounts, **_AMOUNTS) | present({"other": other})


def _key_of(port: Manifest) -> str:
    return str(port.get("name") or _port(port))


def _port(port: Manifest) -> int | str:
    number: int = port["containerPort"]
    return f"{number}/udp" if port.get("protocol") == "UDP" else number


def _reference(source: Manifest, wires: PodWires) -> tuple[Args, Manifest]:
    """Return the args that name a config map or a secret, and the reference's own fields."""
    [part] = source.keys() & _REFERENCES.keys()
    fields = source[part]
    label = wires.label(_REFERENCES[part], fields["name"])
    return {"config": label} | renamed(fields, optional="optional"), fields


def _variable(variable: Manifest, wires: PodWires) -> Any:
    source = variable.get("valueFrom")
    if not source:
        return variable.get("value", "")
    if "fieldRef" in source:
        return {"field": source["fieldRef"]["fieldPath"]}
    if amount := source.get("resourceFieldRef"):
        return renamed(amount, resource="resource", divisor="divisor", container="containerName")
    args, fields = _reference(source, wires)
    return args if fields["key"] == variable["name"] else args | {"key": fields["key"]}


def _whole(source: Manifest, wires: PodWires) -> Any:
    args = _reference(source, wires)[0] | renamed(source, prefix="prefix")
    return args if len(args) > 1 else args["config"]


def _mount(mount: Manifest) -> Any:
    more = renamed(
        mount,
        sub_path="subPath",
        sub_path_expression="subPathExpr",
        read_only="readOnly",
        propagation="mountPropagation",
    )
    return {"source": mount["name"], **more} if more else mount["name"]


def _hook(hook: Manifest) -> Any:
    pause = renamed(hook.get("sleep"), sleep="seconds")
    request = renamed(hook.get("httpGet"), path="path", port="port")
    return hook.get("exec", {}).get("command") or pause or request


def _probe(probe: Manifest) -> Args:
    request = probe.get("httpGet", {})
    target = request or probe.get("grpc") or probe.get("tcpSocket")
    how = {
        "path": request.get("path", "/") if request else None,
        "command": probe.get("exec", {}).get("command"),
        "grpc": "grpc" in probe or None,
        **renamed(target, port="port", host="host", grpc_service="service"),
        "https": request.get("scheme") == "HTTPS" or None,
        "headers": {header["name"]: header["value"] for header in request.get("httpHeaders", ())},
    }
    return present(how) | renamed(
        probe,
        initial_delay="initialDelaySeconds",
        period="periodSeconds",
        timeout="timeoutSeconds",
        success_threshold="successThreshold",
        failure_threshold="failureThreshold",
        termination_grace="terminationGracePeriodSeconds",
    )
