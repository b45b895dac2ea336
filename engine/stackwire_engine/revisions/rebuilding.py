"""Makes the graph of an earlier revision again, with today's secrets and today's code."""

import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from pydantic import ValidationError

from stackwire import Graph, Instance, Secret, StackwireError, Wire
from stackwire.catalogue.references import Definition, unit_at
from stackwire.contract.wire import map_wires, wires_in
from stackwire.graph.dag import cycles
from stackwire.graph.model import VarUse, catalogue_of, particulars_of
from stackwire.graph.replay import GraphTexts, replayed
from stackwire.values.tree import from_tree, leaves, to_tree
from stackwire_engine.reporting.events import Refused
from stackwire_engine.revisions import archives
from stackwire_engine.revisions.chronicle import Chronicle
from stackwire_engine.session.resolver import unit_in_the_state
from stackwire_engine.session.session import Session
from stackwire_engine.session.spec import content_of
from stackwire_engine.state import codec
from stackwire_engine.state.revisions import ResolvedGraph, ResolvedInstance
from stackwire_engine.system.locations import earlier_files_folder


class EarlierGraph:
    """A revision's graph, in which the `kept` instances are as they are now. They go by id."""

    def __init__(
        self, session: Session, chronicle: Chronicle, target: ResolvedGraph, kept: Collection[str]
    ) -> None:
        self._session = session
        self._chronicle = chronicle
        self._replays: dict[str, Graph] = {}
        self.resolved = self._with_sources(target, set(kept))
        self.faults: dict[str, str] = {}
        """The instances that cannot be made again, each with the cause. The graph lacks them."""
        self.caveats: dict[str, list[str]] = defaultdict(list)
        """What will not be as it was."""
        self._instances: dict[str, Instance] = {}
        for each, resolved in self.resolved.instances.items():
            try:
                instance = self._instance(each, resolved)
                if each not in kept:
                    self._require_its_secrets(instance)
                self._instances[each] = instance
            except (StackwireError, ValidationError) as error:
                self.faults[each] = str(error).partition("\n")[0]
        self.own_faults = dict(self.faults)
        """The same, without those that only read a faulty one."""
        self._drop_loose_ends()
        self._note_changed_code()

    def graph(self) -> Graph:
        present = self._session.graph
        names = self._names()

        def named(wire: Wire) -> Wire:
            return Wire(names[wire.instance], wire.output)

        instances = {
            names[each]: replace(it, name=names[each], inputs=map_wires(it.inputs, named))
            for each, it in self._instances.items()
        }
        exports = {name: _wire(text) for name, text in self.resolved.exports.items()}
        overridden = (each for each in names if self.resolved.instances[each].is_overridden)
        particulars = replace(
            particulars_of(present),
            open_vars=frozenset(),
            vars={
                name: VarUse(var.value, frozenset(names[it] for it in var.users if it in names))
                for name, var in self.resolved.vars.items()
            },
            exports={name: named(wire) for name, wire in exports.items() if wire.instance in names},
            overridden=frozenset(names[each] for each in overridden),
        )
        graph = replace(present, instances=instances, declared={}, _particulars=particulars)
        if cycle := next(iter(cycles(graph.dag)), None):
            cause = f"what is kept and what goes back would form a cycle: {' → '.join(cycle)}"
            raise Refused(cause, "Keep all of these, or none.")
        return graph

    @contextmanager
    def files(self) -> Iterator[dict[str, dict[Path, Path]]]:
        """Unpack the files that have changed since, away from the graph's folder.

        Yields, for each instance, where its paths are to be read instead.
        """
        folder = earlier_files_folder(self._session.backend.cli.run_mark)
        folder.mkdir(mode=0o700)
        try:
            found = {each: dict(self._earlier_files(each, folder)) for each in self._instances}
            yield {each: files for each, files in found.items() if files}
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _with_sources(self, target: ResolvedGraph, kept: set[str]) -> ResolvedGraph:
        """Return the graph with the kept instances, and with the newer ones that those read."""
        while True:
            graph = self._chronicle.with_deployed(target, kept)
            wires = (map_wires(each.wires, _wire) for each in graph.instances.values())
            read = {wire.instance for each in wires for wire in wires_in(each)}
            if not (missing := read - graph.instances.keys() - kept):
                return graph
            kept |= missing

    def _instance(self, instance_id: str, resolved: ResolvedInstance) -> Instance:
        session = self._session
        catalogue = catalogue_of(session.graph)
        if resolved.texts:
            replay = self._replay(resolved.texts).instances.values()
            base = next(each for each in replay if each.id == instance_id)
        else:
            definition = self._definition(resolved)
            unit = unit_at(definition) if definition else unit_in_the_state(session, resolved.unit)
            tree = codec.decode(resolved.args)
            from_tree(unit.Args, tree, catalogue.folders)  # Today's unit may refuse them.
            # Validation may respell a value, which would count as a change.
            args = unit.Args.model_construct(None, **tree)
            base = Instance(resolved.name, instance_id, unit, args, {}, False, resolved.timeout)
        record = session.store.records.get(instance_id)
        is_protected = session.is_protected(instance_id) or bool(record and record.intent.protect)
        inputs = map_wires(resolved.wires, _wire)
        return replace(base, inputs=inputs, protect=resolved.protect or is_protected)

    def _require_its_secrets(self, instance: Instance) -> None:
        for leaf in leaves(to_tree(instance.args)):
            if isinstance(leaf, Secret):
                self._session.keyring.resolve(leaf)

    def _replay(self, texts: str) -> Graph:
        if texts not in self._replays:
            session = self._session
            read_there = (it for it in self.resolved.instances.values() if it.texts in (texts, ""))
            definitions = {each.type: each for each in map(self._definition, read_there) if each}
            stored = GraphTexts.model_validate(self.resolved.texts[texts])
            graph = replayed(stored, definitions, session.graph)
            self._replays[texts] = session.location.redirected(graph)
        return self._replays[texts]

    def _definition(self, resolved: ResolvedInstance) -> Definition | None:
        content = self._chronicle.archive(resolved.definition)
        return archives.unpacked_definition(content) if content else None

    def _drop_loose_ends(self) -> None:
        while loose := {
            each: wire.instance
            for each, instance in self._instances.items()
            for wire in instance.wires()
            if wire.instance not in self._instances
        }:
            for each, source in loose.items():
                del self._instances[each]
                self.faults[each] = f"it reads {source}, which does not go back"

    def _note_changed_code(self) -> None:
        changed = {
            instance.unit.unit_type: each
            for each, instance in self._instances.items()
            if self._session.code.of(instance.unit) != self.resolved.instances[each].code
        }
        for unit_type, each in changed.items():
            caveat = f"the code of {unit_type} has changed since, and a rollback runs today's"
            self.caveats[each].append(caveat)

    def _names(self) -> dict[str, str]:
        """Return each instance's name. A kept one may have taken that of another since."""
        holders = {self.resolved.instances[each].name: each for each in self._instances}
        names = {each: name for name, each in holders.items()}
        return {each: names.get(each, f"{each}.earlier") for each in self._instances}

    def _earlier_files(self, instance_id: str, folder: Path) -> Iterator[tuple[Path, Path]]:
        session = self._session
        for written, digest in self.resolved.instances[instance_id].files.items():
            present = session.graph.path.parent / Path(written).expanduser()
            with suppress(StackwireError):
                if session.key.digest(content_of(present)) == digest:
                    continue
            if content := self._chronicle.archive(digest):
                # Its name may count, as that of a config map's file does.
                earlier = Path(mkdtemp(dir=folder), Path(os.path.normpath(present)).name)
                archives.unpack(content, earlier)
                yield Path(written), earlier
            else:
                caveat = f"the revision has no copy of {written}, so today's is used"
                self.caveats[instance_id].append(caveat)


def _wire(text: str) -> Wire:
    instance, _, output = text.partition(".")
    return Wire(instance, output)
