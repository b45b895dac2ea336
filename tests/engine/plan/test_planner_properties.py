"""Random graphs and random edits, on the real Pulumi engine."""

import random

import pytest

from stackwire import load
from stackwire_engine import Engine, Finished, Options, PhaseBegan, Started
from tests.support.project import Project, note

NAMES = "abcdefg"


def random_note(rng, name, graph):
    """Wires lead only from earlier names to later ones, so that there is no cycle."""
    sources = [
        f"{each}.{rng.choice(['note', 'twin'])}"
        for each in graph
        if each < name and rng.random() < 0.5
    ]
    return note(*sources, text=rng.choice("xy"), unseen=rng.choice("xy"), late=rng.random() < 0.5)


def edited(rng, graph):
    graph = dict(graph)
    for name in rng.sample(NAMES, 2):
        if name in graph and rng.random() < 0.3:
            del graph[name]
        else:
            graph[name] = random_note(rng, name, graph)
    for name, body in graph.items():
        graph[name] = body | {
            "inputs": {"notes": [wire for wire in body["inputs"]["notes"] if wire[0] in graph]}
        }
    return dict(rng.sample(sorted(graph.items()), len(graph)))


def timeline(events):
    """When each instance started and finished, outside of planning."""
    times = {}
    phase = None
    for at, event in enumerate(events):
        phase = event.phase if isinstance(event, PhaseBegan) else phase
        if phase != "plan" and isinstance(event, Started | Finished):
            times[
                "start" if isinstance(event, Started) else "end",
                getattr(event, "step", event).instance,
            ] = at
    return times


@pytest.mark.cluster
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.heavy("campaign")
def test_order_holds_a_second_run_is_empty_and_incremental_equals_from_scratch(
    project, tmp_path, seed
):
    rng = random.Random(seed)
    graph = {}
    old_edges = []
    for name in NAMES[:5]:
        graph[name] = random_note(rng, name, graph)
    for _ in range(4):
        graph = edited(rng, graph)
        events = []
        foreseen = []
        engine = Engine(load(project.write(**graph).folder), on_event=events.append)
        outcome = engine.run(
            Options(prune=True), confirm=lambda plan, seen=foreseen: seen.append(plan) or True
        )
        assert outcome.ok
        times = timeline(events)
        for source, reader in engine.graph.dag.edges:
            assert times.get(("start", reader), len(events)) > times.get(("end", source), -1)
        for source, reader in old_edges:
            assert source in graph or times["start", source] > times["end", reader]
        for name, step in outcome.instances.items():
            assert step.action == "none" or foreseen[0].instances[name].action == step.action
        assert not engine.run(Options(prune=True)).has_changes
        old_edges = list(engine.graph.dag.edges)

    with Project(tmp_path / "fresh") as fresh:
        from_scratch = Engine(load(fresh.write(**graph).folder))
        assert from_scratch.run().ok
    assert engine.outputs() == from_scratch.outputs()
    assert engine.status().keys() == graph.keys()
