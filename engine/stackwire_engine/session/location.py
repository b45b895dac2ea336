"""Where an environment's state lies, and what else is kept beside the graph."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock
from urllib.parse import quote, unquote

from stackwire import Graph, Instance, ProviderSettings, StackwireError
from stackwire.contract.imported import ImportUnit
from stackwire.contract.wire import wires_in
from stackwire.document.files import write_atomically
from stackwire.graph.model import DEFAULT_ENVIRONMENT, graph_metadata_of, is_overridden
from stackwire_engine.reporting.events import Listener, Refused
from stackwire_engine.state.backend import Backend, FolderBackend
from stackwire_engine.state.lock import new_run_id
from stackwire_engine.state.metadata import MetadataStore
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.state.store import Store
from stackwire_engine.tools.catalogue import PULUMI
from stackwire_engine.tools.sources import progress_event

# MERGED stackwire_engine.state.home: Tells a folder of state that was moved from one that was copied.
# MERGED
# MERGED Two copies would delete each other's objects.


@dataclass(frozen=True)
class _MarkerContent:
    folder: Path
    inode: str | None
    """The folder's device and inode, which a rename keeps. Release 0.2.0 did not record them."""


@dataclass(frozen=True)
class LocationMarker:
    """A note in a folder of state that says where one environment's state in it was last used."""

    folder: Path
    graph: str
    environment: str

    def refuse_if_copy(self, state_id: str) -> None:
        flag = "" if self.environment == DEFAULT_ENVIRONMENT else f" --env {self.environment}"
        relocate = f"`stackwire relocate{flag}`"
        if original := self._original(state_id):
            raise Refused(
                f"this state is a copy of the one in {original.folder}, which is still there",
                f"To go on here instead, run {relocate}. For a deployment of its own, "
                f"delete {self.folder} and give its objects other names.",
            )
        if source := self._copied_from(state_id):
            raise Refused(
                f"the state in {self.folder} is a copy: it was last used in {source}, "
                "and the original may still be in use elsewhere",
                "Two copies would delete each other's objects. If this is the newest state, as "
                f"after a restore, a git clone or a move to another disk, run {relocate} "
                "and stop using any other copy. Otherwise, run the command where the original is.",
            )

    def settle(self, state_id: str) -> None:
        """Note that the state is here."""
        self._write(self.folder, state_id)

    def leave(self) -> None:
        """Drop the note, once there is no state left."""
        self._file.unlink(missing_ok=True)

    def relocate(self, state_id: str) -> Path | None:
        """Make this the state that counts, and the original a copy.

        Returns the folder that this state was copied from, if it is a copy.
        """
        source = self._copied_from(state_id)
        if original := self._original(state_id):
            original._write(self.folder, state_id)
        self.settle(state_id)
        return original.folder if original else source

    def _original(self, state_id: str) -> "LocationMarker | None":
        """Return the other folder that the note names, if the same state is still in it."""
        if note := self._note(state_id):
            there = replace(self, folder=note.folder)
            stacks = there.folder / ".pulumi/stacks" / self.graph
            with suppress(OSError):
                has_stacks = any(stacks.glob(f"{self.environment}.*.json"))
                if has_stacks and there._note(state_id) and not self._is_at(there.folder):
                    return there
        return None

    def _copied_from(self, state_id: str) -> Path | None:
        """Return where the state was last used, if this folder has another path and inode.

        The same path is enough, because CI restores its cache there as a new folder.
        """
        note = self._note(state_id)
        if not (note and note.inode) or self._is_at(note.folder):
            return None
        return None if note.inode == _inode_of(self.folder) else note.folder

    def _is_at(self, path: Path) -> bool:
        try:
            return path.samefile(self.folder)
        except OSError:
            return False

    @property
    def _file(self) -> Path:
        return self.folder / "homes" / f"{self.graph}.{self.environment}.json"

    def _note(self, state_id: str) -> _MarkerContent | None:
        """Return the note, unless it is missing, damaged or about another state."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            fields = dict(json.loads(self._file.read_bytes()))
            if fields["state"] == state_id:
                return _MarkerContent(Path(fields["folder"]), fields.get("inode"))
        return None

    def _write(self, folder: Path, state_id: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        fields = {"folder": str(folder), "state": state_id, "inode": _inode_of(folder)}
        content = json.dumps(fields).encode()
        if not self._file.exists() or self._file.read_bytes() != content:
            write_atomically(self._file, content)


def _inode_of(folder: Path) -> str:
    status = folder.stat()
    return f"{status.st_dev}:{status.st_ino}"


# MERGED stackwire_engine.session.state_location: Where an environment's state lies, and what else is kept beside the graph.


@dataclass(frozen=True)
class StateLocation:
    graph: Graph
    sandbox_id: str | None = None
    sandbox_key: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)
    """For the environment that programs run in."""
    redirected: Callable[[Graph], Graph] = lambda graph: graph
    """Points a graph at the sandbox."""
    accompanied: Callable[[Listener], AbstractContextManager[None]] = lambda _: nullcontext()
    """Reports what the sandbox does for a command that changes things, and waits for that."""

    def graph_to_run(self, store: Store) -> Graph:
        """Return the graph with the vars that only the state knows, pointed at where it runs."""
        graph = self.graph
        particulars = graph_metadata_of(graph)
        if particulars.unset_vars and particulars.with_deployed_vars:
            graph = particulars.with_deployed_vars(store.notebook.deployed_vars(store.records))
        return self.redirected(graph)

    def confined(self, graph: Graph) -> frozenset[str]:
        """Return the ids of the instances that may reach nothing but the sandbox."""
        instances = graph.instances.values() if self.sandbox_key else ()
        return frozenset(each.id for each in instances if not _has_explicit_target(graph, each))

    @property
    def home(self) -> Path:
        return self.graph.path.parent / ".stackwire"

    @property
    def cache(self) -> Path:
        return self.home / "cache" / f"{self.graph.name}.{self.graph.environment}"

    @property
    def runs(self) -> Path:
        return self.home / "runs" / f"{self.graph.name}.{self.graph.environment}"

    @property
    def state_folder(self) -> Path | None:
        """None for a remote backend."""
        if self.sandbox_id:
            return self.home / "sandbox" / self.sandbox_id
        if self.graph.backend is None:
            return self.home / "state"
        if self.graph.backend.startswith("file://"):
            written = Path(unquote(self.graph.backend.removeprefix("file://").partition("?")[0]))
            return (self.graph.path.parent / written.expanduser()).resolve()
        return None

    @property
    def url(self) -> str:
        return (
            f"file://{quote(str(self.state_folder))}"
            if self.state_folder
            else str(self.graph.backend)
        )

    @property
    def state_home(self) -> LocationMarker | None:
        folder = self.state_folder
        return LocationMarker(folder, self.graph.name, self.graph.environment) if folder else None

    def prepare(self) -> None:
        if not (ignore := self.home / ".gitignore").exists():
            write_atomically(ignore, b"*\n")
        # The state of an earlier sandbox describes a cluster that is gone.
        for folder in (self.home / "sandbox").glob("*") if self.sandbox_id else ():
            if folder != self.state_folder:
                shutil.rmtree(folder, ignore_errors=True)

    def remove_traces(self) -> None:
        """Remove what is kept beside the state of an environment that has none left."""
        for folder in (self.cache, self.runs):
            shutil.rmtree(folder, ignore_errors=True)
        if self.state_home:
            self.state_home.leave()


def _has_explicit_target(graph: Graph, instance: Instance) -> bool:
    """Whether the environment says where the instance may go.

    Of one that takes a provider's settings, only those say it.
    """
    ports = instance.unit.input_ports.values()
    wirings = [
        list(wires_in(instance.inputs.get(port.name)))
        for port in ports
        if issubclass(port.entity, ProviderSettings)
    ]
    if not wirings:
        return is_overridden(graph, instance.name)
    sources = (wire.instance for wires in wirings for wire in wires)
    return all(wirings) and all(is_overridden(graph, each) for each in sources)


# MERGED stackwire_engine.session.backends: Opens the backends that a command needs: its own, and those of the graphs it imports from.


@contextmanager
def open_backend(
    location: StateLocation, emit: Listener, *, runs_programs: bool
) -> Iterator[Backend]:
    """Open the state's backend, and fetch Pulumi if it takes that."""
    wanted = [PULUMI] if runs_programs or not location.state_folder else []
    tools = tuple(tool.ensure(lambda step: emit(progress_event(step))).path for tool in wanted)
    cli = PulumiCli(location.graph.name, location.url, Path(), new_run_id(), tools)
    try:
        if location.state_folder:
            yield FolderBackend(cli)
        else:
            with tempfile.TemporaryDirectory(prefix="stackwire-") as folder:
                yield Backend(cli.within(Path(folder)))
    except OSError as error:
        cause = f"{error.filename or location.url}: {error.strerror or error}"
        raise StackwireError(cause, "Put that right, and give the same command again.") from None


class Exporters:
    """The graphs that one imports from. The state of each is opened once, when it is needed."""

    def __init__(self, reader: StateLocation, emit: Listener, held: ExitStack) -> None:
        self._reader = reader
        self._emit = emit
        self._held = held
        self._notebooks: dict[tuple[str, str, str], MetadataStore] = {}
        self._lock = Lock()

    def notebook(self, source: ImportUnit.Args) -> MetadataStore:
        with self._lock:
            location = replace(self._reader, graph=self._graph(source))
            key = location.url, location.graph.name, source.environment
            if key not in self._notebooks:
                opening = open_backend(location, self._emit, runs_programs=False)
                backend = self._held.enter_context(opening)
                self._notebooks[key] = MetadataStore(backend, source.environment, backend.stacks())
            return self._notebooks[key]

    def _graph(self, source: ImportUnit.Args) -> Graph:
        reader = self._reader.graph
        load_exporter = graph_metadata_of(reader).load_exporter
        if source.graph and load_exporter:
            return load_exporter(source.graph, source.environment)
        if self._reader.sandbox_id:
            raise StackwireError(
                f"{source.backend} holds real state, which the sandbox does not read",
                "In the `sandbox` environment, import it with `graph: PATH`.",
            )
        return Graph(source.name or "", reader.path, source.environment, source.backend, {})
