"""Times every command that reads or edits a graph, on a graph and on a ten times larger graph.

The graphs mix the kinds of instance that a company's graph has. The cluster has no node.
"""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.designer import first_paint
from benchmarks.measuring import measure
from benchmarks.real_clusters import crd
from harness.commands import STACKWIRE, private_sandbox, run, write_graph
from stackwire import load
from stackwire_engine import Engine

TEAMS = (8, 80)
"""Each team has six instances."""


def time_commands() -> dict[str, list[float]]:
    """Return the seconds that each command and `Engine` method takes on each graph."""
    seconds: dict[str, list[float]] = {}
    with private_sandbox("--no-node") as root:
        for teams in TEAMS:
            for name, measured in _timings(root / f"of-{teams}", teams):
                print(f"{teams} teams, {name}: {measured:.2f} s", file=sys.stderr, flush=True)
                seconds.setdefault(name, []).append(measured)
    return seconds


def _timings(folder: Path, teams: int) -> Iterator[tuple[str, float]]:
    def command(*words: str, label: str = "") -> tuple[str, float]:
        return label or f"`{words[0]}`", measure([STACKWIRE, *words], folder=folder).seconds

    write = partial(_write, folder, teams)
    write("1")
    yield command("check")
    yield command("render")
    yield "`design`, until the first picture", first_paint(folder, b"t0-") / 1000
    yield command("preview", label="first `preview`")
    yield command("run-graph", "--yes", label="first `run-graph`")
    yield command("run-graph", "--yes", label="`run-graph`, nothing changed")
    write("2")
    yield command("run-graph", "--yes", label="`run-graph`, one change")
    for name in ("status", "outputs", "history", "environments", "drift"):
        yield command(name)
    # With no node, the workloads are unwell, which gives the exit status 3.
    live = ["sh", "-c", '"$0" status --live; [ $? = 3 ]', STACKWIRE]
    yield "`status --live`", measure(live, folder=folder).seconds

    engine = Engine(load(folder))
    methods: dict[str, Callable[[], object]] = {
        "preview": engine.preview,
        "run": engine.run,
        "drift": engine.drift,
        "status": engine.status,
        "outputs": engine.outputs,
        "history": engine.history,
        "revisions": engine.revisions,
        "compare": lambda: engine.compare(1, 2),
    }
    for name, method in methods.items():
        began = perf_counter()
        method()
        yield f"`Engine.{name}`", perf_counter() - began

    yield command("rollback", "--yes")
    yield command("rename", ".", "t0-web", "t0-front")
    (folder / "all.yaml").write_text(run(STACKWIRE, "render", folder))
    yield command("import", "all.yaml", "--output=imported")
    crds = [crd(f"Kind{index}", 7) for index in range(teams)]
    (folder / "crds.json").write_text(json.dumps({"kind": "List", "items": crds}))
    yield command("add", "crds", "crds.json", label="`add crds`, a CRD for each team")
    yield command("destroy", "--yes", "--allow-data-loss=*")
    shutil.rmtree(folder)


def _write(folder: Path, teams: int, version: str) -> None:
    cluster = {"unit": "k8s.existing-cluster", "args": {"quirks": {"runs_pods": False}}}
    instances: dict[str, Any] = {"cluster": cluster}
    for index in range(teams):
        instances |= _team(f"t{index}", "1" if index else version)
    write_graph(folder, instances, name=folder.name, format=2)


def _team(team: str, version: str) -> dict[str, Any]:
    def instance(unit: str, inputs: dict[str, Any], **args: Any) -> dict[str, Any]:
        return {"unit": f"k8s.{unit}", "inputs": {"cluster": "cluster"} | inputs, "args": args}

    config = {"config": [f"{team}-settings", f"{team}-keys"]}
    web = {"image": f"web:{version}", "ports": {"http": 80}, "service": {}}
    return {
        f"{team}-settings": instance("config-map", {}, data={f"KEY_{n}": "x" for n in range(20)}),
        f"{team}-keys": instance("secret", {}, data={"TOKEN": {"env": "HOME"}}),
        f"{team}-api": instance("workload", config, image="api:1", ports={"http": 80}),
        f"{team}-api-service": {"unit": "k8s.service", "inputs": {"workload": f"{team}-api"}},
        f"{team}-web": instance(
            "workload",
            {"services": [f"{team}-api-service"]},
            route={"hosts": [f"{team}.example.com"]},
            **web,
        ),
        f"{team}-worker": instance("workload", config, image="api:1", args=["work"]),
    }
