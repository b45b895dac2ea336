"""The commands for the embedded cluster."""

from pathlib import Path

import click

from stackwire_designer.cli.command import Group, json_flag, print_json
from stackwire_designer.cli.progress import shown_progress
from stackwire_engine.sandbox import control
from stackwire_engine.tools.catalogue import KUBECTL
from stackwire_engine.tools.source import event_for


@click.group(cls=Group)
def sandbox() -> None:
    """Control the embedded cluster: real Kubernetes, on this machine, with no route out."""


@sandbox.command()
@click.option(
    "--no-node", is_flag=True, help="Start only the control plane, as for a user who is not root."
)
@click.option(
    "--no-policies", is_flag=True, help="Store network policies, and do not enforce them."
)
@json_flag
def up(no_node: bool, no_policies: bool, as_json: bool) -> None:
    """Start it, unless it is up."""
    with shown_progress() as listener:
        layout = control.up(
            lambda step: listener(event_for(step)), node=not no_node, policies=not no_policies
        ).layout
    if as_json:
        print_json(
            {
                "ok": True,
                "kubeconfig": str(layout.kubeconfig),
                "node": layout.has_node,
                "ports": layout.ports,
            }
        )
        return
    click.echo(f"The sandbox is up. Its kubeconfig is {layout.kubeconfig}")
    ports = ", ".join(f"{name} {port}" for name, port in layout.ports.items())
    click.echo(f"On 127.0.0.1: {ports}" if layout.has_node else control.NO_NODE)


@sandbox.command()
def down() -> None:
    """Stop it, and delete all that it holds."""
    click.echo("The sandbox is down." if control.down() else "The sandbox was not up.")


@sandbox.command()
def kubeconfig() -> None:
    """Print the path of its kubeconfig."""
    click.echo(control.Sandbox.require().layout.kubeconfig)


@sandbox.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
def exec_command(command: tuple[str, ...]) -> None:
    """Run a command in the cluster's network, with its kubeconfig and kubectl."""
    running = control.Sandbox.require()
    with shown_progress() as listener:
        KUBECTL.ensure(lambda step: listener(event_for(step)))
    running.exec(command, lambda _: None)


@sandbox.command()
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
def load(files: tuple[Path, ...]) -> None:
    """Load image archives (OCI, or from `docker save`), and apply manifests or folders of them,
    such as CRDs.
    """
    with shown_progress() as listener:
        control.Sandbox.require().load(files, lambda step: listener(event_for(step)))
    click.echo(f"Loaded {len(files)} into the sandbox.")
