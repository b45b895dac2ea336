"""The command `dev`: deploys to the sandbox at every saved file, and follows the logs."""

import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from threading import Event, Lock, Thread

import click
import watchfiles

from stackwire import Graph, StackwireError
from stackwire.graph.model import catalogue_of, secret_files
from stackwire.values.tree import leaves, to_tree
from stackwire_designer.cli.command import (
    INTERRUPTED,
    Command,
    error_text,
    graph_argument,
    load_graph,
    parallel_flag,
    var_flag,
)
from stackwire_designer.cli.progress import PlainProgress
from stackwire_designer.formatting import escape_controls, outcome_report
from stackwire_designer.log_following import LogFollower
from stackwire_engine import Engine
from stackwire_engine.views import HealthWatch

_COLOURS = ("cyan", "magenta", "blue", "green", "yellow")
_LOCK_TIMEOUT_SECONDS = 600


@click.command(cls=Command)
@graph_argument
@var_flag
@parallel_flag
@click.option("--sandbox", is_flag=True, hidden=True, expose_value=False)
def dev(graph: str, parallel: int | None) -> int:
    """Deploy to the sandbox, follow the logs, and redeploy whenever a file is saved.

    Ctrl-C ends the command, and leaves the application running.
    """
    start = Path(graph).absolute()
    if not start.exists():
        load_graph(graph, None, True)  # Raises the usual error.
    with suppress(KeyboardInterrupt), closing(_Watcher()) as watcher, closing(_Logs()) as logs:
        watcher.watch({start if start.is_dir() else start.parent})
        was_ok = False
        while True:
            was_ok = _deploy(graph, parallel, watcher, logs, is_quiet=was_ok)
            watcher.wait_for_change()
    click.echo("\nThe application keeps running. `stackwire sandbox stop` stops it.", err=True)
    return INTERRUPTED


def _deploy(
    path: str, parallel: int | None, watcher: "_Watcher", logs: "_Logs", *, is_quiet: bool
) -> bool:
    """Deploy once, and return whether that succeeded. With `is_quiet`, report only changes."""
    try:
        graph = load_graph(path, None, True)
        watcher.watch(set(_paths_of(graph)))
        listener = PlainProgress().on_event
        engine = Engine(
            graph, parallel=parallel, on_event=listener, lock_timeout=_LOCK_TIMEOUT_SECONDS
        )
        outcome = engine.run()
        if is_quiet and outcome.ok and not outcome.has_changes:
            return True
        click.echo(outcome_report(outcome))
        logs.follow(graph)
    except StackwireError as error:
        click.echo(error_text(error), err=True)
        outcome = None
    is_ok = bool(outcome and outcome.ok)
    hint = "Watching for changes." if is_ok else "Save a file to try again."
    click.echo(click.style(f"{hint} Press Ctrl-C to quit.", dim=True), err=True)
    return is_ok


def _paths_of(graph: Graph) -> Iterator[Path]:
    """Yield the graph's folders, and the files and folders that its args name."""
    folder = graph.path.parent
    yield from (folder, *catalogue_of(graph).folders, *secret_files(graph))
    for instance in graph.instances.values():
        for leaf in () if instance.unit.is_lookup else leaves(to_tree(instance.args)):
            if isinstance(leaf, Path):
                yield folder / leaf.expanduser()


class _Watcher:
    """Watches files in the background, so that a change during a deploy is not missed."""

    def __init__(self) -> None:
        self._changed = Event()
        self._stopping = Event()
        self._threads: dict[Path, Thread] = {}

    def watch(self, paths: set[Path]) -> None:
        """Also watch these paths. Returns once changes to them are noticed."""
        for path in sorted(path.resolve() for path in paths):
            # Editors replace a file when they save it, so its folder is watched.
            folder = next(filter(Path.is_dir, (path, *path.parents)))
            is_covered = any(map(path.is_relative_to, self._threads))
            if not is_covered:
                started = Event()
                self._threads[path] = Thread(target=self._run, args=[folder, path, started])
                self._threads[path].start()
                started.wait()

    def wait_for_change(self) -> None:
        self._changed.wait()
        self._changed.clear()

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads.values():
            thread.join()

    def _run(self, folder: Path, path: Path, started: Event) -> None:
        is_source = watchfiles.DefaultFilter(
            ignore_dirs=[".stackwire", *watchfiles.DefaultFilter.ignore_dirs]
        )
        changes = watchfiles.watch(
            folder,
            watch_filter=None,
            recursive=folder == path,
            stop_event=self._stopping,
            rust_timeout=100,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        try:
            for batch in changes:
                started.set()
                files = ((kind, Path(name)) for kind, name in batch)
                inside = ((kind, file) for kind, file in files if file.is_relative_to(path))
                if any(is_source(kind, str(file.relative_to(folder))) for kind, file in inside):
                    self._changed.set()
        except (OSError, RuntimeError) as error:
            click.echo(escape_controls(f"Changes to {path} are not noticed: {error}"), err=True)
        finally:
            started.set()


class _Logs:
    """Prints the logs of all pods of a graph, each line after its instance's name."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._watch: HealthWatch | None = None
        self._instances: dict[str, str] = {}
        """The instance of each pod, by the pod's name."""
        self._follower = LogFollower(self._print)

    def follow(self, graph: Graph) -> None:
        """Follow the instances that are deployed now. Logs that are already open stay open."""
        watch = HealthWatch(graph, lambda _: None, self._refresh)
        watch.wait_for_reports()
        with self._lock:
            earlier = self._watch
            self._watch = watch
        if earlier:
            earlier.close()
        self._refresh()

    def close(self) -> None:
        with self._lock:
            watch = self._watch
            self._watch = None
            self._follower.follow(())
        if watch:
            watch.close()

    def _refresh(self) -> None:
        with self._lock:
            healths = self._watch.now().items() if self._watch else ()
            members = [(name, member) for name, health in healths for member in health.members]
            self._instances |= {member.name: name for name, member in members}
            self._follower.follow(member for _, member in members)

    def _print(self, pod: str, line: str) -> None:
        name = self._instances[pod]
        width = max(map(len, list(self._instances.values())))
        label = click.style(
            f"{name:{width}} |", fg=_COLOURS[zlib.crc32(name.encode()) % len(_COLOURS)]
        )
        with suppress(OSError):
            click.echo(f"{label} {escape_controls(line)}")
