"""The `render` command, which converts a graph to Kubernetes manifests or a diagram."""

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
@instances_option("--only", "Include only this instance. May be repeated.")
@click.option(
    "--output",
    "-o",
    "folder",
    metavar="DIR",
    type=_folder,
    help="Write one file per instance to this folder.",
)
@click.option("--show-secrets", is_flag=True, help="Include the values of Secrets.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["yaml", "mermaid", "dot"]),
    default="yaml",
    help="yaml prints manifests. mermaid and dot print a diagram.",
)
def render(
    graph: str,
    env: str | None,
    sandbox: bool,
    only: tuple[str, ...],
    folder: Path | None,
    show_secrets: bool,
    output_format: str,
) -> None:
    """Print the graph's Kubernetes manifests, in an order that can be applied. Works offline."""
    loaded = load_graph(graph, env, sandbox)
    if output_format != "yaml":
        if only or folder or show_secrets:
            raise click.UsageError(
                "--only, --output and --show-secrets only work with --format yaml."
            )
        click.echo(
            (exports.mermaid if output_format == "mermaid" else exports.dot)(loaded), nl=False
        )
        return
    rendering = render_graph(loaded, only, show_secrets=show_secrets)
    if rendering.failures:
        raise StackwireError(
            "\n".join(f"{name}: {cause}" for name, cause in rendering.failures.items())
        )
    for line in warning_lines(rendering.warnings.items()):
        click.echo(line, err=True)
    all_manifests = [
        manifest for manifests in rendering.manifests.values() for manifest in manifests
    ]
    secret_names = [
        manifest["metadata"]["name"] for manifest in all_manifests if manifest["kind"] == "Secret"
    ]
    if secret_names and not show_secrets:
        click.echo(
            escape_controls(
                f"These Secrets have no values without --show-secrets: {', '.join(secret_names)}"
            ),
            err=True,
        )
    if folder is None:
        click.echo(exports.manifests_text(all_manifests), nl=False)
        return
    files = {
        folder / f"{name.replace('/', '.')}.yaml": manifests
        for name, manifests in rendering.manifests.items()
        if manifests
    }
    generated = {
        file for file in folder.glob("*.yaml") if file.read_bytes().startswith(_HEADER.encode())
    }
    for file in files.keys() - generated:
        if file.exists():
            raise Invalid(
                f"{file} was not written by `stackwire render`, so it will not be overwritten",
                "Choose another --output folder.",
            )
    for file, manifests in files.items():
        write_atomically(
            file,
            (_HEADER + exports.manifests_text(manifests)).encode(),
            0o600 if show_secrets else 0o644,
        )
    for stale in () if only else generated - files.keys():
        stale.unlink()
    click.echo(escape_controls(f"Wrote {len(files)} files to {folder}."))
