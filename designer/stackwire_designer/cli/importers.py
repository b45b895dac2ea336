"""The commands that make units from schemas."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from stackwire import Invalid, Provider
from stackwire.contract.provider import KUBERNETES
from stackwire.document.files import write_atomically
from stackwire.graph.read.source import UnitSource, check_key
from stackwire.kit.manifests import read_manifests
from stackwire_designer.cli.authoring import new_graph_file
from stackwire_designer.cli.command import (
    Command,
    Group,
    environment_flags,
    environment_of,
    flags,
    given_vars,
    json_flag,
    print_json,
    problem_json,
)
from stackwire_designer.cli.progress import progress_display
from stackwire_designer.formatting import escape_controls, graph_name_for
from stackwire_designer.layout_file import SavedLayout, layout_file
from stackwire_engine import Listener, SecretsFile
from stackwire_engine.inspect.provider_schemas import schema_of
from stackwire_engine.tools.catalogue import TOOLS
from stackwire_engine.tools.sources import progress_event
from stackwire_importers.compose.importer import import_compose
from stackwire_importers.draft import Draft, graph_text
from stackwire_importers.manifests.importer import import_manifests
from stackwire_importers.schemas.charts import chart_unit, is_local
from stackwire_importers.schemas.crds import crd_units, crds_in_cluster
from stackwire_importers.schemas.providers import plugin_units, terraform_units
from stackwire_importers.schemas.store import AddResult, UnitStore
from stackwire_importers.sources import Sources

# MERGED stackwire_designer.cli.adding: The commands that make units from schemas.


_MAX_LISTED_UNITS = 12

_add_flags = flags(
    click.option("--prefix", metavar="WORD", help="Another first word for the units' types."),
    click.option("--graph", default=".", metavar="GRAPH", help="By default, the current folder's."),
    json_flag,
)


@click.group(cls=Group)
def add() -> None:
    """Make typed units of a provider, of CRDs or of a chart. Run it again to upgrade them.

    It notes the source in the graph and writes schemas/, which is to be committed.
    """


@add.command()
@click.argument("address", metavar="[NAMESPACE/NAME@VERSION]", required=False)
@click.option("--plugin", metavar="NAME@VERSION", help="A native Pulumi provider, instead.")
@click.option("--releases", metavar="URL", help="With --plugin: the folder of its archives.")
@click.option("--go-package", metavar="PATH@VERSION", help="With --plugin: what to build it from.")
@click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    help="Just this resource, like aws_s3_bucket, and those added before. May be repeated.",
)
@click.option("--all", "everything", is_flag=True, help="All, although --only was given before.")
@_add_flags
def provider(
    address: str | None,
    plugin: str | None,
    releases: str | None,
    go_package: str | None,
    only: tuple[str, ...],
    everything: bool,
    prefix: str | None,
    graph: str,
    as_json: bool,
) -> None:
    """Make units of a provider's settings, resources and data sources."""
    if bool(address) == bool(plugin) or (address and (releases or go_package)):
        raise click.UsageError("Give NAMESPACE/NAME@VERSION, or else --plugin with its options.")
    if only and everything:
        raise click.UsageError("Give --only or --all, not both.")
    store = UnitStore(graph)
    wanted = Provider.terraform(address) if address else Provider.plugin(str(plugin))
    if wanted.name == KUBERNETES.name:
        raise Invalid("Kubernetes has units already", "Use k8s.manifest, or `stackwire add crds`.")
    key = _checked_prefix(prefix or wanted.name)
    earlier = _existing_source(store, key, wanted)
    names = [name.strip() for each in only for name in each.split(",")]
    if earlier and names and not earlier.only:
        remedy = "Leave out --only, or remove that entry of `sources` first."
        raise Invalid(f"all of {wanted.name} has been added, and --only would drop none", remedy)
    if earlier and not everything:
        names = [*earlier.only, *names]
    go_package = go_package or (
        earlier.go_package if earlier and earlier.plugin == plugin else None
    )
    releases = releases or (earlier.releases if earlier and earlier.plugin == plugin else None)
    source = UnitSource(
        provider=address,
        plugin=plugin,
        releases=releases,
        go_package=go_package,
        only=sorted(set(names)),
    )
    wanted = _provider_of(source) or wanted
    with progress_display() as emit:
        schema = schema_of(wanted, source.only, store.folder, emit)
    with _catching_deep_nesting():
        if address:
            units = list(terraform_units(wanted, schema, key, source.only))
        else:
            units = list(plugin_units(wanted, schema.pulumi, key, source.only))
    _print_add_result(store.put(key, source, units), as_json)


@add.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--from-cluster", is_flag=True, help="All those of the graph's cluster.")
@click.option("--cluster", metavar="INSTANCE", help="With --from-cluster: which, of several.")
@environment_flags
@_add_flags
def crds(
    files: tuple[Path, ...],
    from_cluster: bool,
    cluster: str | None,
    env: str | None,
    sandbox: bool,
    prefix: str | None,
    graph: str,
    as_json: bool,
) -> None:
    """Make a unit of each CRD in these files or folders. Those added before stay."""
    if not (files or from_cluster) or ((cluster or env or sandbox) and not from_cluster):
        raise click.UsageError("Give files, or --from-cluster with its options.")
    store = UnitStore(graph)
    key = _checked_prefix(prefix or "crd")
    earlier = store.source(key) or UnitSource(crds=[])
    if earlier.crds is None:
        raise _prefix_in_use(key)
    documents = list(read_manifests(files, is_lenient=True))
    if from_cluster:
        loaded = store.valid_subgraph(environment_of(env, sandbox), given_vars())
        with progress_display() as emit:
            documents += crds_in_cluster(loaded, cluster, emit)
    paths = {*earlier.crds, *(_relative_to_graph(store, each) for each in files)}
    source = UnitSource(crds=sorted(paths), from_cluster=from_cluster or earlier.from_cluster)
    with _catching_deep_nesting():
        units = crd_units(documents, key, store.definitions(key).values())
    _print_add_result(store.put(key, source, units), as_json)


@add.command()
@click.argument("name", metavar="CHART")
@click.option("--repository", "--repo", metavar="URL", help="The repository that has CHART.")
@click.option("--version", help="By default, the newest. The one that is found is pinned.")
@_add_flags
def chart(
    name: str,
    repository: str | None,
    version: str | None,
    prefix: str | None,
    graph: str,
    as_json: bool,
) -> None:
    """Make a unit of a chart: a folder, an archive, an oci:// address, or a repository's."""
    store = UnitStore(graph)
    source = UnitSource(chart=name, repository=repository, version=version)
    if is_local(source):
        if version:
            raise click.UsageError("A local chart takes no --version. Is --repository missing?")
        source = UnitSource(chart=_relative_to_graph(store, Path(name)))
    with progress_display() as emit:
        helm = TOOLS["helm"].ensure(lambda step: emit(progress_event(step))).path
    with _catching_deep_nesting():
        source, unit = chart_unit(source, store.folder, _checked_prefix(prefix or "chart"), helm)
    _print_add_result(store.put(unit.type, source, [unit]), as_json)


def _checked_prefix(word: str) -> str:
    if "." in word:
        raise Invalid(f"the prefix {word!r} has a dot", "Give one word.")
    return check_key(word)


def _provider_of(source: UnitSource) -> Provider | None:
    if source.plugin:
        origin = {"releases": source.releases or "", "go_package": source.go_package or ""}
        return Provider.plugin(source.plugin, **origin)
    return Provider.terraform(source.provider) if source.provider else None


def _existing_source(store: UnitStore, key: str, wanted: Provider) -> UnitSource | None:
    """Return the source that is being upgraded. Raises if the key is another's."""
    earlier = store.source(key)
    known = earlier and _provider_of(earlier)
    if earlier and not (known and (known.name, known.address) == (wanted.name, wanted.address)):
        raise _prefix_in_use(key)
    return earlier


def _prefix_in_use(key: str) -> Invalid:
    remedy = "Choose another --prefix, or remove that entry of `sources`."
    return Invalid(f"the units that begin with '{key}' are made from something else", remedy)


def _relative_to_graph(store: UnitStore, path: Path) -> str:
    return os.path.relpath(path.resolve(), store.folder.resolve())


@contextmanager
def _catching_deep_nesting() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise Invalid("the schema is nested too deeply", "Check that it is whole.") from None


def _print_add_result(done: AddResult, as_json: bool) -> None:
    groups = {"new": done.new, "changed": done.changed, "removed": done.removed}
    broken = sorted({each.instance for each in done.broken if each.instance})
    if as_json:
        problems = list(map(problem_json, done.broken))
        facts = {"file": str(done.file), "units": done.units, **groups, "broken": broken}
        print_json({"ok": True, **facts, "problems": problems})
        return
    count = len(done.units)
    click.echo(
        escape_controls(f"Wrote {done.file}, with {count:,} unit{'s' * (count != 1)}. Commit it.")
    )
    for title, names in groups.items():
        more = f" and {len(names) - _MAX_LISTED_UNITS:,} more" * (len(names) > _MAX_LISTED_UNITS)
        if names:
            click.echo(f"  {title}: {', '.join(names[:_MAX_LISTED_UNITS])}{more}")
    if done.broken:
        click.echo(escape_controls(f"\nThe new schema breaks {', '.join(broken) or 'the graph'}:"))
        click.echo(escape_controls("\n".join(map(str, done.broken))))


# MERGED stackwire_designer.cli.importing: The way in, from manifests or from a Compose file.


@click.command("import", cls=Command)
@click.argument("files", metavar="FILE...", nargs=-1)
@click.option(
    "--output",
    "-o",
    "folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="Where to write the graph.",
)
@click.option(
    "--separate", is_flag=True, help="Keep services and routes as instances of their own."
)
@click.option("--helm-release", metavar="NAME", help="In place of files: an installed release.")
@click.option("--namespace", "-n", metavar="NAME", help="Of that release.")
@click.option(
    "--context", metavar="NAME", help="The kubeconfig's context, for the graph's cluster."
)
def import_(
    files: tuple[str, ...],
    folder: Path,
    separate: bool,
    helm_release: str | None,
    namespace: str | None,
    context: str | None,
) -> None:
    """Turn manifests, a kustomization or a Compose file into a graph. FILE is a file, a folder, or
    - for standard input.
    """
    path = new_graph_file(folder)
    if (helm_release and files) or (namespace and not helm_release):
        raise click.UsageError("Give files, or --helm-release with its --namespace.")
    if not (files or helm_release) and sys.stdin.isatty():
        raise click.UsageError("Give files, or pipe manifests in.")
    with progress_display() as listener:
        sources = Sources(lambda step: listener(progress_event(step)))
        if helm_release:
            sources.add_release(helm_release, namespace, context)
        else:
            for file in files or "-":
                sources.add(file)
        draft = _draft_graph(sources, is_inlining=not separate)
        if context:
            draft.instances["cluster"]["args"] = {"context": context}
        _write_draft(draft, path, listener)
    counts = {
        "instances": len(draft.instances),
        "files": len(draft.files),
        "secrets": len(draft.secrets),
    }
    written = ", ".join(f"{each} {word}" for word, each in counts.items() if each)
    advice = ["Name your context in its `cluster`."] * (not context)
    advice += ["To take over what is running, deploy with --adopt '*'."] * bool(sources.manifests)
    click.echo(
        escape_controls("\n".join([*draft.notes, f"Wrote {path}: {written}.", " ".join(advice)]))
    )


def _draft_graph(sources: Sources, *, is_inlining: bool) -> Draft:
    if not sources.compose_files:
        return import_manifests(sources, is_inlining=is_inlining)
    if sources.manifests:
        cause = f"{sources.compose_files[0][0]} is a Compose file, and there are manifests too"
        raise Invalid(cause, "Name the one or the others.")
    return import_compose(sources, is_inlining=is_inlining)


def _write_draft(draft: Draft, path: Path, listener: Listener) -> None:
    """Write the graph's file last, so that a folder with one has all the rest."""
    folder = path.parent
    secrets = SecretsFile(path, on_event=listener)
    for name, content in draft.files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != content:
            raise Invalid(f"{folder / name} already exists", "Choose another folder.")
    if draft.secrets and secrets.path.exists():
        raise Invalid(f"{secrets.path} already exists", "Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, secret in draft.secrets.items():
        secrets.set(name, secret.reveal())
    for name, content in draft.files.items():
        write_atomically(folder / name, content)
    write_atomically(layout_file(path), SavedLayout().text.encode())
    text = graph_text(graph_name_for(folder), draft.instances, draft.sections)
    write_atomically(path, text.encode())
