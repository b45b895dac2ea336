"""The commands that run the importers: `add` generates units, and `import` generates a graph."""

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
from stackwire_designer.formatting import counted, escape_controls, graph_name_for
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

_MAX_LISTED_UNITS = 12

_add_flags = flags(
    click.option("--prefix", metavar="WORD", help="Start the generated unit types with this word."),
    click.option(
        "--graph",
        default=".",
        metavar="GRAPH",
        help="The graph to add the units to. Default: the current folder.",
    ),
    json_flag,
)


@click.group(cls=Group)
def add() -> None:
    """Generate typed units from a provider, CRDs or a Helm chart.

    Records the source in the graph file and writes the units to schemas/, which you should commit.
    Run the command again to upgrade the units.
    """


@add.command()
@click.argument("address", metavar="[NAMESPACE/NAME@VERSION]", required=False)
@click.option(
    "--plugin",
    metavar="NAME@VERSION",
    help="Use a native Pulumi provider instead of a Terraform provider.",
)
@click.option(
    "--releases",
    metavar="URL",
    help="With --plugin, the URL of the folder that holds the plugin's archives.",
)
@click.option(
    "--go-package",
    metavar="PATH@VERSION",
    help="With --plugin, the Go package to build the plugin from.",
)
@click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    help="Generate only this resource, such as aws_s3_bucket, plus those added earlier. May "
    "be repeated.",
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Generate all resources, even if --only was used earlier.",
)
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
    """Generate units from a Terraform or Pulumi provider.

    There is one unit for the provider's configuration, and one for each resource and data source.
    """
    if bool(address) == bool(plugin) or (address and (releases or go_package)):
        raise click.UsageError(
            "Pass either NAMESPACE/NAME@VERSION or --plugin. --releases and --go-package need "
            "--plugin."
        )
    if only and everything:
        raise click.UsageError("Pass either --only or --all, not both.")
    store = UnitStore(graph)
    wanted = Provider.terraform(address) if address else Provider.plugin(str(plugin))
    if wanted.name == KUBERNETES.name:
        raise Invalid(
            "the Kubernetes provider cannot be added, because Stackwire has built-in units for it",
            "Use k8s.manifest, or `stackwire add crds`.",
        )
    key = _checked_prefix(prefix or wanted.name)
    existing = _existing_source(store, key, wanted)
    names = [name.strip() for value in only for name in value.split(",")]
    if existing and names and not existing.only:
        remedy = "Leave out --only, or first remove the provider from `sources` in the graph file."
        raise Invalid(
            f"all of {wanted.name} has already been added, and --only cannot remove units", remedy
        )
    if existing and not everything:
        names = [*existing.only, *names]
    go_package = go_package or (
        existing.go_package if existing and existing.plugin == plugin else None
    )
    releases = releases or (existing.releases if existing and existing.plugin == plugin else None)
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
@click.option("--from-cluster", is_flag=True, help="Read all CRDs from the graph's cluster.")
@click.option(
    "--cluster",
    metavar="INSTANCE",
    help="With --from-cluster, the cluster to read if the graph has several.",
)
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
    """Generate a unit for each CRD in these files or folders.

    Units that were added earlier are kept.
    """
    if not (files or from_cluster) or ((cluster or env or sandbox) and not from_cluster):
        raise click.UsageError(
            "Pass CRD files or --from-cluster. --cluster, --env and --sandbox need --from-cluster."
        )
    store = UnitStore(graph)
    key = _checked_prefix(prefix or "crd")
    existing = store.source(key) or UnitSource(crds=[])
    if existing.crds is None:
        raise _prefix_in_use(key)
    documents = list(read_manifests(files, is_lenient=True))
    if from_cluster:
        loaded = store.valid_subgraph(environment_of(env, sandbox), given_vars())
        with progress_display() as emit:
            documents += crds_in_cluster(loaded, cluster, emit)
    paths = {*existing.crds, *(_relative_to_graph(store, file) for file in files)}
    source = UnitSource(crds=sorted(paths), from_cluster=from_cluster or existing.from_cluster)
    with _catching_deep_nesting():
        units = crd_units(documents, key, store.definitions(key).values())
    _print_add_result(store.put(key, source, units), as_json)


@add.command()
@click.argument("name", metavar="CHART")
@click.option(
    "--repository", "--repo", metavar="URL", help="The Helm repository that contains CHART."
)
@click.option("--version", help="The chart version to pin. Default: the newest.")
@_add_flags
def chart(
    name: str,
    repository: str | None,
    version: str | None,
    prefix: str | None,
    graph: str,
    as_json: bool,
) -> None:
    """Generate a unit for a Helm chart.

    CHART is a folder, an archive, an oci:// address, or a chart name in --repository.
    """
    store = UnitStore(graph)
    source = UnitSource(chart=name, repository=repository, version=version)
    if is_local(source):
        if version:
            raise click.UsageError(
                "--version does not apply to a local chart. Is --repository missing?"
            )
        source = UnitSource(chart=_relative_to_graph(store, Path(name)))
    with progress_display() as emit:
        helm = TOOLS["helm"].ensure(lambda step: emit(progress_event(step))).path
    with _catching_deep_nesting():
        source, unit = chart_unit(source, store.folder, _checked_prefix(prefix or "chart"), helm)
    _print_add_result(store.put(unit.type, source, [unit]), as_json)


@click.command("import", cls=Command)
@click.argument("files", metavar="FILE...", nargs=-1)
@click.option(
    "--output",
    "-o",
    "folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder to write the graph to.",
)
@click.option(
    "--separate",
    is_flag=True,
    help="Create separate instances for services and routes, instead of args of their workload.",
)
@click.option(
    "--helm-release", metavar="NAME", help="Import an installed Helm release instead of files."
)
@click.option(
    "--namespace", "-n", metavar="NAME", help="With --helm-release, the release's namespace."
)
@click.option("--context", metavar="NAME", help="The kubeconfig context of the graph's cluster.")
def import_(
    files: tuple[str, ...],
    folder: Path,
    separate: bool,
    helm_release: str | None,
    namespace: str | None,
    context: str | None,
) -> None:
    """Convert Kubernetes manifests, a kustomization or a Compose file to a graph.

    FILE is a file, a folder, or - for standard input.
    """
    path = new_graph_file(folder)
    if (helm_release and files) or (namespace and not helm_release):
        raise click.UsageError(
            "Pass either files or --helm-release. --namespace needs --helm-release."
        )
    if not (files or helm_release) and sys.stdin.isatty():
        raise click.UsageError("Pass files to import, or pipe manifests to standard input.")
    with progress_display() as listener:
        sources = Sources(lambda step: listener(progress_event(step)))
        if helm_release:
            sources.add_release(helm_release, namespace, context)
        else:
            for file in files or "-":
                sources.add(file)
        draft = _draft_graph(sources, folder, is_inlining=not separate)
        if context:
            draft.instances["cluster"]["args"] = {"context": context}
        _write_draft(draft, path, listener)
    counts = {
        "instance": len(draft.instances),
        "file": len(draft.files),
        "secret": len(draft.secrets),
    }
    written = ", ".join(counted(count, word) for word, count in counts.items() if count)
    advice = []
    if not context:
        advice.append("Set `context` on the instance `cluster` to your kubeconfig context.")
    if sources.manifests:
        advice.append("To take over objects that are already running, deploy with --adopt '*'.")
    lines = [*draft.notes, f"Wrote {path}: {written}.", " ".join(advice)]
    if draft.blockers:
        heading = "The graph will not work until you have done the following:"
        lines = [heading, *(f"  {blocker}" for blocker in draft.blockers), "", *lines]
    click.echo(escape_controls("\n".join(lines)))


def _checked_prefix(word: str) -> str:
    if "." in word:
        raise Invalid(f"the prefix {word!r} has a dot", "Pass a single word to --prefix.")
    return check_key(word)


def _provider_of(source: UnitSource) -> Provider | None:
    if source.plugin:
        origin = {"releases": source.releases or "", "go_package": source.go_package or ""}
        return Provider.plugin(source.plugin, **origin)
    return Provider.terraform(source.provider) if source.provider else None


def _existing_source(store: UnitStore, key: str, wanted: Provider) -> UnitSource | None:
    """Return the graph's `sources` entry under `key`. Raises if it is not for this provider."""
    existing = store.source(key)
    known = existing and _provider_of(existing)
    if existing and not (known and (known.name, known.address) == (wanted.name, wanted.address)):
        raise _prefix_in_use(key)
    return existing


def _prefix_in_use(key: str) -> Invalid:
    remedy = "Choose another --prefix, or remove that entry from `sources` in the graph file."
    return Invalid(f"the prefix '{key}' is already used by units from another source", remedy)


def _relative_to_graph(store: UnitStore, path: Path) -> str:
    return os.path.relpath(path.resolve(), store.folder.resolve())


@contextmanager
def _catching_deep_nesting() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise Invalid(
            "the schema is nested too deeply to generate units from it",
            "Check that the schema is valid.",
        ) from None


def _print_add_result(result: AddResult, as_json: bool) -> None:
    groups = {"new": result.new, "changed": result.changed, "removed": result.removed}
    broken = sorted({problem.instance for problem in result.broken if problem.instance})
    if as_json:
        problems = list(map(problem_json, result.broken))
        facts = {"file": str(result.file), "units": result.units, **groups, "broken": broken}
        print_json({"ok": True, **facts, "problems": problems})
        return
    count = len(result.units)
    click.echo(escape_controls(f"Wrote {result.file}, with {counted(count, 'unit')}. Commit it."))
    for title, names in groups.items():
        more = f" and {len(names) - _MAX_LISTED_UNITS:,} more" * (len(names) > _MAX_LISTED_UNITS)
        if names:
            click.echo(f"  {title}: {', '.join(names[:_MAX_LISTED_UNITS])}{more}")
    if result.broken:
        click.echo(escape_controls(f"\nThe new schema breaks {', '.join(broken) or 'the graph'}:"))
        click.echo(escape_controls("\n".join(map(str, result.broken))))


def _draft_graph(sources: Sources, folder: Path, *, is_inlining: bool) -> Draft:
    if not sources.compose_files:
        return import_manifests(sources, is_inlining=is_inlining)
    if sources.manifests:
        cause = (
            f"the Compose file {sources.compose_files[0][0]} cannot be imported together with "
            "manifests"
        )
        raise Invalid(cause, "Import the Compose file and the manifests separately.")
    return import_compose(sources, is_inlining=is_inlining, graph_folder=folder)


def _write_draft(draft: Draft, path: Path, listener: Listener) -> None:
    """Write the draft's files. The graph file is last, so that it exists only if all others do."""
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
