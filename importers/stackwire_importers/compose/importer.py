"""Converts each Compose service to a workload or a built-in server, and wires them together."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from stackwire import GraphError, Invalid
from stackwire.document.writing import EXPLICIT_NULL
from stackwire.graph.expand.expressions import escaped
from stackwire.graph.load import load_text
from stackwire.values.tree import map_leaves
from stackwire_importers.compose.builds import add_build
from stackwire_importers.compose.project import UNSET, ComposeProject, Service, as_list, unset
from stackwire_importers.compose.variables import (
    ComposeStore,
    Variables,
    add_store,
    is_client_command,
)
from stackwire_importers.compose.workloads import (
    Mounter,
    UnsupportedValue,
    command_words,
    ports_of,
    readiness_probe,
    settings_of,
)
from stackwire_importers.draft import (
    HOST_WORDS,
    Args,
    Draft,
    Expression,
    graph_text,
    instance_name,
    non_empty,
)
from stackwire_importers.sources import Sources

_HOST = re.compile(
    r"""(?:^|(?<=//)|(?<=[@,=\s"']))([A-Za-z][-.\w]*)(?::([0-9]{1,5})\b)?(?=$|[/,:?;\s"'])"""
)
_DEFAULT_PORTS = {"http://": 80, "https://": 443}

_COMMON_KEYS = {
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
_WORKLOAD_KEYS = {
    *_COMMON_KEYS,
    *("build", "command", "entrypoint", "working_dir", "user", "tmpfs", "secrets", "configs"),
    *("deploy", "scale", "cpus", "mem_limit", "mem_reservation", "stop_grace_period", "profiles"),
    *("cap_add", "cap_drop", "privileged", "read_only", "tty", "stdin_open"),
}
_ADVICE = {
    "network_mode": "Each pod has its own network; see the args `host_network` and `containers`",
    "labels": "If the labels configure a reverse proxy, add a `route` instead",
    "logging": "The cluster collects each container's output",
    "extra_hosts": "See the arg `dns`",
    "deploy.mode": "To run a pod on each node, set `kind: DaemonSet`",
    "deploy.resources.reservations.devices": "Request the device in `resources.limits`",
    "command": "Put the server's options in the arg `settings`",
}
_DEFAULT_ADVICE = "If you need it, look for an equivalent arg with `stackwire units`"


def import_compose(sources: Sources, *, is_inlining: bool, graph_folder: Path = Path()) -> Draft:
    project = ComposeProject.of(sources.compose_files)
    draft = Draft(is_inlining=is_inlining, notes=list(sources.notes))
    _Conversion(project, draft, graph_folder).convert()
    draft.notes = list(dict.fromkeys(draft.notes))
    _declare_vars(draft)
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


class _Conversion:
    def __init__(self, project: ComposeProject, draft: Draft, graph_folder: Path) -> None:
        self._project = project
        self._graph_folder = graph_folder
        self._draft = draft
        self._mounter = Mounter(draft, project, self._rename_hosts)
        with self._reading("services"):
            self._services = project.services()
        self._stores: dict[str, ComposeStore] = {}
        self._hosts: dict[str, str] = {}
        """The instance for each host name that a service has in Compose."""
        self._mentions: dict[str, list[_Mention]] = {}
        """For each workload, the services that its variables, commands and configs mention."""
        self._exposed: dict[str, str] = {}
        """For each workload, the instance that creates its Kubernetes Service."""

    def convert(self) -> None:
        for name in self._services:
            if instance_name(name) in self._draft.instances:
                cause = (
                    f"{self._project.file}: the service {name!r} would get the instance name "
                    f"{instance_name(name)!r}, which is already in use"
                )
                raise Invalid(cause, "Rename the service.")
            self._draft.instances[instance_name(name)] = {}  # Reserve the services' names first.
        for step in (
            self._classify,
            self._add_workload,
            self._expose,
            self._wire,
            self._wire_calls,
        ):
            for name, service in self._services.items():
                with self._reading(f"services.{name}"):
                    if step == self._classify or name not in self._stores:
                        step(name, service)

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except Invalid:
            raise
        except UnsupportedValue as error:
            raise Invalid(
                f"{self._project.file}: {part}: {error}", "Change that value, and import again."
            ) from None
        except (LookupError, TypeError, ValueError, AttributeError):
            cause = f"{self._project.file}: a value under {part} is missing or has the wrong format"
            remedy = (
                "Check the file with `docker compose config`, and set any variables it uses in "
                "`.env`."
            )
            raise Invalid(cause, remedy) from None

    def _classify(self, name: str, service: Service) -> None:
        networks = filter(None, service.get("networks", {}).values())
        aliases = [alias for network in networks for alias in network.get("aliases", ())]
        links = (link for other in self._services.values() for link in other.get("links", ()))
        aliases += [link.partition(":")[2] for link in links if link.startswith(f"{name}:")]
        hosts = {name, *aliases, *filter(None, map(service.get, ("container_name", "hostname")))}
        is_client = (
            "entrypoint" in service
            or is_client_command(command_words(service.get("command")))
            or self._runs_once(name)
        )
        image = "" if is_client or "build" in service else service.get("image", "")
        environment = self._project.environment_of(service)
        settings = {key: self._project.revealed(text) for key, text in environment.items()}
        if store := add_store(self._draft, name, image, hosts, settings):
            self._stores[name] = store
            store.connection()
        else:
            self._hosts |= dict.fromkeys(hosts, instance_name(name))
        self._draft.notes += [
            f"{name}: {note}" for note in _unsupported_key_notes(service, is_store=bool(store))
        ]

    def _add_workload(self, name: str, service: Service) -> None:
        instance = instance_name(name)
        written = self._project.environment_of(service)
        variables = Variables(self._project, self._stores.values(), written)
        commands = [command_words(service.get(key)) for key in ("entrypoint", "command")]
        entry_point, arguments = (
            variables.command(list(map(self._rename_hosts, command))) for command in commands
        )
        if "entrypoint" in service and not entry_point:
            entry_point = arguments  # An empty entrypoint disables the image's own.
            arguments = []
        if probe := readiness_probe(service.get("healthcheck", {})):
            probe["command"] = variables.probe_command(
                list(map(self._rename_hosts, probe["command"]))
            )
        env = variables.env(self._draft, instance, self._rename_hosts)
        built = self._built_image(name)
        args = non_empty(
            {
                "kind": "Job" if self._runs_once(name) else None,
                "image": None if built else self._image(name, service),
                "command": entry_point,
                "args": arguments,
                "working_dir": service.get("working_dir"),
                "env": env,
                "ports": ports_of(self._draft, name, service),
                "probes": non_empty({"readiness": probe}),
                **settings_of(self._draft, name, service, runs_once=self._runs_once(name)),
                "service_links": False,  # Otherwise a service `db` would set DB_PORT=tcp://….
            }
        )
        connections = (
            value["connection"]
            for value in env.values()
            if isinstance(value, dict) and "connection" in value
        )
        inputs = {"cluster": "cluster"} | non_empty(
            {"image": built, "connections": list(dict.fromkeys(connections))}
        )
        self._mounter.mount(name, service, args, inputs)
        if "volumes" in inputs and "kind" not in args:
            # Two pods must not write to the volume at once.
            args["rollout"] = {"strategy": "Recreate"}
        body = {"unit": "k8s.workload", "inputs": inputs, "args": args}
        self._draft.instances[instance] = body
        configs = self._mounter.configs_of(service)
        texts = [("", text) for text in chain(*commands, configs)]
        self._mentions[instance] = [
            call
            for variable, text in (*written.items(), *texts)
            for call in _mentions_in(self._project.revealed(text), self._hosts, variable)
        ]
        self._note_stale_names(name, [*entry_point, *arguments, *map(self._rename_hosts, configs)])
        if service.get("restart") == "no" and "kind" not in args and "ports" not in args:
            self._draft.notes.append(
                f"{name}: will be restarted whenever it exits. If it should run once, set `kind: "
                "Job`"
            )

    def _rename_hosts(self, text: str, variable: str = "") -> str:
        return _with_hosts_renamed(text, self._hosts, variable)

    def _note_stale_names(self, name: str, texts: list[str]) -> None:
        """Add a note if a command or config may use an outdated host name or credentials."""
        for host in _names_in(texts, self._hosts):
            if host != self._hosts[host]:
                self._draft.notes.append(
                    f"{name}: a command or config mentions {host}. If that is a host name, "
                    f"change it to {self._hosts[host]}"
                )
        for store in self._stores.values():
            if hosts := _names_in(texts, store.hosts):
                self._draft.notes.append(
                    f"{name}: a command or config mentions {hosts[0]}, which has new "
                    f"credentials. Read them from variables such as {{connection: "
                    f"{store.connection()}, value: user}}"
                )

    def _runs_once(self, name: str) -> bool:
        needs = (other.get("depends_on", {}).get(name) or {} for other in self._services.values())
        return any(need.get("condition") == "service_completed_successfully" for need in needs)

    def _built_image(self, name: str) -> str | None:
        """Return the instance that builds the service's image, which another service may name."""
        image = self._services[name].get("image")
        namesakes = (
            other
            for other, service in self._services.items()
            if image and service.get("image") == image
        )
        for builder in (name, *namesakes):
            if "build" in (service := self._services[builder]):
                return add_build(self._draft, self._project, builder, service, self._graph_folder)
        return None

    def _image(self, name: str, service: Service) -> str:
        if "build" not in service:
            return str(service["image"])
        var = f"{instance_name(name)}_image".replace("-", "_")
        self._draft.notes.append(
            f"{name}: only a local folder can be built. Build and push the image, then pass "
            f"--var {var}=IMAGE"
        )
        return unset(var)

    def _wire(self, name: str, service: Service) -> None:
        draft = self._draft
        instance = instance_name(name)
        for needed in service.get("depends_on", {}):
            if needed not in self._services:
                cause = (
                    f"{self._project.file}: the service {name} depends on {needed!r}, which is "
                    "not defined"
                )
                raise Invalid(cause, "Check the name under `depends_on`.")
            store = self._stores.get(needed)
            if store and not draft.depends_on(instance, store.name):
                draft.notes.append(
                    f"{name}: no variable refers to {needed}, so all connection details of "
                    f"{needed} are passed as variables"
                )
                draft.wire(instance, "connections", store.connection())
            elif not store:
                draft.wire(instance, "after", instance_name(needed))

    def _wire_calls(self, name: str, _: Service) -> None:
        draft = self._draft
        instance = instance_name(name)
        inputs = draft.instances[instance]["inputs"]
        for callee in dict.fromkeys(call.instance for call in self._mentions[instance]):
            if callee == instance or callee not in self._exposed:
                continue
            if draft.wire(instance, "services", self._exposed[callee]):
                inputs["after"] = [source for source in inputs.get("after", ()) if source != callee]
            else:
                draft.instances[instance]["args"]["wait"] = False
                draft.notes.append(
                    f"{name}: mentions {callee}, but a wire to it would create a cycle. The "
                    "workload has `wait: false` instead"
                )
        draft.instances[instance]["inputs"] = non_empty(inputs)

    def _expose(self, name: str, _: Service) -> None:
        """Give a workload a Kubernetes Service, so that other workloads can reach it by name."""
        instance = instance_name(name)
        args = self._draft.instances[instance]["args"]
        calls = [
            mention
            for mention in chain(*self._mentions.values())
            if mention.instance == instance and mention.port
        ]
        ports = [
            *args.get("ports", ()),
            *(mention.port for mention in calls if not mention.is_port_implied),
        ]
        if ports:
            args["ports"] = list(dict.fromkeys([*ports, *(mention.port for mention in calls)]))
        if "kind" in args:
            return
        # If no port is known, use a headless service, which reaches any port of the pods.
        settings: Args = {} if ports else {"headless": True}
        self._exposed[instance] = instance
        if self._draft.is_inlining:
            args["service"] = settings
        else:
            self._exposed[instance] = self._draft.fresh_name(instance, "service")
            self._draft.instances[self._exposed[instance]] = {
                "unit": "k8s.service",
                "inputs": {"workload": instance},
                "args": {"name": instance} | settings,
            }


def _declare_vars(draft: Draft) -> None:
    """Declare a graph var for each Compose variable that has no value."""
    names: dict[str, str] = {}

    def expression(text: str) -> Expression:
        pieces = UNSET.split(text)
        names.update({name: name.lstrip("_") or "value" for name in pieces[1::2]})
        pieces[::2] = map(escaped, pieces[::2])
        pieces[1::2] = (f"${{{{ vars.{names[name]} }}}}" for name in pieces[1::2])
        return Expression("".join(pieces))

    def filled(leaf: Any) -> Any:
        return expression(leaf) if isinstance(leaf, str) and UNSET.search(leaf) else leaf

    draft.instances = map_leaves(draft.instances, filled)
    draft.notes = [UNSET.sub(r"${\1}", note) for note in draft.notes]
    if names:
        draft.sections["vars"] = dict.fromkeys(names.values(), EXPLICIT_NULL)
        draft.notes.append(
            f"These vars have no value yet, so pass them with --var: {', '.join(names.values())}"
        )


class _Mention(NamedTuple):
    instance: str
    port: int | None
    is_port_implied: bool


def _mentions_in(text: str, hosts: Mapping[str, str], variable: str = "") -> list[_Mention]:
    calls = []
    for found in _hosts_in(text, hosts, variable):
        implied = (
            port
            for scheme, port in _DEFAULT_PORTS.items()
            if text.endswith(scheme, 0, found.start())
        )
        port = int(found[2]) if found[2] else next(implied, None)
        calls.append(_Mention(hosts[found[1]], port, is_port_implied=not found[2]))
    return calls


def _with_hosts_renamed(text: str, hosts: Mapping[str, str], variable: str = "") -> str:
    """Return a text with each Compose host name replaced by the service's name in the cluster."""
    for found in reversed(_hosts_in(text, hosts, variable)):
        text = text[: found.start(1)] + hosts[found[1]] + text[found.end(1) :]
    return text


def _names_in(texts: Iterable[str], hosts: Iterable[str]) -> list[str]:
    """Return the names from `hosts` that appear as words in the texts, in any role."""
    words = {found[1] for text in texts for found in _HOST.finditer(text)}
    return sorted(words.intersection(hosts))


def _hosts_in(text: str, hosts: Mapping[str, str], variable: str) -> list[re.Match[str]]:
    def is_used_as_host(found: re.Match[str]) -> bool:
        is_in_a_url = text.endswith(("//", "@"), 0, found.start())
        return bool(found[2] or is_in_a_url or (found[0] == text and HOST_WORDS.search(variable)))

    return [found for found in _HOST.finditer(text) if found[1] in hosts and is_used_as_host(found)]


def _unsupported_key_notes(service: Service, *, is_store: bool) -> Iterator[str]:
    keys = service.keys() - (_COMMON_KEYS if is_store else _WORKLOAD_KEYS)
    if not is_store:
        deploy = service.get("deploy", {})
        keys |= {f"deploy.{key}" for key in deploy.keys() - {"replicas", "resources"}}
        if "devices" in deploy.get("resources", {}).get("reservations", {}):
            keys.add("deploy.resources.reservations.devices")
        if deploy.get("mode") == "replicated":
            keys.remove("deploy.mode")
    for key in sorted(keys):
        if not key.startswith("x-"):
            yield f"`{key}` was left out. {_ADVICE.get(key, _DEFAULT_ADVICE)}"
    if is_store and any("initdb" in str(volume) for volume in as_list(service.get("volumes"))):
        yield "its init scripts were left out. Run them in a Job"
