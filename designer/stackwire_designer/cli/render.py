"""The way back out, to manifests or to a diagram."""

from pathlib import Path

import click

from stackwire import Invalid, StackwireError
from stackwire.document.files import write_atomically
from stackwire_designer import exports
from stackwire_designer.cli.command import (
    Command,
    environment_flags,
    graph_argument,
    instances_option,
    load_graph,
)
from stackwire_designer.formatting import escape_controls, warning_lines
from stackwire_engine import render as render_graph

_HEADER = "# Written by `stackwire render`.\n"
_folder = click.Path(file_okay=False, path_type=Path)


@click.command(cls=Command)
@graph_argument
@environment_flags
@instances_option("--only", "Just this instance. May be repeated.")
@click.option(
    "--output",
    "-o",
    "folder",
    metavar="DIR",
    type=_folder,
    help="Write a file for each instance, there.",
)
@click.option("--show-secrets", is_flag=True, help="Give Secrets their values.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["yaml", "mermaid", "dot"]),
    default="yaml",
    help="Or a diagram.",
)
def render(
    graph: str,
    env: str | None,
    sandbox: bool,
    only: tuple[str, ...],
    folder: Path | None,
    show_secrets: bool,
    form: str,
) -> None:
    """Print the graph's manifests, in an order in which they can be applied. Works offline."""
    loaded = load_graph(graph, env, sandbox)
    if form != "yaml":
        if only or folder or show_secrets:
            raise click.UsageError("A diagram is of the whole graph, and goes to standard output.")
        click.echo((exports.mermaid if form == "mermaid" else exports.dot)(loaded), nl=False)
        return
    rendering = render_graph(loaded, only, show_secrets=show_secrets)
    if rendering.failures:
        raise StackwireError(
            "\n".join(f"{name}: {cause}" for name, cause in rendering.failures.items())
        )
    for line in warning_lines(rendering.warnings.items()):
        click.echo(line, err=True)
    everything = [each for manifests in rendering.manifests.values() for each in manifests]
    if not show_secrets and (
        bare := [each["metadata"]["name"] for each in everything if each["kind"] == "Secret"]
    ):
        click.echo(
            escape_controls(
                f"These Secrets have no values without --show-secrets: {', '.join(bare)}"
            ),
            err=True,
        )
    if folder is None:
        click.echo(exports.manifests_text(everything), nl=False)
        return
    files = {
        folder / f"{name.replace('/', '.')}.yaml": manifests
        for name, manifests in rendering.manifests.items()
        if manifests
    }
    own = {file for file in folder.glob("*.yaml") if file.read_bytes().startswith(_HEADER.encode())}
    for file in files.keys() - own:
        if file.exists():
            raise Invalid(
                f"{file} exists, and was not written by this command", "Choose another folder."
            )
    for file, manifests in files.items():
        write_atomically(
            file,
            (_HEADER + exports.manifests_text(manifests)).encode(),
            0o600 if show_secrets else 0o644,
        )
    for stale in () if only else own - files.keys():
        stale.unlink()
    click.echo(escape_controls(f"Wrote {len(files)} files to {folder}."))
