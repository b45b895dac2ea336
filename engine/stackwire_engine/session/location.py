"""Locates an environment's state and opens its backend, and those of the graphs it imports from."""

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
from stackwire.contract.wire import wires_in
from stackwire.document.files import write_atomically
from stackwire.graph.model import DEFAULT_ENVIRONMENT, graph_metadata_of, is_overridden
from stackwire_engine.reporting.events import Listener, Refused
from stackwire_engine.state.backend import Backend, FolderBackend, remote_backend
from stackwire_engine.state.lock import new_run_id
from stackwire_engine.state.metadata import MetadataStore
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.state.store import Store
from stackwire_engine.tools.catalogue import PULUMI
from stackwire_engine.tools.sources import progress_event


@dataclass(frozen=True)
class _MarkerContent:
    folder: Path
    inode: str | None
    """The folder's device and inode, which survive a rename. Release 0.2.0 did not record them."""


@dataclass(frozen=True)
class LocationMarker:
    """A file in a local state folder that records where an environment's state was last used.

    The marker distinguishes a moved state folder from a copied one. Two copies of a state would
    delete each other's objects.
    """

    folder: Path
    graph: str
    environment: str

    def refuse_if_copy(self, state_id: str) -> None:
        flag = "" if self.environment == DEFAULT_ENVIRONMENT else f" --env {self.environment}"
        relocate = f"`stackwire relocate{flag}`"
        if original := self._original(state_id):
            raise Refused(
                f"this state is a copy of the one in {original.folder}, which is still there",
                f"To use this copy instead of the original, run {relocate}. To start a separate "
                f"deployment, delete {self.folder} and give the graph's objects other names.",
            )
        if source := self._copied_from(state_id):
            raise Refused(
                f"the state in {self.folder} is a copy: it was last used in {source}, "
                "and the original may still be in use elsewhere",
                "Two copies would delete each other's objects. If this is the newest state, as "
                f"after a restore, a git clone or a move to another disk, run {relocate} "
                "and stop using any other copy. Otherwise, run the command where the original is.",
            )

    def mark_current(self, state_id: str) -> None:
        """Record that the state is now used from this folder."""
        self._write(self.folder, state_id)

    def delete(self) -> None:
        """Delete the marker file. Call this when the environment has no state left."""
        self._file.unlink(missing_ok=True)

    def relocate(self, state_id: str) -> Path | None:
        """Mark this folder's state as authoritative, and the original state as a copy.

        Returns the folder that this state was copied from, or None if it is not a copy.
        """
        source = self._copied_from(state_id)
        if original := self._original(state_id):
            original._write(self.folder, state_id)
        self.mark_current(state_id)
        return original.folder if original else source

    def _original(self, state_id: str) -> "LocationMarker | None":
        """Return the marker of the folder that this state was copied from, if it is still there."""
        if content := self._read(state_id):
            other = replace(self, folder=content.folder)
            stacks = other.folder / ".pulumi/stacks" / self.graph
            with suppress(OSError):
                has_stacks = any(stacks.glob(f"{self.environment}.*.json"))
                if has_stacks and other._read(state_id) and not self._is_at(other.folder):
                    return other
        return None

    def _copied_from(self, state_id: str) -> Path | None:
        """Return where the state was last used, if this folder's path and inode both differ.

        An unchanged path does not count as a copy, because CI restores its cache to the same path
        with a new inode.
        """
        content = self._read(state_id)
        if not (content and content.inode) or self._is_at(content.folder):
            return None
        return None if content.inode == _inode_of(self.folder) else content.folder

    def _is_at(self, path: Path) -> bool:
        try:
            return path.samefile(self.folder)
        except OSError:
            return False

    @property
    def _file(self) -> Path:
        return self.folder / "homes" / f"{self.graph}.{self.environment}.json"

    def _read(self, state_id: str) -> _MarkerContent | None:
        """Read the marker file. Return None if it is missing, damaged or about another state."""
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


@dataclass(frozen=True)
class StateLocation:
    """Where an environment's state, cache and run history are stored."""

    graph: Graph
    sandbox_id: str | None = None
    sandbox_key: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)
    """Extra environment variables for the units' programs."""
    redirected: Callable[[Graph], Graph] = lambda graph: graph
    """Returns the graph redirected to the sandbox. Outside the sandbox, it changes nothing."""
    while_writing: Callable[[Listener], AbstractContextManager[None]] = lambda _: nullcontext()
    """A context around each command that writes: reports the sandbox's work, and waits for it."""

    def graph_to_run(self, store: Store) -> Graph:
        """Return the graph to run, with deployed values for unset vars, and sandbox redirection."""
        graph = self.graph
        graph_metadata = graph_metadata_of(graph)
        if graph_metadata.unset_vars and graph_metadata.with_deployed_vars:
            graph = graph_metadata.with_deployed_vars(store.metadata.deployed_vars(store.records))
        return self.redirected(graph)

    def confined(self, graph: Graph) -> frozenset[str]:
        """Return the ids of the instances that must not reach anything outside the sandbox."""
        instances = graph.instances.values() if self.sandbox_key else ()
        return frozenset(
            instance.id for instance in instances if not _has_explicit_target(graph, instance)
        )

    @property
    def home(self) -> Path:
        return self.graph.path.parent / ".stackwire"

    @property
    def runs(self) -> Path:
        return self.home / "runs" / f"{self.graph.name}.{self.graph.environment}"

    @property
    def state_folder(self) -> Path | None:
        """The local folder that holds the state, or None for a remote backend."""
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
    def location_marker(self) -> LocationMarker | None:
        folder = self.state_folder
        return LocationMarker(folder, self.graph.name, self.graph.environment) if folder else None

    def prepare(self) -> None:
        if not (ignore := self.home / ".gitignore").exists():
            write_atomically(ignore, b"*\n")
        # Release 0.2.0 kept copies of stacks here, which may hold old secrets.
        shutil.rmtree(self.home / "cache", ignore_errors=True)
        # The state of an earlier sandbox describes a cluster that is gone.
        for folder in (self.home / "sandbox").glob("*") if self.sandbox_id else ():
            if folder != self.state_folder:
                shutil.rmtree(folder, ignore_errors=True)

    def remove_local_files(self) -> None:
        """Delete the run history and location marker of a destroyed environment."""
        shutil.rmtree(self.runs, ignore_errors=True)
        if self.location_marker:
            self.location_marker.delete()


@contextmanager
def open_backend(
    location: StateLocation, emit: Listener, *, runs_programs: bool
) -> Iterator[Backend]:
    """Open the state's backend, and download the Pulumi CLI if it is needed."""
    wanted = [PULUMI] if runs_programs or not location.state_folder else []
    tools = tuple(tool.ensure(lambda step: emit(progress_event(step))).path for tool in wanted)
    cli = PulumiCli(location.graph.name, location.url, Path(), new_run_id(), tools)
    try:
        if location.state_folder:
            yield FolderBackend(cli)
        else:
            with tempfile.TemporaryDirectory(prefix="stackwire-") as folder:
                yield remote_backend(cli.within(Path(folder)))
    except OSError as error:
        cause = f"{error.filename or location.url}: {error.strerror or error}"
        raise StackwireError(cause, "Fix that error, and run the command again.") from None


class Exporters:
    """Gives access to the state of the graphs that this graph imports from.

    Each exporting graph's backend is opened once, on first use.
    """

    def __init__(self, importer: StateLocation, emit: Listener, resources: ExitStack) -> None:
        self._importer = importer
        self._emit = emit
        self._resources = resources
        self._metadata_stores: dict[tuple[str, str, str], MetadataStore] = {}
        self._lock = Lock()

    def metadata(self, exporter: Graph, environment: str) -> MetadataStore:
        with self._lock:
            location = replace(self._importer, graph=exporter)
            key = location.url, exporter.name, environment
            if key not in self._metadata_stores:
                opening = open_backend(location, self._emit, runs_programs=False)
                backend = self._resources.enter_context(opening)
                self._metadata_stores[key] = MetadataStore(backend, environment, backend.stacks())
            return self._metadata_stores[key]


def _inode_of(folder: Path) -> str:
    status = folder.stat()
    return f"{status.st_dev}:{status.st_ino}"


def _has_explicit_target(graph: Graph, instance: Instance) -> bool:
    """Whether the environment's overrides say explicitly where the instance deploys to.

    If the instance has inputs for provider settings, only overrides of those settings count.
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
    return all(wirings) and all(is_overridden(graph, source) for source in sources)
