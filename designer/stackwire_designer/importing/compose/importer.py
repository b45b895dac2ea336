"""Makes a workload of each service, or one of the catalogue's servers."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from stackwire import GraphError, Invalid
from stackwire.document.writing import SPELT_NULL
from stackwire.graph.expressions.syntax import escaped
from stackwire.graph.load import load_text
from stackwire.values.tree import map_leaves
from stackwire_designer.importing.compose import stores, values
from stackwire_designer.importing.compose.hosts import (
    Mention,
    calls_in,
    with_hosts_renamed,
    words_among,
)
from stackwire_designer.importing.compose.interpolation import UNSET, unset
from stackwire_designer.importing.compose.mounts import Mounter
from stackwire_designer.importing.compose.omissions import omissions
from stackwire_designer.importing.compose.project import ComposeProject, Service
from stackwire_designer.importing.compose.settings import ports_of, settings_of
from stackwire_designer.importing.compose.variables import Variables
from stackwire_designer.importing.draft import Args, Draft, as_a_name, present
from stackwire_designer.importing.sources import Sources
from stackwire_designer.importing.writing import Expression, graph_text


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
        self._stores: dict[str, stores.ComposedStore] = {}
        self._hosts: dict[str, str] = {}
        """By each name under which Compose would find a service, its instance."""
        self._called: dict[str, list[Mention]] = {}
        """By workload, where it names others."""
        self._exposed: dict[str, str] = {}
        """By workload, the instance that makes its service."""

    def convert(self) -> None:
        for name in self._services:
            if as_a_name(name) in self._draft.instances:
                cause = f"{self._project.file}: the service {name!r} would be named like another"
                raise Invalid(cause, "Rename it.")
            self._draft.instances[as_a_name(name)] = {}  # Services come first for their names.
        for step in (self._learn, self._add_workload, self._expose, self._wire, self._wire_calls):
            for name, service in self._services.items():
                with self._reading(f"services.{name}"):
                    if step == self._learn or name not in self._stores:
                        step(name, service)

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except Invalid:
            raise
        except values.Unfit as error:
            raise Invalid(f"{self._project.file}: {part}: {error}", "Change that.") from None
        except (LookupError, TypeError, ValueError, AttributeError):
            cause = f"{self._project.file}: a value under {part} has the wrong form"
            remedy = "See what `docker compose config` says. Set any variable in it in `.env`."
            raise Invalid(cause, remedy) from None

    def _learn(self, name: str, service: Service) -> None:
        networks = filter(None, service.get("networks", {}).values())
        aliases = [alias for each in networks for alias in each.get("aliases", ())]
        links = (link for each in self._services.values() for link in each.get("links", ()))
        aliases += [link.partition(":")[2] for link in links if link.startswith(f"{name}:")]
        hosts = {name, *aliases, *filter(None, map(service.get, ("container_name", "hostname")))}
        is_a_client = (
            "entrypoint" in service
            or stores.is_a_client(values.words(service.get("command")))
            or self._runs_once(name)
        )
        image = "" if is_a_client or "build" in service else service.get("image", "")
        environment = self._project.environment_of(service)
        settings = {key: self._project.revealed(text) for key, text in environment.items()}
        if store := stores.store_of(self._draft, name, image, hosts, settings):
            self._stores[name] = store
            store.connection()
        else:
            self._hosts |= dict.fromkeys(hosts, as_a_name(name))
        self._draft.notes += [f"{name}: {it}" for it in omissions(service, is_a_store=bool(store))]

    def _add_workload(self, name: str, service: Service) -> None:
        instance = as_a_name(name)
        written = self._project.environment_of(service)
        variables = Variables(self._project, self._stores.values(), written)
        commands = [values.words(service.get(key)) for key in ("entrypoint", "command")]
        entry_point, arguments = (
            variables.command(list(map(self._renamed, each))) for each in commands
        )
        if "entrypoint" in service and not entry_point:
            entry_point = arguments  # An empty one switches the image's off.
            arguments = []
        if probe := values.probe(service.get("healthcheck", {})):
            probe["command"] = variables.check(list(map(self._renamed, probe["command"])))
        env = variables.env(self._draft, instance, self._renamed)
        args = present(
            {
                "kind": "Job" if self._runs_once(name) else None,
                "image": self._image(name, service),
                "command": entry_point,
                "args": arguments,
                "working_dir": service.get("working_dir"),
                "env": env,
                "ports": ports_of(self._draft, name, service),
                "probes": present({"readiness": probe}),
                **settings_of(self._draft, name, service, runs_once=self._runs_once(name)),
                "service_links": False,  # Or a service `db` would set DB_PORT, to tcp://….
            }
        )
        connections = (
            it["connection"] for it in env.values() if isinstance(it, dict) and "connection" in it
        )
        inputs = {"cluster": "cluster"} | present({"connections": list(dict.fromkeys(connections))})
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
            for call in calls_in(self._project.revealed(text), self._hosts, variable)
        ]
        self._note_stale_names(name, [*entry_point, *arguments, *map(self._renamed, configs)])
        if service.get("restart") == "no" and "kind" not in args and "ports" not in args:
            self._draft.notes.append(f"{name}: is kept running. If it ends, give it `kind: Job`")

    def _renamed(self, text: str, variable: str = "") -> str:
        return with_hosts_renamed(text, self._hosts, variable)

    def _note_stale_names(self, name: str, texts: list[str]) -> None:
        """Say where a command or a config may name a service in a way that no longer works."""
        for host in words_among(texts, self._hosts):
            if host != self._hosts[host]:
                self._draft.notes.append(
                    f"{name}: a command or config says {host}. As a host, that is now "
                    f"{self._hosts[host]}"
                )
        for store in self._stores.values():
            if hosts := words_among(texts, store.hosts):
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
        var = f"{as_a_name(name)}_image".replace("-", "_")
        self._draft.notes.append(
            f"{name}: a cluster builds no image. Build and push it, then pass --var {var}=IMAGE"
        )
        return unset(var)

    def _wire(self, name: str, service: Service) -> None:
        draft = self._draft
        instance = as_a_name(name)
        for needed in service.get("depends_on", {}):
            if needed not in self._services:
                cause = f"{self._project.file}: {name} depends on {needed!r}, which is no service"
                raise Invalid(cause, "Check its name.")
            store = self._stores.get(needed)
            if store and not draft.reads(instance, store.name):
                draft.notes.append(
                    f"{name}: no variable names {needed}, so it gets all of its parts as variables"
                )
                draft.wire(instance, "connections", store.connection())
            elif not store:
                draft.wire(instance, "after", as_a_name(needed))

    def _wire_calls(self, name: str, _: Service) -> None:
        draft = self._draft
        instance = as_a_name(name)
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
        draft.instances[instance]["inputs"] = present(inputs)

    def _expose(self, name: str, _: Service) -> None:
        """Give a workload the name by which others reach it."""
        instance = as_a_name(name)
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
        draft.sections["vars"] = dict.fromkeys(names.values(), SPELT_NULL)
        draft.notes.append(f"These have no value yet, and take --var: {', '.join(names.values())}")
