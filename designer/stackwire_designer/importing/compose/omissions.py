"""What a service says that a graph has no place for, and what to do about it."""

from collections.abc import Iterator

from stackwire_designer.importing.compose.project import Service, as_list

_OF_EVERY_SERVICE = {
    "image",
    "environment",
    "env_file",
    "ports",
    "expose",
    "volumes",
    "healthcheck",
    "depends_on",
    "container_name",
    "hostname",
    "networks",
    "restart",
    "links",
}
_OF_A_WORKLOAD = {
    *_OF_EVERY_SERVICE,
    *("build", "command", "entrypoint", "working_dir", "user", "tmpfs", "secrets", "configs"),
    *("deploy", "scale", "cpus", "mem_limit", "mem_reservation", "stop_grace_period", "profiles"),
    *("cap_add", "cap_drop", "privileged", "read_only", "tty", "stdin_open"),
}
_ADVICE = {
    "network_mode": "Each pod has a network of its own; see `host_network` and `containers`",
    "labels": "If a proxy reads them, add a `route` instead",
    "logging": "The cluster collects what a container prints",
    "extra_hosts": "See the arg `dns`",
    "deploy.mode": "For a pod on each node, give it `kind: DaemonSet`",
    "deploy.resources.reservations.devices": "Ask for the device in `resources.limits`",
    "command": "Give the server's own settings as `settings`",
}
_USUAL_ADVICE = "If it matters, look for it in `stackwire units`"


def omissions(service: Service, *, is_a_store: bool) -> Iterator[str]:
    keys = service.keys() - (_OF_EVERY_SERVICE if is_a_store else _OF_A_WORKLOAD)
    if not is_a_store:
        deploy = service.get("deploy", {})
        keys |= {f"deploy.{key}" for key in deploy.keys() - {"replicas", "resources"}}
        if "devices" in deploy.get("resources", {}).get("reservations", {}):
            keys.add("deploy.resources.reservations.devices")
        if deploy.get("mode") == "replicated":
            keys.remove("deploy.mode")
    for key in sorted(keys):
        if not key.startswith("x-"):
            yield f"`{key}` is left out. {_ADVICE.get(key, _USUAL_ADVICE)}"
    if is_a_store and any("initdb" in str(each) for each in as_list(service.get("volumes"))):
        yield "its init scripts do not run. Make them a Job"
