"""Makes a workload of each service, or one of the catalogue's servers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stackwire import GraphError, Invalid
from stackwire.document.writing import SPELT_NULL
from stackwire.graph.expressions.syntax import escaped
from stackwire.graph.load import load_text
from stackwire.values.tree import map_leaves
from stackwire_designer.importing.compose import values
from stackwire_designer.importing.compose.interpolation import UNSET, unset
from stackwire_designer.importing.compose.mounts import Mounter
from stackwire_designer.importing.compose.project import ComposeProject, Service, as_list, is_true
from stackwire_designer.importing.compose.stores import ComposedStore, store_of
from stackwire_designer.importing.compose.variables import (
    hosts_in,
    variables_of,
    with_hosts_renamed,
)
from stackwire_designer.importing.draft import Args, Draft, as_a_name, present
from stackwire_designer.importing.sources import Sources
from stackwire_designer.importing.writing import Expression, graph_text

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
    "command": "Give the server's own settings as `settings`",
}
_USUAL_ADVICE = "If it matters, look for it in `stackwire units`"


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
        self._mounter = Mounter(draft, project)
        with self._reading("services"):
            self._services = project.services()
        self._stores: dict[str, ComposedStore] = {}
        self._hosts: dict[str, str] = {}
        """By each name under which Compose would find a service, its instance."""
        self._called: dict[str, list[tuple[str, str | None]]] = {}
        """By workload, the instances that it names, each with the port."""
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
        # The same image with an entry point of its own is a client, such as one that migrates.
        is_own = "build" in service or "entrypoint" in service or self._runs_once(name)
        image = "" if is_own else service.get("image", "")
        settings = self._project.environment_of(service)
        if store := store_of(self._draft, name, image, hosts, settings):
            self._stores[name] = store
            store.connection()
            if any("initdb" in str(each) for each in as_list(service.get("volumes"))):
                self._draft.notes.append(f"{name}: its init scripts do not run. Make them a Job")
        else:
            self._hosts |= dict.fromkeys(hosts, as_a_name(name))
        for key in sorted(service.keys() - (_OF_EVERY_SERVICE if store else _OF_A_WORKLOAD)):
            if not key.startswith("x-"):
                advice = _ADVICE.get(key, _USUAL_ADVICE)
                self._draft.notes.append(f"{name}: `{key}` is left out. {advice}")

    def _add_workload(self, name: str, service: Service) -> None:
        instance = as_a_name(name)
        written = self._project.environment_of(service)
        command = [values.words(service.get(key)) for key in ("entrypoint", "command")]
        texts = [*written.items(), *(("", word) for each in command for word in each)]
        self._called[instance] = [
            (self._hosts[found[1]], found[2])
            for variable, text in texts
            for found in hosts_in(text, self._hosts, variable)
        ]
        environment = {key: with_hosts_renamed(it, self._hosts, key) for key, it in written.items()}
        env = variables_of(self._draft, instance, environment, self._stores.values())
        entry_point, arguments = (
            [with_hosts_renamed(it, self._hosts) for it in each] for each in command
        )
        args = present(
            {
                "kind": "Job" if self._runs_once(name) else None,
                "image": self._image(name, service),
                "command": entry_point,
                "args": arguments,
                "working_dir": service.get("working_dir"),
                "env": env,
                "ports": self._ports(name, service),
                "probes": present({"readiness": values.probe(service.get("healthcheck", {}))}),
                **self._settings(name, service),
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

    def _ports(self, name: str, service: Service) -> list[int | str]:
        published = [
            it for each in as_list(service.get("ports")) for it in values.container_ports(each)
        ]
        exposed = [
            it for each in as_list(service.get("expose")) for it in values.container_ports(each)
        ]
        if published:
            self._draft.notes.append(
                f"{name}: its ports are open only in the cluster. Use `stackwire port-forward`, "
                "or give it a `route`, or its service `external: true`"
            )
        return list(dict.fromkeys([*published, *exposed]))

    def _settings(self, name: str, service: Service) -> Args:
        user, _, group = service.get("user", "").replace("root", "0").partition(":")
        if user and not (user + group).isdecimal():
            self._draft.notes.append(
                f"{name}: `user` is left out. Give a number as `security.user`"
            )
            user = group = ""
        security = {
            "user": int(user) if user else None,
            "group": int(group) if group else None,
            "privileged": is_true(service.get("privileged")) or None,
            "read_only_root": is_true(service.get("read_only")) or None,
            "add_capabilities": [it.removeprefix("CAP_") for it in as_list(service.get("cap_add"))],
            "drop_capabilities": [
                it.removeprefix("CAP_") for it in as_list(service.get("cap_drop"))
            ],
        }
        replicas = service.get("deploy", {}).get("replicas", service.get("scale"))
        if service.get("profiles") and not self._runs_once(name):
            self._draft.notes.append(f"{name}: is only for a profile, and so has `replicas: 0`")
            replicas = "0"
        return {
            "replicas": None if replicas is None or self._runs_once(name) else int(replicas),
            "resources": values.resources(service),
            "security": present(security),
            "termination_grace": values.seconds(service.get("stop_grace_period")),
            "tty": is_true(service.get("tty")) or None,
            "stdin": is_true(service.get("stdin_open")) or None,
        }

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
        for callee in dict.fromkeys(callee for callee, _ in self._called[instance]):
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
        calls = (call for each in self._called.values() for call in each)
        named = [int(port) for callee, port in calls if callee == instance and port]
        if ports := list(dict.fromkeys([*args.get("ports", ()), *named])):
            args["ports"] = ports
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
