"""The commands for the local machine: `sandbox` and its subcommands, and `doctor`."""

import sys
from pathlib import Path

import click

from stackwire_designer.cli.command import Command, Group, json_flag, print_json
from stackwire_designer.cli.progress import progress_display
from stackwire_designer.formatting import format_columns
from stackwire_engine.secrets.age import key_origin, own_identities
from stackwire_engine.system import tools_folder
from stackwire_engine.tools.catalogue import CONTROL_PLANE_TOOLS, ENGINE_TOOLS, KUBECTL, NODE_TOOLS
from stackwire_engine.tools.sources import progress_event
from stackwire_engine.tools.tool import Tool
from stackwire_sandbox import control
from stackwire_sandbox.isolation import why_not_isolated


@click.group(cls=Group)
def sandbox() -> None:
    """Manage the sandbox: a real Kubernetes cluster on this machine, with no outbound network."""


@sandbox.command()
@click.option("--no-node", is_flag=True, help="Start only the control plane, so pods do not run.")
@click.option("--no-policies", is_flag=True, help="Do not enforce network policies.")
@json_flag
def up(no_node: bool, no_policies: bool, as_json: bool) -> None:
    """Start the sandbox if it is not running. A stopped sandbox comes back with its data."""
    with progress_display() as listener:
        layout = control.up(
            lambda step: listener(progress_event(step)), node=not no_node, policies=not no_policies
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
    click.echo(f"On 127.0.0.1: {ports}" if layout.has_node else control.no_node_notice(layout))


@sandbox.command()
def stop() -> None:
    """Stop the sandbox and keep its data. `up` starts the sandbox again."""
    click.echo("The sandbox is stopped." if control.stop() else "The sandbox was not up.")


@sandbox.command()
def down() -> None:
    """Stop the sandbox and delete everything in it."""
    click.echo("The sandbox is down." if control.down() else "The sandbox was not up.")


@sandbox.command()
def kubeconfig() -> None:
    """Print the path of the sandbox's kubeconfig."""
    click.echo(control.Sandbox.require().layout.kubeconfig)


@sandbox.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
def exec_command(command: tuple[str, ...]) -> None:
    """Run a command inside the sandbox's network.

    KUBECONFIG is set to the sandbox's kubeconfig, and kubectl is on PATH.
    """
    running = control.Sandbox.require()
    with progress_display() as listener:
        KUBECTL.ensure(lambda step: listener(progress_event(step)))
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
    """Load container images or manifests into the sandbox.

    FILE is an image archive (OCI, or from `docker save`), a manifest such as a CRD, or a folder of
    manifests.
    """
    with progress_display() as listener:
        control.Sandbox.require().load(files, lambda step: listener(progress_event(step)))
    click.echo(f"Loaded {', '.join(map(str, files))} into the sandbox.")


@click.command(cls=Command)
@click.option("--install", is_flag=True, help="Download the tools now instead of on first use.")
@json_flag
def doctor(install: bool, as_json: bool) -> None:
    """Show which external tools are used, and what the sandbox supports on this machine."""
    no_node = control.why_no_node()
    tools = ENGINE_TOOLS + (CONTROL_PLANE_TOOLS if sys.platform == "linux" else ())
    tools += () if why_not_isolated() else NODE_TOOLS
    if install:
        with progress_display() as listener:
            for tool in tools:
                tool.ensure_preferring_release(lambda step: listener(progress_event(step)))
    found = list(map(_describe_tool, tools))
    is_up = control.Sandbox.find() is not None
    has_key = bool(own_identities())
    if as_json:
        print_json(
            {
                "ok": True,
                "tools": found,
                "cache": str(tools_folder()),
                "sandbox": {"up": is_up, "node": not no_node},
            }
        )
        return
    rows = [
        [row["name"], row["version"], row["origin"] or "not yet fetched", row["path"]]
        for row in found
    ]
    click.echo("\n".join(format_columns([["TOOL", "VERSION", "FROM", "PATH"], *rows])))
    click.echo(f"\nTools are kept in {tools_folder()}.")
    click.echo(
        f"Your age key {'is' if has_key else 'will be created on first use as'} {key_origin()}."
    )
    state = "stopped" if control.is_created() else "down"
    state = "up" if is_up else state
    click.echo(f"The sandbox is {state}. It {'cannot' if no_node else 'can'} run pods here.")
    if no_node:
        click.echo(no_node)


def _describe_tool(tool: Tool) -> dict[str, str]:
    program = tool.find()
    return {
        "name": tool.name,
        "version": tool.version_of(program) if program and tool.version_args else "",
        "origin": program.origin if program else "",
        "path": str(program.path) if program else "",
    }
