"""Times Stackwire beside its peers, and as graphs grow. Prints the tables of docs/performance.md.

Usage: python -m benchmarks.speed [peers] [growth] [profile]
"""

import compileall
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import contenders
from benchmarks.contenders import APPLICATIONS, PARALLEL, Contender
from benchmarks.harness import STACKWIRE, applications, kubectl, private_sandbox, write_graph
from benchmarks.measuring import Command, Cost, cpu_by_program, measure, middle
from stackwire_engine.tools.catalogue import PULUMI

ROUNDS = 3
QUICK_ROUNDS = 9
SCENARIOS = FIRST, NOTHING, PREVIEW, CHANGE, DESTROY = (
    "first deploy",
    "nothing changed",
    "preview after one change",
    "one arg changed",
    "destroy",
)
# How many times quicker than that peer Stackwire is meant to be.
TARGETS = {
    (NOTHING, "A"): 100,
    (NOTHING, "B"): 5,
    (NOTHING, "C"): 5,
    (CHANGE, "B"): 1,
    (CHANGE, "C"): 1,
    (FIRST, "A"): 5,
    (DESTROY, "A"): 5,
    (PREVIEW, "B"): 1,
}
_IMPORTS = "import click, psutil, pyrage, urllib3, yaml; from pydantic import BaseModel, Field"


def beside_peers() -> None:
    costs: dict[tuple[str, str], list[Cost]] = defaultdict(list)
    with private_sandbox() as folder:
        contenders.equip(folder)
        kinds = contenders.Stackwire, contenders.OneStack, contenders.Helmfile, contenders.Kubectl
        many_stacks = contenders.ManyStacks(folder)
        others = [kind(folder) for kind in kinds]
        expected: dict[str, Any] = {}
        # In turns, so that a slow spell of the machine does not fall on one of them.
        for contender in [*others, many_stacks, *others * (ROUNDS - 1)]:
            for scenario, cost in _round(contender, expected):
                print(f"{contender.name}, {scenario}: {cost}", file=sys.stderr, flush=True)
                costs[scenario, contender.name].append(cost)
    medians = {key: middle(each) for key, each in costs.items()}
    _table(
        ["wall, CPU, memory", "Stackwire", *"ABCD"],
        [
            [each, *(medians.get((each, name), "") for name in ("Stackwire", *"ABCD"))]
            for each in SCENARIOS
        ],
    )

    def ratio(scenario: str, peer: str) -> str:
        if (scenario, peer) not in medians:
            return ""
        times = medians[scenario, peer].seconds / medians[scenario, "Stackwire"].seconds
        target = TARGETS.get((scenario, peer))
        return f"{times:.3g}" + (
            f" (target {target}: {_verdict(times > target)})" if target else ""
        )

    _table(
        ["times quicker than", *"ABCD"],
        [[each, *(ratio(each, peer) for peer in "ABCD")] for each in SCENARIOS],
    )


def _round(contender: Contender, expected: dict[str, Any]) -> Iterator[tuple[str, Cost]]:
    def timed(scenario: str, commands: list[Command]) -> tuple[str, Cost]:
        cost = measure(*commands, folder=contender.folder)
        found = _live()
        # The first contender sets what each scenario must leave in the cluster, ready or gone.
        if (wanted := expected.setdefault(scenario, found)) != found:
            name = next(name for name in {**wanted, **found} if wanted.get(name) != found.get(name))
            raise RuntimeError(
                f"{contender.name}, {scenario}: {name} is\n{found.get(name)}, "
                f"not\n{wanted.get(name)}"
            )
        time.sleep(1)
        return scenario, cost

    greetings = {f"app-{index}": "hello" for index in range(APPLICATIONS)}
    contender.write(greetings)
    yield timed(FIRST, contender.deploy)
    yield timed(NOTHING, contender.deploy)
    contender.write(greetings | {"app-0": "changed"})
    if contender.preview:
        yield timed(PREVIEW, contender.preview)
    yield timed(CHANGE, contender.deploy)
    yield timed(DESTROY, contender.destroy)


def _live() -> dict[str, Any]:
    found = {}
    for item in kubectl(
        "get", "deployments,services,ingresses", "--field-selector=metadata.name!=kubernetes"
    )["items"]:
        spec = {
            key: value for key, value in item["spec"].items() if not key.startswith("clusterIP")
        }
        found[f"{item['kind']} {item['metadata']['name']}"] = (
            spec,
            bool(item["status"].get("availableReplicas")),
        )
    return found


def as_graphs_grow() -> None:
    """Measure how time grows with the number of instances.

    One graph grows, on a control plane alone: no node holds that many pods.
    """
    costs: dict[tuple[str, int], Cost] = {}
    with private_sandbox("--no-node") as folder:

        def cost_of(command: str, *flags: str, rounds: int = QUICK_ROUNDS) -> Cost:
            line = [STACKWIRE, command, str(folder / "graph"), "--sandbox", *flags]
            return middle(measure(line) for _ in range(rounds))

        for size in (61, 100, 601, 1000):
            write_graph(folder / "graph", applications(size // 3))
            costs["deploying", size] = cost_of(
                "run-graph", "--yes", f"--parallel={PARALLEL}", rounds=1
            )
            costs[NOTHING, size] = cost_of("run-graph", "--yes")
            costs |= {(command, size): cost_of(command) for command in ("check", "status")}
            print(f"{size} instances: {costs[NOTHING, size]}", file=sys.stderr, flush=True)
            if size == 61:
                for parallel in (1, 4, 8):
                    forced = "--yes", "--force", "--only=app-?", f"--parallel={parallel}"
                    costs["parallel", parallel] = cost_of("run-graph", *forced, rounds=1)
    bare, usage = (
        middle(measure(command) for _ in range(QUICK_ROUNDS * 3))
        for command in ([sys.executable, "-c", ""], [STACKWIRE, "--help"])
    )
    pairs = {
        "`check`, 100 and 1,000 instances": (costs["check", 100], costs["check", 1000]),
        "`status`, 100 and 1,000 instances": (costs["status", 100], costs["status", 1000]),
        "nothing changed, 61 and 601 instances": (costs[NOTHING, 61], costs[NOTHING, 601]),
        "bare Python, and `--help`": (bare, usage),
    }
    rows = []
    for name, (small, large) in pairs.items():
        times = large.seconds / small.seconds
        rows.append(
            [
                name,
                f"{small.seconds:.3g} s",
                f"{large.seconds:.3g} s",
                f"{times:.2g}: {_verdict(times <= 3)}",
            ]
        )
    _table(["", "first", "second", "ratio (target: at most 3)"], rows)
    runs = [(61, each, costs["parallel", each]) for each in (1, 4, 8)]
    runs += [(size, PARALLEL, costs["deploying", size]) for size in (100, 601, 1000)]
    _table(
        ["instances", "`--parallel`", "peak MiB", "per running instance (target: under 400)"],
        [
            [
                size,
                at_once,
                f"{peak:.0f}",
                f"{peak / at_once:.0f}: {_verdict(peak / at_once < 400)}",
            ]
            for size, at_once, (_, _, peak) in runs
        ],
    )


def profile() -> None:
    """Measure where the CPU time goes, in a first deploy and in a run with nothing changed."""
    with private_sandbox("--no-node") as folder:
        contenders.equip(folder)
        instances = applications(5)
        write_graph(folder, instances)
        deploy = [STACKWIRE, "run-graph", str(folder), "--sandbox", "--yes", "--parallel=1"]
        spent = cpu_by_program(deploy)
        rows = {
            f"`{name}`, for each instance": seconds / len(instances)
            for name, seconds in spent.items()
        }

        def cpu(commands: Iterable[Command]) -> float:
            return middle(measure(each, folder=folder) for each in commands).cpu_seconds

        (folder / "Pulumi.yaml").write_text("name: profile\nruntime: python\n")
        pulumi = PULUMI.ensure(print).path
        rounds = range(QUICK_ROUNDS)
        rows["`pulumi version`"] = cpu([pulumi, "version"] for _ in rounds)
        rows["`pulumi stack init`, which also derives a key"] = cpu(
            [pulumi, "stack", "init", f"s{n}"] for n in rounds
        )
        rows["a run with nothing changed"] = cpu(deploy for _ in rounds)
        rows["Python, importing only Stackwire's dependencies"] = cpu(
            [sys.executable, "-c", _IMPORTS] for _ in rounds
        )
    _table(
        ["", "CPU"],
        [[name, f"{seconds:.2f} s"] for name, seconds in rows.items() if seconds > 0.005],
    )


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def _table(head: list[str], rows: list[list[Any]]) -> None:
    print(
        *(f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows)),
        "",
        sep="\n",
        flush=True,
    )


if __name__ == "__main__":
    # An installed wheel has its bytecode. A checkout may not.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for package in ("library", "units", "engine", "designer", "benchmarks"):
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)
    parts = {"peers": beside_peers, "growth": as_graphs_grow, "profile": profile}
    for part in sys.argv[1:] or parts:
        parts[part]()
