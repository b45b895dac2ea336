"""Puts a graph, or what the state says is deployed, into the form that a revision has."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from stackwire import Instance, StackwireError
from stackwire.catalogue.references import Definition, reference_to
from stackwire.contract.wire import VALUE_PORT, map_wires
from stackwire.graph.model import is_overridden, open_args_of, particulars_of
from stackwire.graph.replay import texts_of
from stackwire.values.tree import leaves, map_leaves, to_tree
from stackwire_engine.inspect.status import recorded_args
from stackwire_engine.plan.exports import declared_exports
from stackwire_engine.revisions.archives import packed_definition
from stackwire_engine.session.session import DEPARTED_TIMEOUT, Session
from stackwire_engine.session.spec import content_of, without_digests
from stackwire_engine.state import codec
from stackwire_engine.state.record import Spec
from stackwire_engine.state.revisions import RememberedVar, ResolvedGraph, ResolvedInstance


class Resolving:
    """Resolves the instances of one session, and notes what must be kept along with them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.to_keep: dict[str, Path | bytes] = {}
        """By digest, the files and definitions that have been met."""

    def intended(self, ids: Iterable[str]) -> ResolvedGraph:
        """Return these instances as the graph has them, with its vars and exports."""
        session = self._session
        instances = {each: self._intended(session.instances[each]) for each in ids}
        has_flows = any(each.texts for each in instances.values())
        return ResolvedGraph(
            instances=instances,
            vars=self._vars(
                {name: use.yaml for name, use in particulars_of(self._session.graph).vars.items()}
            ),
            exports={name: str(wire) for name, wire in declared_exports(session).items()},
            texts=dict([self._texts]) if has_flows else {},
        )

    def recorded(self) -> ResolvedGraph:
        """Return the vars and the exports that are deployed, with no instance."""
        notebook = self._session.store.notebook
        declared = declared_exports(self._session)
        return ResolvedGraph(
            vars=self._vars(notebook.deployed_vars(self._session.store.records)),
            exports={
                name: str(declared[name]) for name in notebook.notes.exports if name in declared
            },
        )

    def as_recorded(self, instance_id: str, name: str, spec: Spec) -> ResolvedInstance:
        """Return an instance as its last run was asked for. Files that are the same are kept."""
        session = self._session
        present = session.instances.get(instance_id)
        files = {}

        def note_file(stored: dict[str, str]) -> None:
            if "path" in stored and "digest" in stored:
                files[stored["path"]] = stored["digest"]
                self._digest(Path(stored["path"]))

        codec.map_marked(spec.args, note_file)
        wires = dict(spec.wires)
        if VALUE_PORT in wires:
            wires[VALUE_PORT] = {wire: wire for wire in wires[VALUE_PORT]}
        return ResolvedInstance(
            name=name,
            unit=spec.unit,
            code=spec.code,
            args=without_digests(spec.args),
            wires=wires,
            protect=spec.protect,
            timeout=present.timeout if present else DEPARTED_TIMEOUT,
            is_overridden=bool(present and is_overridden(session.graph, present.name)),
            files=files,
        )

    def _intended(self, instance: Instance) -> ResolvedInstance:
        session = self._session
        args = to_tree(recorded_args(session, instance) or instance.args)
        # A lookup's files are credentials, such as a kubeconfig. They are never stored.
        paths = (
            [] if instance.unit.is_lookup else [it for it in leaves(args) if isinstance(it, Path)]
        )
        reference = reference_to(instance.unit)
        return ResolvedInstance(
            name=instance.name,
            unit=instance.unit.unit_type,
            code=session.code.of(instance.unit),
            args=map_leaves(args, codec.encode_reference),
            wires=map_wires(dict(instance.inputs), str),
            protect=instance.protect,
            timeout=instance.timeout,
            is_overridden=is_overridden(session.graph, instance.name),
            files={str(path): self._digest(path) for path in paths},
            definition=self._kept(reference) if isinstance(reference, Definition) else "",
            texts=self._texts[0] if open_args_of(instance) else "",
        )

    def _digest(self, path: Path) -> str:
        file = self._session.graph.path.parent / path.expanduser()
        with suppress(StackwireError):  # Its instance fails, and says so.
            digest = self._session.key.digest(content_of(file))
            self.to_keep[digest] = file
            return digest
        return ""

    def _kept(self, definition: Definition) -> str:
        content = packed_definition(definition)
        digest = self._session.key.digest(content)
        self.to_keep[digest] = content
        return digest

    def _vars(self, values: Mapping[str, str]) -> dict[str, RememberedVar]:
        instances = self._session.graph.instances
        uses = particulars_of(self._session.graph).vars
        users = {
            name: uses[name].users & instances.keys() if name in uses else () for name in values
        }
        return {
            name: RememberedVar(value=value, users=sorted(instances[it].id for it in users[name]))
            for name, value in values.items()
        }

    @cached_property
    def _texts(self) -> tuple[str, dict[str, object]]:
        texts = texts_of(self._session.graph)
        return self._session.key.digest(texts.model_dump_json().encode()), texts.model_dump()
