"""The commands that make units from schemas."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from stackwire import Invalid, Provider
from stackwire.contract.provider import KUBERNETES
from stackwire.graph.unit_sources import UnitSource, check_key
from stackwire.kit.documents import read_manifests
from stackwire_designer.adding.charts import chart_unit, is_local
from stackwire_designer.adding.cluster_crds import crds_in_cluster
from stackwire_designer.adding.crds import crd_units
from stackwire_designer.adding.plugins import plugin_units
from stackwire_designer.adding.shelving import Addition, Shelf
from stackwire_designer.adding.terraform import terraform_units
from stackwire_designer.cli.command import (
    Group,
    environment_flags,
    environment_of,
    flags,
    given_vars,
    json_flag,
    print_json,
    problem_json,
)
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.words import inert
from stackwire_engine.inspect.provider_schemas import schema_of
from stackwire_engine.tools.catalogue import TOOLS
from stackwire_engine.tools.source import event_for

_MOST_NAMED = 12

_common = flags(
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
@_common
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
    shelf = Shelf(graph)
    wanted = Provider.terraform(address) if address else Provider.plugin(str(plugin))
    if wanted.name == KUBERNETES.name:
        raise Invalid("Kubernetes has units already", "Use k8s.manifest, or `stackwire add crds`.")
    key = _prefix(prefix or wanted.name)
    earlier = _earlier(shelf, key, wanted)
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
    with shown_progress() as emit:
        schema = schema_of(wanted, source.only, shelf.folder, emit)
    with _unless_too_deep():
        if address:
            units = list(terraform_units(wanted, schema, key, source.only))
        else:
            units = list(plugin_units(wanted, schema.pulumi, key, source.only))
    _report(shelf.put(key, source, units), as_json)


@add.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--from-cluster", is_flag=True, help="All those of the graph's cluster.")
@click.option("--cluster", metavar="INSTANCE", help="With --from-cluster: which, of several.")
@environment_flags
@_common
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
    shelf = Shelf(graph)
    key = _prefix(prefix or "crd")
    earlier = shelf.source(key) or UnitSource(crds=[])
    if earlier.crds is None:
        raise _taken(key)
    documents = list(read_manifests(files, is_lenient=True))
    if from_cluster:
        loaded = shelf.sound_part(environment_of(env, sandbox), given_vars())
        with shown_progress() as emit:
            documents += crds_in_cluster(loaded, cluster, emit)
    paths = {*earlier.crds, *(_from_the_graph(shelf, each) for each in files)}
    source = UnitSource(crds=sorted(paths), from_cluster=from_cluster or earlier.from_cluster)
    with _unless_too_deep():
        units = crd_units(documents, key, shelf.definitions(key).values())
    _report(shelf.put(key, source, units), as_json)


@add.command()
@click.argument("name", metavar="CHART")
@click.option("--repository", "--repo", metavar="URL", help="The repository that has CHART.")
@click.option("--version", help="By default, the newest. The one that is found is pinned.")
@_common
def chart(
    name: str,
    repository: str | None,
    version: str | None,
    prefix: str | None,
    graph: str,
    as_json: bool,
) -> None:
    """Make a unit of a chart: a folder, an archive, an oci:// address, or a repository's."""
    shelf = Shelf(graph)
    source = UnitSource(chart=name, repository=repository, version=version)
    if is_local(source):
        if version:
            raise click.UsageError("A local chart takes no --version. Is --repository missing?")
        source = UnitSource(chart=_from_the_graph(shelf, Path(name)))
    with shown_progress() as emit:
        helm = TOOLS["helm"].ensure(lambda step: emit(event_for(step))).path
    with _unless_too_deep():
        source, unit = chart_unit(source, shelf.folder, _prefix(prefix or "chart"), helm)
    _report(shelf.put(unit.type, source, [unit]), as_json)


def _prefix(word: str) -> str:
    if "." in word:
        raise Invalid(f"the prefix {word!r} has a dot", "Give one word.")
    return check_key(word)


def _provider_of(source: UnitSource) -> Provider | None:
    if source.plugin:
        origin = {"releases": source.releases or "", "go_package": source.go_package or ""}
        return Provider.plugin(source.plugin, **origin)
    return Provider.terraform(source.provider) if source.provider else None


def _earlier(shelf: Shelf, key: str, wanted: Provider) -> UnitSource | None:
    """Return the source that is being upgraded. Raises if the key is another's."""
    earlier = shelf.source(key)
    known = earlier and _provider_of(earlier)
    if earlier and not (known and (known.name, known.address) == (wanted.name, wanted.address)):
        raise _taken(key)
    return earlier


def _taken(key: str) -> Invalid:
    remedy = "Choose another --prefix, or remove that entry of `sources`."
    return Invalid(f"the units that begin with '{key}' are made from something else", remedy)


def _from_the_graph(shelf: Shelf, path: Path) -> str:
    return os.path.relpath(path.resolve(), shelf.folder.resolve())


@contextmanager
def _unless_too_deep() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise Invalid("the schema is nested too deeply", "Check that it is whole.") from None


def _report(done: Addition, as_json: bool) -> None:
    groups = {"new": done.new, "changed": done.changed, "removed": done.removed}
    broken = sorted({each.instance for each in done.broken if each.instance})
    if as_json:
        problems = list(map(problem_json, done.broken))
        facts = {"file": str(done.file), "units": done.units, **groups, "broken": broken}
        print_json({"ok": True, **facts, "problems": problems})
        return
    count = len(done.units)
    click.echo(inert(f"Wrote {done.file}, with {count:,} unit{'s' * (count != 1)}. Commit it."))
    for title, names in groups.items():
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        if names:
            click.echo(f"  {title}: {', '.join(names[:_MOST_NAMED])}{more}")
    if done.broken:
        click.echo(inert(f"\nThe new schema breaks {', '.join(broken) or 'the graph'}:"))
        click.echo(inert("\n".join(map(str, done.broken))))
