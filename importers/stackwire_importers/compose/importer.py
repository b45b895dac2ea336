"""Converts each Compose service to a workload, and wires the workloads together."""

import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

from stackwire import GraphError, Invalid
from stackwire.graph.load import load_text
from stackwire_importers.compose import containers, coolify
from stackwire_importers.compose.builds import add_build
from stackwire_importers.compose.databases import Replacement, replace_database
from stackwire_importers.compose.hosts import Hosts, Mention, service_name
from stackwire_importers.compose.mounts import Mounts, Pod
from stackwire_importers.compose.placeholders import declare_vars, placeholder
from stackwire_importers.compose.project import ComposeProject, Service, read_project
from stackwire_importers.compose.variables import ProjectSecrets, Variables
from stackwire_importers.draft import Args, Draft, graph_text, non_empty
from stackwire_importers.sources import Sources

_ONE_SHOT_NAME = re.compile(
    r"(?i)(^|[-_.])(migrat\w*|seed\w*|init\w*|setup|bootstrap|provision\w*|create\w*)($|[-_.])"
)
_ONE_SHOT_COMMAND = re.compile(r"(exit 0|\bmigrate)[;\s]*$|\bcertonly\b|\bmc mb\b")
_OFTEN_CLOSED_PORTS = (443, 2345, 5005, 5678, 9229)
"""The ports of TLS and debuggers, which a project may publish although nothing listens there."""
_SHARING_LABEL = {"stackwire/shares-volumes": "true"}
_SAME_NODE = {
    "podAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {
                "labelSelector": {"matchLabels": _SHARING_LABEL},
                "topologyKey": "kubernetes.io/hostname",
            }
        ]
    }
}
_EVERY_PORT = {"headless": True, "publish_not_ready": True}
"""As in Compose, the name resolves to the pod's own address as soon as the pod has started."""


def import_compose(sources: Sources, *, is_inlining: bool, graph_folder: Path = Path()) -> Draft:
    project = read_project(sources.compose_files, sources.on_progress)
    draft = Draft(is_inlining=is_inlining, notes=list(sources.notes))
    _check_services(project)
    _Conversion(project, draft, graph_folder).convert()
    if project.unset:
        draft.notes.append(
            f"As in Compose, these variables are empty because `.env` does not set them: "
            f"{', '.join(project.unset)}"
        )
    draft.blockers += [
        f"{name}: only Coolify generates this value. Set it in `.env`, and import again"
        for name in project.unset
        if re.fullmatch(r"SERVICE_[A-Z]+_KEY", name)
    ]
    declare_vars(draft, coolify.VAR_DEFAULTS)
    try:
        load_text(
            graph_text("trial", draft.instances, draft.sections), Path("graph.yaml").absolute()
        )
    except GraphError as error:
        causes = "\n".join(f"{project.file}: {problem.cause}" for problem in error.problems)
        raise Invalid(
            causes,
            "Kubernetes does not accept that value. Change it in the Compose file, and import "
            "again.",
        ) from None
    return draft


def _check_services(project: ComposeProject) -> None:
    def refuse(cause: str, remedy: str) -> Invalid:
        return Invalid(f"{project.file}: {cause}", remedy)

    if not project.services:
        raise refuse("the project has no service", "Define each service under `services`.")
    taken = {"cluster"}
    for name, service in project.services.items():
        if (instance := service_name(name)) in taken:
            cause = (
                f"the service {name!r} would get the instance name {instance!r}, which is in use"
            )
            raise refuse(cause, "Rename the service.")
        taken.add(instance)
        if not (service.get("image") or "build" in service):
            raise refuse(f"the service {name} has no image", "Give it an `image` or a `build`.")
        for needed, need in service.get("depends_on", {}).items():
            if need["required"] and needed not in project.services:
                cause = f"the service {name} depends on {needed!r}, which is not defined"
                raise refuse(cause, "Check the name under `depends_on`.")


def _may_exit(service: Service) -> bool:
    is_restarted = service.get("restart") in ("always", "unless-stopped")
    return not (is_restarted or service.keys() & {"ports", "expose", "healthcheck"})


class _Conversion:
    def __init__(self, project: ComposeProject, draft: Draft, graph_folder: Path) -> None:
        self._project = project
        self._services = project.services
        self._graph_folder = graph_folder
        self._draft = draft
        self._hosts = Hosts(project.services)
        self._secrets = ProjectSecrets(draft, project)
        self._mounts = Mounts(draft, project, self._hosts, self._secrets)
        self._databases: dict[str, Replacement] = {}
        self._pods: dict[str, list[str]] = {}
        """The services in each pod, by the service whose network they share."""
        self._mentions: dict[str, list[Mention]] = {}
        self._exposed: dict[str, str] = {}
        """The instance that creates each Kubernetes Service, by the Service's name."""

    def convert(self) -> None:
        for name in self._services:
            self._mentions[name] = [
                mention
                for variable, text in self._texts_of(name)
                for mention in self._hosts.mentions(text, variable)
            ]
        for name in self._services:
            self._pods.setdefault(self._pod_of(name), []).append(name)
        for name in self._pods:
            self._draft.instances[service_name(name)] = {}  # Reserve the services' names first.
        for name in list(self._pods):
            if replacement := replace_database(self._draft, name, self._hosts, self._texts_of):
                self._databases[name] = replacement
                del self._pods[name]
        for step in (self._add_workload, self._expose, self._wire_dependencies):
            for name in self._pods:
                step(name)
        self._keep_sharing_pods_together()
        self._report_domain_names()
        self._report_default_hosts()
        for is_address in (True, False):
            for name in self._pods:
                self._wire_calls(name, is_address=is_address)

    def _keep_sharing_pods_together(self) -> None:
        """Schedule the pods that share a volume on one node, as a ReadWriteOnce volume needs."""
        workloads = [self._draft.instances[service_name(name)] for name in self._pods]
        users = Counter(name for body in workloads for name in body["inputs"].get("volumes", ()))
        for body in workloads:
            if any(users[name] > 1 for name in body["inputs"].get("volumes", ())):
                placement = {"pod_labels": _SHARING_LABEL, "scheduling": {"affinity": _SAME_NODE}}
                body["args"] |= deepcopy(placement)

    def _report_domain_names(self) -> None:
        for host, owner in self._hosts.domain_names.items():
            others = self._services.keys() - {owner}
            if any(host in text for other in others for _, text in self._texts_of(other)):
                self._draft.blockers.append(
                    f"{owner}: its alias {host} does not resolve in a cluster. Replace the alias "
                    f"with {service_name(owner)}, or add a route and a DNS record for the alias"
                )

    def _report_default_hosts(self) -> None:
        """Report a renamed service whose clients can only have the old name from their images."""
        hosts = self._hosts
        mentioned = {hosts.owners[each.host] for found in self._mentions.values() for each in found}
        for client, service in self._services.items():
            for server in service.get("depends_on", {}).keys() & self._services.keys() - mentioned:
                new = hosts.in_cluster(server)
                if new != server.lower() and not self._is_one_shot(server):
                    self._draft.blockers.append(
                        f"{client}: depends on {server}, whose host name is now {new}, and no "
                        f"setting names that host. If the image connects to {server} by default, "
                        "set the new name in `env`"
                    )

    def _pod_of(self, name: str) -> str:
        """Return the service whose pod runs a service. A pod restarts a container that exits."""
        if self._is_one_shot(name) or not self._project.is_started(self._services[name]):
            return name
        for _ in self._services:
            kind, _, other = self._services[name].get("network_mode", "").partition(":")
            owner = self._hosts.owners.get(other) if kind in ("service", "container") else None
            name = owner if owner in self._services else name
        return name

    def _environment_of(self, name: str) -> dict[str, str]:
        return coolify.with_values(self._services[name].get("environment", {}))

    def _texts_of(self, name: str) -> Iterator[tuple[str, str]]:
        """Yield a service's variables with their values, and its commands and files with ''."""
        service = self._services[name]
        yield from self._environment_of(name).items()
        commands = (service.get(key) or () for key in ("entrypoint", "command"))
        for command in (*commands, containers.health_check_command(service)):
            yield "", " ".join(command)
        yield from (("", text) for text in self._mounts.texts_of(name))

    def _add_workload(self, name: str) -> None:
        draft = self._draft
        service = self._services[name]
        pod = Pod()
        main = self._container(name, pod)
        sidecars = {
            other: self._container(other, pod) for other in self._pods[name] if other != name
        }
        args = {"kind": "Job"} if self._is_one_shot(name) else {}
        args |= main | non_empty(
            {
                "containers": {service_name(other): sidecars[other] for other in sidecars},
                "volumes": pod.volumes,
                **containers.pod_settings(
                    draft, name, service, has_volumes="volumes" in pod.inputs
                ),
                **self._scaling(name, has_volumes="volumes" in pod.inputs),
                "service_links": False,  # Otherwise a service `db` would set DB_PORT=tcp://….
                # A program may crash until a server that it needs has initialized itself.
                "patience": "2m" if "depends_on" in service or self._mentions[name] else None,
            }
        )
        body = {"unit": "k8s.workload", "inputs": pod.inputs, "args": args}
        draft.instances[service_name(name)] = body
        draft.notes += [
            f"{other}: shares the network of {name}, and so is a container in its pod"
            for other in sidecars
        ]
        if service.get("network_mode", "").startswith(("service:", "container:")):
            draft.notes.append(
                f"{name}: has a pod of its own, so `localhost` does not reach other services"
            )

    def _container(self, name: str, pod: Pod) -> Args:
        service = self._services[name]
        hosts = self._hosts
        connected: Args = {}
        for database in self._databases.values():
            if sources := database.sources(name):
                connected |= sources
                pod.wire("connections", database.connection)
                pod.wire("after", *{database.last} - {database.connection})
        written = {
            variable: hosts.rewritten(text, variable)
            for variable, text in self._environment_of(name).items()
            if variable not in connected
        }
        variables = Variables(self._secrets, service_name(name), written)
        entry_point, arguments = (
            variables.command(hosts.rewritten_command(service.get(key) or ()))
            for key in ("entrypoint", "command")
        )
        if service.get("entrypoint") == []:
            entry_point = arguments
            arguments = []
        check = hosts.rewritten_command(containers.health_check_command(service))
        probe = check and containers.readiness_probe(service, variables.probe_command(check))
        env = connected | variables.env
        for source in env.values():
            if isinstance(source, dict) and "config" in source:
                pod.wire("config", source["config"])
        args = {
            "image": self._image(name, pod),
            "command": entry_point,
            "args": arguments,
            "env": env,
            "ports": self._ports(name) if name in self._pods else None,
            "mounts": self._mounts.convert(name, pod),
            "probes": non_empty({"readiness": probe}),
        }
        return non_empty(args) | containers.container_settings(self._draft, name, service)

    def _image(self, name: str, pod: Pod) -> str | None:
        """Return the `image` arg, or wire the instance that builds the image."""
        image: str | None = self._services[name].get("image")
        namesakes = (
            other for other in self._services if self._services[other].get("image") == image
        )
        builders = (name, *namesakes) if image else (name,)
        builder = next((other for other in builders if "build" in self._services[other]), "")
        if not builder:
            return image
        draft = self._draft
        if built := add_build(draft, self._project, self._secrets, builder, self._graph_folder):
            if name in self._pods:
                pod.inputs["image"] = built
            else:
                pod.inputs.setdefault("images", {})[service_name(name)] = built
            return None
        var = f"{service_name(builder)}_image".replace("-", "_")
        draft.notes.append(
            f"{builder}: only a local folder can be built. Build and push the image, then pass "
            f"--var {var}=IMAGE"
        )
        return placeholder(var)

    def _ports(self, name: str) -> list[int | str]:
        """Return the pod's known ports. A deploy waits until the first port is open."""
        members = self._pods[name]
        ports = [
            port
            for member in members
            for port in containers.ports_of(member, self._services[member])
        ]
        ports += [port for _, port, _ in self._routes(name) if port]
        ports += [
            mention.port
            for mentions in self._mentions.values()
            for mention in mentions
            if mention.port and self._hosts.owners[mention.host] == name
        ]
        return sorted(dict.fromkeys(ports), key=lambda port: port in _OFTEN_CLOSED_PORTS)

    def _routes(self, name: str) -> list[tuple[str, int | None, str]]:
        return list(coolify.routes_in(self._services[name].get("environment", {})))

    def _scaling(self, name: str, *, has_volumes: bool) -> Args:
        service = self._services[name]
        is_started = self._project.is_started(service)
        if not is_started:
            self._draft.notes.append(f"{name}: runs no pod, because it belongs to a profile")
        if self._is_one_shot(name):
            retries = 6 if service.get("restart", "").startswith("on-failure") else None
            return {"job": non_empty({"suspend": not is_started or None, "retries": retries})}
        has_command = service.keys() & {"restart", "command", "entrypoint"}
        if has_command and _may_exit(service) and not self._ports(name):
            self._draft.notes.append(
                f"{name}: is restarted whenever it exits. If it should run once, set `kind: Job`"
            )
        replicas = service.get("deploy", {}).get("replicas", service.get("scale"))
        # Only replicas that share a volume in Compose may share the volume during an update.
        is_shared = has_volumes and (replicas or 1) > 1
        return {
            "replicas": replicas if is_started else 0,
            "rollout": {"strategy": "RollingUpdate"} if is_shared else None,
        }

    def _is_one_shot(self, name: str) -> bool:
        needs = (other.get("depends_on", {}).get(name, {}) for other in self._services.values())
        if any(need.get("condition") == "service_completed_successfully" for need in needs):
            return True
        service = self._services[name]
        command = " ".join([*(service.get("entrypoint") or ()), *(service.get("command") or ())])
        looks_so = _ONE_SHOT_NAME.search(name) or _ONE_SHOT_COMMAND.search(command)
        is_called = self._routes(name) or any(
            mention.port and self._hosts.owners[mention.host] == name
            for mentions in self._mentions.values()
            for mention in mentions
        )
        return bool(looks_so) and _may_exit(service) and not is_called

    def _expose(self, name: str) -> None:
        """Create a Kubernetes Service for each of the workload's host names, and its routes."""
        draft = self._draft
        hosts = self._hosts
        instance = service_name(name)
        args = draft.instances[instance]["args"]
        if "kind" in args:
            return
        mentioned = {mention.host for found in self._mentions.values() for mention in found}
        for host in (host for host, owner in hosts.owners.items() if owner == name):
            new = hosts.in_cluster(host)
            if host != name and host not in {*mentioned, *hosts.aliases}:
                continue
            if new != host.lower():
                draft.notes.append(
                    f"{name}: its host name {host} is now {new}, also in the addresses in "
                    "variables, commands and mounted files. Check other uses of the old name"
                )
            if new == instance and draft.is_inlining:
                args["service"] = dict(_EVERY_PORT)
                self._exposed[new] = instance
            elif new not in self._exposed:
                self._exposed[new] = draft.fresh_name(new, "service")
                draft.instances[self._exposed[new]] = {
                    "unit": "k8s.service",
                    "inputs": {"workload": instance},
                    "args": {"name": new} | _EVERY_PORT,
                }
        self._add_routes(name)

    def _add_routes(self, name: str) -> None:
        draft = self._draft
        instance = service_name(name)
        args = draft.instances[instance]["args"]
        routes = {
            (host, path): port
            for host, port, path in sorted(self._routes(name), key=lambda route: route[1] or 0)
        }
        for (host, path), port in routes.items():
            args.setdefault("ports", [80])
            route = {"hosts": [host], "path": None if path == "/" else path, "port": port}
            draft.instances[draft.fresh_name(f"{instance}-route", "http")] = {
                "unit": "k8s.http-route",
                "inputs": {"service": self._exposed[instance]},
                "args": non_empty(route),
            }
            draft.notes.append("Routes end in the var `domain`. Set that var, and `scheme` if any")
        ports = self._services[name].get("ports", ())
        published = {port["target"]: port["protocol"] for port in ports if "published" in port}
        if protocols := {published[port] for port in published.keys() - routes.values()}:
            remedy = "Use `stackwire port-forward`, or add a `route` or an external k8s.service"
            draft.notes.append(
                f"{name}: its published ports are reachable only inside the cluster. "
                + ("UDP needs an external k8s.service" if "udp" in protocols else remedy)
            )

    def _wire_dependencies(self, name: str) -> None:
        for member in self._pods[name]:
            for needed in self._services[member].get("depends_on", {}):
                if needed in self._services and needed not in self._databases:
                    pod = self._pod_of(needed)
                    self._draft.wire(service_name(name), "after", service_name(pod))

    def _wire_calls(self, name: str, *, is_address: bool) -> None:
        draft = self._draft
        instance = service_name(name)
        inputs = draft.instances[instance]["inputs"]
        mentions = (mention for member in self._pods[name] for mention in self._mentions[member])
        hosts = dict.fromkeys(each.host for each in mentions if each.is_address == is_address)
        for host in hosts:
            callee = service_name(self._hosts.owners[host])
            if callee == instance or not (
                source := self._exposed.get(self._hosts.in_cluster(host))
            ):
                continue
            if draft.wire(instance, "services", source):
                inputs["after"] = [other for other in inputs.get("after", ()) if other != callee]
            elif is_address and "kind" not in draft.instances[instance]["args"]:
                draft.instances[instance]["args"]["wait"] = False
                draft.notes.append(
                    f"{name}: mentions {callee}, but a wire to it would create a cycle. The "
                    "workload has `wait: false` instead"
                )
        draft.instances[instance]["inputs"] = non_empty(inputs)
