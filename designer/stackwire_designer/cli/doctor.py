"""Says what Stackwire runs."""

import click

from stackwire_designer.cli.command import Command, json_flag, print_json
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.reports import columns
from stackwire_engine.sandbox.control import NO_NODE, Sandbox
from stackwire_engine.sandbox.isolation import can_isolate
from stackwire_engine.secrets.age import key_origin, own_identities
from stackwire_engine.system.locations import tools_folder
from stackwire_engine.tools.catalogue import CONTROL_PLANE_TOOLS, ENGINE_TOOLS, NODE_TOOLS
from stackwire_engine.tools.source import event_for
from stackwire_engine.tools.tool import Tool


@click.command(cls=Command)
@click.option(
    "--install", is_flag=True, help="Fetch now what would otherwise be fetched on first need."
)
@json_flag
def doctor(install: bool, as_json: bool) -> None:
    """Say which tools are used and from where, and what the sandbox can do on this machine."""
    has_node = can_isolate()
    tools = ENGINE_TOOLS + CONTROL_PLANE_TOOLS + (NODE_TOOLS if has_node else ())
    if install:
        with shown_progress() as listener:
            for tool in tools:
                tool.ensure_best(lambda step: listener(event_for(step)))
    found = list(map(_describe, tools))
    is_up = Sandbox.find() is not None
    has_key = bool(own_identities())
    if as_json:
        print_json(
            {
                "ok": True,
                "tools": found,
                "cache": str(tools_folder()),
                "sandbox": {"up": is_up, "node": has_node},
            }
        )
        return
    rows = [
        [each["name"], each["version"], each["origin"] or "not yet fetched", each["path"]]
        for each in found
    ]
    click.echo("\n".join(columns([["TOOL", "VERSION", "FROM", "PATH"], *rows])))
    click.echo(f"\nTools are kept in {tools_folder()}.")
    click.echo(f"Your key {'is' if has_key else 'will be made on first need, as'} {key_origin()}.")
    click.echo(
        f"The sandbox is {'up' if is_up else 'down'}. "
        f"{'It can run pods here.' if has_node else NO_NODE}"
    )


def _describe(tool: Tool) -> dict[str, str]:
    program = tool.find()
    return {
        "name": tool.name,
        "version": tool.version_of(program) if program and tool.version_args else "",
        "origin": program.origin if program else "",
        "path": str(program.path) if program else "",
    }
