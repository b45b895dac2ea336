"""What the command line shows and does with live health."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from threading import Event
from typing import Any

import click

from stackwire import Graph, Health
from stackwire.graph.model import matching
from stackwire_designer.cli.command import (
    CHANGES_PENDING,
    FAILED,
    Command,
    environment_flags,
    graph_and_name,
    load_graph,
)
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.words import inert
from stackwire_engine import Listener, PhaseEnded
from stackwire_engine.inspect.forwarding import Forward, with_ports
from stackwire_engine.reporting.results import InstanceStatus
from stackwire_engine.watching import HealthWatch


class LiveStatus:
    """The health of every instance, as it is now."""

    def __init__(self, graph: Graph, listener: Listener) -> None:
        with HealthWatch(graph, listener) as watch:
            self._healths = watch.consequences.with_inherited(watch.settled())
        self._sources_down = watch.consequences.sources_down(self._healths)

    def exit_status(self, statuses: Iterable[InstanceStatus]) -> int:
        healths = self._healths.values()
        if any(each.is_down for each in healths) or any(each.is_due for each in statuses):
            return CHANGES_PENDING
        return FAILED if any(each.condition == "unknown" for each in healths) else 0

    def as_json(self, name: str) -> dict[str, Any]:
        health = self._healths.get(name)
        return {
            "health": health and _health_json(health),
            "source_down": self._sources_down.get(name),
        }

    def verdict(self, name: str) -> str:
        health = self._healths.get(name)
        return f"{health.condition} {health.summary}".strip() if health else ""

    def remarks(self, name: str) -> list[str]:
        health = self._healths.get(name) or Health("well")
        source = self._sources_down.get(name)
        remarks = [
            health.cause,
            source and f"reads {source}, which is down",
            health.restarts and f"restarts: {health.restarts}",
        ]
        return [str(each) for each in remarks if each]


@click.command("port-forward", cls=Command)
@click.argument("words", metavar="[GRAPH] INSTANCE", nargs=-1)
@environment_flags
@click.option(
    "--port",
    "-p",
    "ports",
    multiple=True,
    metavar="[LOCAL:]PORT",
    help="A port's number or name. May be repeated. By default, all.",
)
def port_forward(
    words: tuple[str, ...], env: str | None, sandbox: bool, ports: tuple[str, ...]
) -> None:
    """Lead ports on 127.0.0.1 to an instance, until interrupted, whichever pod it has."""
    graph, name = graph_and_name(words, "INSTANCE")
    loaded = load_graph(graph, env, sandbox)
    matching([name], {**loaded.declared, **loaded.instances})
    with shown_progress() as listener, HealthWatch(loaded, listener) as watch, ExitStack() as held:
        healths = watch.settled()
        meant = with_ports(name, loaded.dag, healths)
        listener(PhaseEnded("plan"))
        forwards = [
            held.enter_context(closing(Forward(each, lambda: watch.now().get(meant), _complain)))
            for each in ports or healths[meant].ports
        ]
        for forward in forwards:
            click.echo(f"Forwarding {forward} of {meant}")
        Event().wait()


def _complain(text: str) -> None:
    click.echo(inert(text), err=True)


def _health_json(health: Health) -> Mapping[str, Any]:
    members = [
        {"name": each.name, "state": each.state, "ready": each.is_ready, "restarts": each.restarts}
        for each in health.members
    ]
    return {
        "condition": health.condition,
        "summary": health.summary,
        "cause": health.cause,
        "restarts": health.restarts,
        "members": members,
    }
