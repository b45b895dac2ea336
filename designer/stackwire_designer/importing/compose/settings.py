"""A service's ports, user, limits and other plain settings, as a workload's args."""

from stackwire_designer.importing.compose import values
from stackwire_designer.importing.compose.project import Service, as_list, is_true
from stackwire_designer.importing.draft import Args, Draft, present


def ports_of(draft: Draft, name: str, service: Service) -> list[int | str]:
    published = [
        it for each in as_list(service.get("ports")) for it in values.container_ports(each)
    ]
    exposed = [it for each in as_list(service.get("expose")) for it in values.container_ports(each)]
    if published:
        draft.notes.append(
            f"{name}: its ports are open only in the cluster. Use `stackwire port-forward`, "
            "or give it a `route`, or its service `external: true`"
        )
    return list(dict.fromkeys([*published, *exposed]))


def settings_of(draft: Draft, name: str, service: Service, *, runs_once: bool) -> Args:
    user, _, group = service.get("user", "").replace("root", "0").partition(":")
    if user and not (user + group).isdecimal():
        draft.notes.append(f"{name}: `user` is left out. Give a number as `security.user`")
        user = group = ""
    security = {
        "user": int(user) if user else None,
        "group": int(group) if group else None,
        "privileged": is_true(service.get("privileged")) or None,
        "read_only_root": is_true(service.get("read_only")) or None,
        "add_capabilities": [it.removeprefix("CAP_") for it in as_list(service.get("cap_add"))],
        "drop_capabilities": [it.removeprefix("CAP_") for it in as_list(service.get("cap_drop"))],
    }
    replicas = service.get("deploy", {}).get("replicas", service.get("scale"))
    if service.get("profiles") and not runs_once:
        draft.notes.append(f"{name}: is only for a profile, and so has `replicas: 0`")
        replicas = "0"
    return {
        "replicas": None if replicas is None or runs_once else int(replicas),
        "resources": values.resources(service),
        "security": present(security),
        "termination_grace": values.seconds(service.get("stop_grace_period")),
        "tty": is_true(service.get("tty")) or None,
        "stdin": is_true(service.get("stdin_open")) or None,
    }
