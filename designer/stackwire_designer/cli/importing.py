"""The way in, from manifests or from a Compose file."""

import sys
from pathlib import Path

import click

from stackwire import Invalid
from stackwire.document.files import write_atomically
from stackwire_designer.cli.authoring import new_graph_file
from stackwire_designer.cli.command import Command
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.importing.compose.importer import import_compose
from stackwire_designer.importing.draft import Draft
from stackwire_designer.importing.importer import import_manifests
from stackwire_designer.importing.sources import Sources
from stackwire_designer.importing.writing import graph_text
from stackwire_designer.layout_file import Drawing, layout_file
from stackwire_designer.words import graph_name_for, inert
from stackwire_engine import Listener, SecretsFile
from stackwire_engine.tools.source import event_for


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
    with shown_progress() as listener:
        sources = Sources(lambda step: listener(event_for(step)))
        if helm_release:
            sources.add_release(helm_release, namespace, context)
        else:
            for file in files or "-":
                sources.add(file)
        draft = _drafted(sources, is_inlining=not separate)
        if context:
            draft.instances["cluster"]["args"] = {"context": context}
        _write(draft, path, listener)
    counts = {
        "instances": len(draft.instances),
        "files": len(draft.files),
        "secrets": len(draft.secrets),
    }
    written = ", ".join(f"{each} {word}" for word, each in counts.items() if each)
    advice = ["Name your context in its `cluster`."] * (not context)
    advice += ["To take over what is running, deploy with --adopt '*'."] * bool(sources.manifests)
    click.echo(inert("\n".join([*draft.notes, f"Wrote {path}: {written}.", " ".join(advice)])))


def _drafted(sources: Sources, *, is_inlining: bool) -> Draft:
    if not sources.compose_files:
        return import_manifests(sources, is_inlining=is_inlining)
    if sources.manifests:
        cause = f"{sources.compose_files[0][0]} is a Compose file, and there are manifests too"
        raise Invalid(cause, "Name the one or the others.")
    return import_compose(sources, is_inlining=is_inlining)


def _write(draft: Draft, path: Path, listener: Listener) -> None:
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
    write_atomically(layout_file(path), Drawing().text.encode())
    text = graph_text(graph_name_for(folder), draft.instances, draft.sections)
    write_atomically(path, text.encode())
