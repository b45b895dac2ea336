"""Makes a workload of each service, or one of the catalogue's servers."""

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
from stackwire_importers.compose import variables as stores
from stackwire_importers.compose import workloads as values
from stackwire_importers.compose.project import UNSET, ComposeProject, Service, as_list, unset
from stackwire_importers.compose.variables import Variables
from stackwire_importers.compose.workloads import Mounter, ports_of, settings_of
from stackwire_importers.draft import Args, Draft, Expression, graph_text, instance_name, non_empty
from stackwire_importers.manifests.wiring import HOST_WORDS
from stackwire_importers.sources import Sources

# MERGED stackwire_designer.importing.compose.hosts: Where a text names another service.


_HOST = re.compile(
    r"""(?:^|(?<=//)|(?<=[@,=\s"']))([A-Za-z][-.\w]*)(?::([0-9]{1,5})\b)?(?=$|[/,:?;\s"'])"""
)
_DEFAULT_PORTS = {"http://": 80, "https://": 443}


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
    """Return a text with each service's name as the cluster has it."""
    for found in reversed(_hosts_in(text, hosts, variable)):
        text = text[: found.start(1)] + hosts[found[1]] + text[found.end(1) :]
    return text


def _names_in(texts: Iterable[str], hosts: Iterable[str]) -> list[str]:
    """Return those of the names that stand in the texts, whether or not as hosts."""
    words = {found[1] for text in texts for found in _HOST.finditer(text)}
    return sorted(words.intersection(hosts))


def _hosts_in(text: str, hosts: Mapping[str, str], variable: str) -> list[re.Match[str]]:
    def is_meant(found: re.Match[str]) -> bool:
        is_in_a_url = text.endswith(("//", "@"), 0, found.start())
        return bool(found[2] or is_in_a_url or (found[0] == text and HOST_WORDS.search(variable)))

    return [found for found in _HOST.finditer(text) if found[1] in hosts and is_meant(found)]


# MERGED stackwire_designer.importing.compose.omissions: What a service says that a graph has no place for, and what to do about it.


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
    "network_mode": "Each pod has a network of its own; see `host_network` and `containers`",
    "labels": "If a proxy reads them, add a `route` instead",
    "logging": "The cluster collects what a container prints",
    "extra_hosts": "See the arg `dns`",
    "deploy.mode": "For a pod on each node, give it `kind: DaemonSet`",
    "deploy.resources.reservations.devices": "Ask for the device in `resources.limits`",
    "command": "Give the server's own settings as `settings`",
}
_DEFAULT_ADVICE = "If it matters, look for it in `stackwire units`"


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
            yield f"`{key}` is left out. {_ADVICE.get(key, _DEFAULT_ADVICE)}"
    if is_store and any("initdb" in str(each) for each in as_list(service.get("volumes"))):
        yield "its init scripts do not run. Make them a Job"


# MERGED stackwire_designer.importing.compose.importer: Makes a workload of each service, or one of the catalogue's servers.


def import_compose(sources: Sources, *, is_inlining: bool) -> Draft:
    project = ComposeProject.of(sources.compose_files)
    draft = Draft(is_inlining=is_inlining, notes=list(sources.notes))
    _Conversion(project, draft).convert()
    _declare_vars(draft)
    try:
        load_text(
            graph_text("trial", draft.instances, draft.sections), Path("graph.yaml").absolute()
        )
    except GraphError as error:
        causes = "\n".join(f"{project.file}: {each.cause}" for each in error.problems)
        raise Invalid(causes, "A cluster cannot take that. Change it, and import again.") from None
    return draft


class _Conversion:
    def __init__(self, project: ComposeProject, draft: Draft) -> None:
        self._project = project
        self._draft = draft
        self._mounter = Mounter(draft, project, self._renamed)
        with self._reading("services"):
            self._services = project.services()
        self._stores: dict[str, stores.ComposeStore] = {}
        self._hosts: dict[str, str] = {}
        """By each name under which Compose would find a service, its instance."""
        self._called: dict[str, list[_Mention]] = {}
        """By workload, where it names others."""
        self._exposed: dict[str, str] = {}
        """By workload, the instance that makes its service."""

    def convert(self) -> None:
        for name in self._services:
            if instance_name(name) in self._draft.instances:
                cause = f"{self._project.file}: the service {name!r} would be named like another"
                raise Invalid(cause, "Rename it.")
            self._draft.instances[instance_name(name)] = {}  # Services come first for their names.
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
        except values.UnsupportedValue as error:
            raise Invalid(f"{self._project.file}: {part}: {error}", "Change that.") from None
        except (LookupError, TypeError, ValueError, AttributeError):
            cause = f"{self._project.file}: a value under {part} has the wrong form"
            remedy = "See what `docker compose config` says. Set any variable in it in `.env`."
            raise Invalid(cause, remedy) from None

    def _classify(self, name: str, service: Service) -> None:
        networks = filter(None, service.get("networks", {}).values())
        aliases = [alias for each in networks for alias in each.get("aliases", ())]
        links = (link for each in self._services.values() for link in each.get("links", ()))
        aliases += [link.partition(":")[2] for link in links if link.startswith(f"{name}:")]
        hosts = {name, *aliases, *filter(None, map(service.get, ("container_name", "hostname")))}
        is_a_client = (
            "entrypoint" in service
            or stores.is_client_command(values.command_words(service.get("command")))
            or self._runs_once(name)
        )
        image = "" if is_a_client or "build" in service else service.get("image", "")
        environment = self._project.environment_of(service)
        settings = {key: self._project.revealed(text) for key, text in environment.items()}
        if store := stores.add_store(self._draft, name, image, hosts, settings):
            self._stores[name] = store
            store.connection()
        else:
            self._hosts |= dict.fromkeys(hosts, instance_name(name))
        self._draft.notes += [
            f"{name}: {it}" for it in _unsupported_key_notes(service, is_store=bool(store))
        ]

    def _add_workload(self, name: str, service: Service) -> None:
        instance = instance_name(name)
        written = self._project.environment_of(service)
        variables = Variables(self._project, self._stores.values(), written)
        commands = [values.command_words(service.get(key)) for key in ("entrypoint", "command")]
        entry_point, arguments = (
            variables.command(list(map(self._renamed, each))) for each in commands
        )
        if "entrypoint" in service and not entry_point:
            entry_point = arguments  # An empty one switches the image's off.
            arguments = []
        if probe := values.readiness_probe(service.get("healthcheck", {})):
            probe["command"] = variables.check(list(map(self._renamed, probe["command"])))
        env = variables.env(self._draft, instance, self._renamed)
        args = non_empty(
            {
                "kind": "Job" if self._runs_once(name) else None,
                "image": self._image(name, service),
                "command": entry_point,
                "args": arguments,
                "working_dir": service.get("working_dir"),
                "env": env,
                "ports": ports_of(self._draft, name, service),
                "probes": non_empty({"readiness": probe}),
                **settings_of(self._draft, name, service, runs_once=self._runs_once(name)),
                "service_links": False,  # Or a service `db` would set DB_PORT, to tcp://….
            }
        )
        connections = (
            it["connection"] for it in env.values() if isinstance(it, dict) and "connection" in it
        )
        inputs = {"cluster": "cluster"} | non_empty(
            {"connections": list(dict.fromkeys(connections))}
        )
        self._mounter.mount(name, service, args, inputs)
        if "volumes" in inputs and "kind" not in args:
            args["rollout"] = {"strategy": "Recreate"}  # Two pods must not write to it at once.
        body = {"unit": "k8s.workload", "inputs": inputs, "args": args}
        self._draft.instances[instance] = body
        configs = self._mounter.configs_of(service)
        texts = [("", text) for text in chain(*commands, configs)]
        self._called[instance] = [
            call
            for variable, text in (*written.items(), *texts)
            for call in _mentions_in(self._project.revealed(text), self._hosts, variable)
        ]
        self._note_stale_names(name, [*entry_point, *arguments, *map(self._renamed, configs)])
        if service.get("restart") == "no" and "kind" not in args and "ports" not in args:
            self._draft.notes.append(f"{name}: is kept running. If it ends, give it `kind: Job`")

    def _renamed(self, text: str, variable: str = "") -> str:
        return _with_hosts_renamed(text, self._hosts, variable)

    def _note_stale_names(self, name: str, texts: list[str]) -> None:
        """Say where a command or a config may name a service in a way that no longer works."""
        for host in _names_in(texts, self._hosts):
            if host != self._hosts[host]:
                self._draft.notes.append(
                    f"{name}: a command or config says {host}. As a host, that is now "
                    f"{self._hosts[host]}"
                )
        for store in self._stores.values():
            if hosts := _names_in(texts, store.hosts):
                self._draft.notes.append(
                    f"{name}: a command or config says {hosts[0]}, whose login is new. Have it "
                    f"read variables such as {{connection: {store.connection()}, value: user}}"
                )

    def _runs_once(self, name: str) -> bool:
        needs = (each.get("depends_on", {}).get(name) or {} for each in self._services.values())
        return any(each.get("condition") == "service_completed_successfully" for each in needs)

    def _image(self, name: str, service: Service) -> str:
        if "build" not in service:
            return str(service["image"])
        var = f"{instance_name(name)}_image".replace("-", "_")
        self._draft.notes.append(
            f"{name}: a cluster builds no image. Build and push it, then pass --var {var}=IMAGE"
        )
        return unset(var)

    def _wire(self, name: str, service: Service) -> None:
        draft = self._draft
        instance = instance_name(name)
        for needed in service.get("depends_on", {}):
            if needed not in self._services:
                cause = f"{self._project.file}: {name} depends on {needed!r}, which is no service"
                raise Invalid(cause, "Check its name.")
            store = self._stores.get(needed)
            if store and not draft.depends_on(instance, store.name):
                draft.notes.append(
                    f"{name}: no variable names {needed}, so it gets all of its parts as variables"
                )
                draft.wire(instance, "connections", store.connection())
            elif not store:
                draft.wire(instance, "after", instance_name(needed))

    def _wire_calls(self, name: str, _: Service) -> None:
        draft = self._draft
        instance = instance_name(name)
        inputs = draft.instances[instance]["inputs"]
        for callee in dict.fromkeys(call.instance for call in self._called[instance]):
            if callee == instance or callee not in self._exposed:
                continue
            if draft.wire(instance, "services", self._exposed[callee]):
                inputs["after"] = [each for each in inputs.get("after", ()) if each != callee]
            else:
                draft.instances[instance]["args"]["wait"] = False
                draft.notes.append(
                    f"{name}: names {callee}, which comes after it. Its pods are not waited for"
                )
        draft.instances[instance]["inputs"] = non_empty(inputs)

    def _expose(self, name: str, _: Service) -> None:
        """Give a workload the name by which others reach it."""
        instance = instance_name(name)
        args = self._draft.instances[instance]["args"]
        calls = [it for it in chain(*self._called.values()) if it.instance == instance and it.port]
        ports = [*args.get("ports", ()), *(it.port for it in calls if not it.is_port_implied)]
        if ports:
            args["ports"] = list(dict.fromkeys([*ports, *(it.port for it in calls)]))
        if "kind" in args:
            return
        # With no port known, its name leads straight to its pods, and so to any of their ports.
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
    """Turn each variable that has no value into a var of the graph."""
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
        draft.notes.append(f"These have no value yet, and take --var: {', '.join(names.values())}")
