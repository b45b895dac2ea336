"""Converts a Compose service's settings to the args of a container and of its pod."""

import math
import re
from collections.abc import Iterator
from ipaddress import ip_address

from stackwire import Invalid
from stackwire_importers.compose.project import Service
from stackwire_importers.draft import Args, Draft, instance_name, non_empty

_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_MAX_PORTS = 100
_CONVERTED_KEYS = {
    *("image", "build", "platform", "pull_policy", "command", "entrypoint", "working_dir", "user"),
    *("environment", "env_file", "ports", "expose", "healthcheck", "depends_on", "restart"),
    *("container_name", "hostname", "networks", "network_mode", "links", "extra_hosts", "profiles"),
    *("volumes", "volumes_from", "tmpfs", "secrets", "configs", "shm_size", "devices"),
    *("deploy", "scale", "cpus", "mem_limit", "mem_reservation", "stop_grace_period", "sysctls"),
    *("cap_add", "cap_drop", "privileged", "read_only", "tty", "stdin_open", "group_add"),
    *("security_opt", "deploy.replicas", "deploy.resources", "deploy.restart_policy"),
}
_ADVICE = {
    "labels": "If the labels configure a reverse proxy, add a `route` instead",
    "logging": "The cluster collects each container's output",
    "ulimits": "The node's container runtime sets these limits",
    "init": "With `share_processes: true`, the pod's first process reaps orphaned processes",
    "dns": "See the arg `dns`. Service names resolve only with the cluster's DNS server",
    "pid": "See the args `host_pid` and `share_processes`",
    "deploy.mode": "To run a pod on each node, set `kind: DaemonSet`",
    "deploy.resources.reservations.devices": "Request the device in `resources.limits`",
}
_DEFAULT_ADVICE = "If you need it, look for an equivalent arg with `stackwire units`"
# Other sysctls keep a pod from starting, unless the kubelet has been told to allow them.
_SAFE_SYSCTL = re.compile(
    r"kernel\.shm_rmid_forced|net\.ipv4\.(ip_local_(port_range|reserved_ports)|ping_group_range"
    r"|ip_unprivileged_port_start|tcp_(syncookies|fin_timeout|keepalive_(time|intvl|probes)))"
)


def repository_and_tag(image: str) -> tuple[str, str]:
    repository, _, tag = image.partition("@")[0].partition(":")
    return repository.removeprefix("docker.io/").removeprefix("library/"), tag


def container_settings(draft: Draft, name: str, service: Service) -> Args:
    """Return the container's args, other than its image, commands, variables, ports and mounts."""
    draft.notes += [f"{name}: {note}" for note in _notes_on_left_out_keys(service)]
    user, group = _user_and_group(service)
    if service.get("user") and user is None:
        draft.notes.append(
            f"{name}: `user` was left out because it is not numeric. Set a numeric `security.user`"
        )
    options = {
        re.sub("[:=]true$", "", option).replace("=", ":")
        for option in service.get("security_opt", ())
    }
    security = {
        "user": user,
        "group": group,
        "privileged": service.get("privileged") or None,
        "read_only_root": service.get("read_only") or None,
        "add_capabilities": _capabilities(service, "cap_add"),
        "seccomp": "Unconfined" if "seccomp:unconfined" in options else None,
        "apparmor": "Unconfined" if "apparmor:unconfined" in options else None,
    }
    # Docker's defaults allow programs such as sudo and ping, and a workload's defaults do not.
    as_in_docker = {
        "allow_escalation": None if "no-new-privileges" in options else True,
        "drop_capabilities": _capabilities(service, "cap_drop"),
    }
    devices = [device["source"] for device in service.get("devices", ())]
    if others := [device for device in devices if device != "/dev/net/tun"]:
        draft.blockers.append(
            f"{name}: has no access to the device {others[0]}. Request the device from a device "
            "plug-in in `resources.limits`, or mount a `host_path` in a privileged container"
        )
    settings = {
        "pull_policy": {"always": "Always", "never": "Never"}.get(service.get("pull_policy", "")),
        "working_dir": service.get("working_dir"),
        "resources": _resources(service),
        "security": non_empty(security)
        | {key: value for key, value in as_in_docker.items() if value is not None},
        "enable_tun": "/dev/net/tun" in devices or None,
        "tty": service.get("tty") or None,
        "stdin": service.get("stdin_open") or None,
    }
    return non_empty(settings)


def pod_settings(draft: Draft, name: str, service: Service, *, has_volumes: bool) -> Args:
    user, group = _user_and_group(service)
    is_on_host = service.get("network_mode") == "host"
    sysctls = {}
    for key, value in service.get("sysctls", {}).items():
        if _SAFE_SYSCTL.fullmatch(key) and not is_on_host:
            sysctls[key] = value
        else:
            draft.notes.append(
                f"{name}: the sysctl {key} was left out. If your nodes allow it, add it to "
                "`pod_security.sysctls`"
            )
    if user and not is_on_host and any(port["target"] < 1024 for port in service.get("ports", ())):
        sysctls["net.ipv4.ip_unprivileged_port_start"] = "0"  # Docker's default.
    fs_group = (group or user) if user and has_volumes else None
    security = {
        "fs_group": fs_group,
        "fs_group_change": "OnRootMismatch" if fs_group else None,
        "supplemental_groups": [int(id) for id in service.get("group_add", ()) if id.isdecimal()],
        "sysctls": sysctls,
    }
    hostname = service.get("hostname")
    settings = {
        "pod_security": non_empty(security),
        "host_network": is_on_host or None,
        "hostname": hostname and instance_name(hostname.partition(".")[0]),
        "dns": non_empty({"hosts": _extra_hosts(draft, name, service)}),
        "termination_grace": _seconds(service.get("stop_grace_period")),
    }
    return non_empty(settings)


def ports_of(name: str, service: Service) -> list[int | str]:
    spans = [f"{port['target']}/{port['protocol']}" for port in service.get("ports", ())]
    ports: dict[int | str, None] = {}
    for entry in (*spans, *service.get("expose", ())):
        if not (found := re.fullmatch(r"(?:.*:)?([0-9]{1,5})(?:-([0-9]{1,5}))?(?:/(\w+))?", entry)):
            cause = f"{entry!r} under `expose` of the service {name} is not a port"
            raise Invalid(cause, "Write a number or a range, and set any variable in `.env`.")
        numbers = range(int(found[1]), int(found[2] or found[1]) + 1)
        ports |= dict.fromkeys(f"{port}/udp" if found[3] == "udp" else port for port in numbers)
    return list(ports)[:_MAX_PORTS]  # The list is only informative, since all ports are open.


def health_check_command(service: Service) -> list[str]:
    check = service.get("healthcheck", {})
    kind, *words = check.get("test") or ["NONE"]
    if kind == "NONE" or check.get("disable"):
        return []
    return ["sh", "-c", " ".join(words)] if kind == "CMD-SHELL" else words


def readiness_probe(service: Service, command: list[str]) -> Args:
    """Convert a health check to a readiness probe. Neither restarts a failing container."""
    check = service["healthcheck"]
    probe = {
        "command": command,
        "period": min(_seconds(check.get("interval")) or 10, 10),
        "timeout": _seconds(check.get("timeout")) or 30,
        "failure_threshold": check.get("retries") or None,
    }
    return non_empty(probe)


def quantity(size: str | int | None) -> str | None:
    """Convert a number of bytes to a Kubernetes quantity such as `512Mi`."""
    units = {"Gi": 30, "Mi": 20, "Ki": 10, "": 0}
    number = int(size or 0)
    fitting = (f"{number >> bits}{unit}" for unit, bits in units.items() if not number % 2**bits)
    return next(fitting) if number > 0 else None


def _user_and_group(service: Service) -> tuple[int | None, int | None]:
    known = {"root": "0", "nobody": "65534", "nogroup": "65534"}
    user, _, group = (known.get(part, part) for part in service.get("user", "").partition(":"))
    if not user.isdecimal():
        return None, None
    return int(user), int(group) if group.isdecimal() else None


def _capabilities(service: Service, key: str) -> list[str]:
    return [name.upper().removeprefix("CAP_") for name in service.get(key, ())]


def _extra_hosts(draft: Draft, name: str, service: Service) -> dict[str, list[str]]:
    hosts: dict[str, list[str]] = {}
    for host, _, address in (entry.partition("=") for entry in service.get("extra_hosts", ())):
        try:
            hosts.setdefault(str(ip_address(address)), []).append(host)
        except ValueError:
            draft.notes.append(f"{name}: {host} does not resolve. Give its address in `dns.hosts`")
    return hosts


def _seconds(duration: str | None) -> int | None:
    parts = re.findall(r"([0-9.]+)([a-zµ]+)", duration or "")
    return (
        math.ceil(sum(float(number) * _SECONDS[unit] for number, unit in parts)) if parts else None
    )


def _resources(service: Service) -> Args:
    given = service.get("deploy", {}).get("resources", {})
    bounds = {
        "requests": {"memory": service.get("mem_reservation")} | given.get("reservations", {}),
        "limits": {"cpus": service.get("cpus"), "memory": service.get("mem_limit")}
        | given.get("limits", {}),
    }
    amounts = {
        bound: {"cpu": limits.get("cpus") or None, "memory": quantity(limits.get("memory"))}
        for bound, limits in bounds.items()
    }
    for key in non_empty(amounts["limits"]):
        # Kubernetes would otherwise reserve the whole limit, which Docker never does.
        amounts["requests"][key] = amounts["requests"][key] or "0"
    return non_empty({bound: non_empty(fields) for bound, fields in amounts.items()})


def _notes_on_left_out_keys(service: Service) -> Iterator[str]:
    deploy = non_empty(service.get("deploy", {}))
    keys = {*non_empty(service), *(f"deploy.{key}" for key in deploy)} - _CONVERTED_KEYS
    if "devices" in deploy.get("resources", {}).get("reservations", {}):
        keys.add("deploy.resources.reservations.devices")
    if deploy.get("mode") == "replicated":
        keys.remove("deploy.mode")
    for key in sorted(keys):
        yield f"`{key}` was left out. {_ADVICE.get(key, _DEFAULT_ADVICE)}"
