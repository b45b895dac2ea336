"""A pod's containers as args.

What has no typed home gets a blank in its place, for the patch to fill.
"""

from dataclasses import dataclass, field
from typing import Any

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import Args, Draft, Key, present, renamed

_REFERENCES = {
    "configMapKeyRef": "ConfigMap",
    "secretKeyRef": "Secret",
    "configMapRef": "ConfigMap",
    "secretRef": "Secret",
}
RUN_AS = {"user": "runAsUser", "group": "runAsGroup", "non_root": "runAsNonRoot"}


@dataclass
class PodWires:
    draft: Draft
    workload: Key
    config: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, str] = field(default_factory=dict)
    own_volumes: dict[str, Args] = field(default_factory=dict)

    def add_volume(self, volume: Manifest, is_mounted: bool) -> None:
        sources = (
            ("configMap", "ConfigMap", "name"),
            ("secret", "Secret", "secretName"),
            ("persistentVolumeClaim", "PersistentVolumeClaim", "claimName"),
        )
        for part, kind, name_field in sources if is_mounted else ():
            if instance := self.draft.names.get(
                self.workload.beside(kind, volume.get(part, {}).get(name_field))
            ):
                (self.volumes if part == "persistentVolumeClaim" else self.config)[
                    volume["name"]
                ] = instance
                return
        scratch = volume.get("emptyDir", {})
        own = {
            "memory": scratch.get("medium") == "Memory" or None,
            "size": scratch.get("sizeLimit"),
        }
        self.own_volumes[volume["name"]] = present(
            own | {"host_path": volume.get("hostPath", {}).get("path")}
        )

    def label(self, reference: Manifest) -> tuple[str, Manifest] | None:
        """Return the name under which the config map or secret in a reference is wired, and the
        reference's fields.
        """
        for part, kind in _REFERENCES.items():
            if part in reference and (
                instance := self.draft.names.get(
                    self.workload.beside(kind, reference[part].get("name"))
                )
            ):
                label = next(
                    (label for label, each in self.config.items() if each == instance), None
                )
                label = label or (
                    f"{instance}-env"
                    if instance in {*self.config, *self.volumes, *self.own_volumes}
                    else instance
                )
                self.config[label] = instance
                return label, reference[part]
        return None


def container_args(container: Manifest, wires: PodWires) -> Args:
    listed = container.get("ports", ())
    ports = {port.get("name") or str(_port(port)): _port(port) for port in listed}
    security = container.get("securityContext", {})
    resources = container.get("resources", {})
    return present(
        {
            **renamed(
                container,
                image="image",
                pull_policy="imagePullPolicy",
                command="command",
                args="args",
                working_dir="workingDir",
            ),
            "ports": ports if any("name" in port for port in listed) else list(ports.values()),
            "env": {each["name"]: _variable(each, wires) for each in container.get("env", ())},
            "env_from": [
                found[0] for each in container.get("envFrom", ()) if (found := wires.label(each))
            ],
            "mounts": {
                each["mountPath"]: _mount(each) for each in container.get("volumeMounts", ())
            },
            "resources": present(
                {
                    part: renamed(
                        resources.get(part),
                        cpu="cpu",
                        memory="memory",
                        ephemeral_storage="ephemeral-storage",
                    )
                    for part in ("requests", "limits")
                }
            ),
            "probes": {
                kind: _probe(probe)
                for kind in ("startup", "readiness", "liveness")
                if (probe := container.get(f"{kind}Probe"))
            },
            "pre_stop": container.get("lifecycle", {})
            .get("preStop", {})
            .get("exec", {})
            .get("command"),
            "security": renamed(
                security,
                **RUN_AS,
                read_only_root="readOnlyRootFilesystem",
                privileged="privileged",
                allow_escalation="allowPrivilegeEscalation",
            )
            | renamed(
                security.get("capabilities"), add_capabilities="add", drop_capabilities="drop"
            ),
        }
    )


def _port(port: Manifest) -> int | str:
    return (
        f"{port['containerPort']}/udp" if port.get("protocol") == "UDP" else port["containerPort"]
    )


def _variable(variable: Manifest, wires: PodWires) -> Any:
    source = variable.get("valueFrom", {})
    if "fieldRef" in source:
        return {"field": source["fieldRef"]["fieldPath"]}
    if not any(isinstance(each, dict) and each.get("optional") for each in source.values()) and (
        found := wires.label(source)
    ):
        return present(
            {
                "config": found[0],
                "key": None if found[1]["key"] == variable["name"] else found[1]["key"],
            }
        )
    return variable.get("value", "")


def _mount(mount: Manifest) -> Any:
    more = renamed(mount, sub_path="subPath", read_only="readOnly")
    return {"source": mount["name"], **more} if more else mount["name"]


def _probe(probe: Manifest) -> Args:
    request = probe.get("httpGet", {})
    how = {
        "path": request.get("path", "/") if request else None,
        "command": probe.get("exec", {}).get("command"),
        "grpc": "grpc" in probe or None,
        "port": (request or probe.get("grpc") or probe.get("tcpSocket") or {}).get("port"),
        "https": request.get("scheme") == "HTTPS" or None,
        "headers": {header["name"]: header["value"] for header in request.get("httpHeaders", ())},
    }
    timing = {
        "initial_delay": "initialDelaySeconds",
        "period": "periodSeconds",
        "timeout": "timeoutSeconds",
    }
    return present(how) | renamed(
        probe, **timing, success_threshold="successThreshold", failure_threshold="failureThreshold"
    )
