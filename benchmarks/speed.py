"""Times Stackwire against other tools and on large graphs, for docs/performance.md.

Usage: python -m benchmarks.speed [PART]...
A part is peers, many_stacks, growth, profile, or a scenario of real_clusters.py.
"""

import compileall
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import contenders, real_clusters
from benchmarks.contenders import APPLICATIONS, PARALLEL, Contender
from benchmarks.measuring import Command, Cost, cpu_by_program, measure, median_cost
from harness import servers
from harness.commands import STACKWIRE, applications, kubectl, private_sandbox, write_graph
from stackwire_engine.tools.catalogue import PULUMI

ROUNDS = int(os.environ.get("ROUNDS", "3"))
QUICK_ROUNDS = 9
SCENARIOS = FIRST_PREVIEW, FIRST, NOTHING, PREVIEW, CHANGE, CHANGE_ALL, DESTROY = (
    "first preview",
    "first deploy",
    "nothing changed",
    "preview after one change",
    "one workload changed",
    "all workloads changed",
    "destroy",
)
_IMPORTS = "import click, psutil, pyrage, urllib3, yaml; from pydantic import BaseModel, Field"


def compare_with_peers() -> None:
    """Compare Stackwire with the tools that deploy 61 instances in seconds."""
    os.environ |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "dummy")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with private_sandbox() as folder, servers.postgres() as postgres, servers.s3() as s3:
        contenders.set_up_environment(folder)
        ours = [
            contenders.Stackwire(folder),
            contenders.StackwireOnServer(folder, "PostgreSQL", postgres),
            contenders.StackwireOnServer(folder, "S3", s3),
        ]
        peers = [
            kind(folder) for kind in (contenders.OneStack, contenders.Helmfile, contenders.Kubectl)
        ]
        _compare([*ours, *peers], ROUNDS)


def compare_with_many_stacks() -> None:
    """Compare Stackwire with Pulumi's Automation API, which takes minutes for each round."""
    with private_sandbox() as folder:
        contenders.set_up_environment(folder)
        _compare([contenders.Stackwire(folder), contenders.ManyStacks(folder)], 1)


def _compare(tools: list[Contender], rounds: int) -> None:
    costs: dict[tuple[str, str], list[Cost]] = defaultdict(list)
    expected: dict[str, Any] = {}
    # The tools alternate, so that a slow period of the machine affects all of them equally.
    for contender in tools * rounds:
        for scenario, cost in _round(contender, expected):
            print(f"{contender.name}, {scenario}: {cost}", file=sys.stderr, flush=True)
            costs[scenario, contender.name].append(cost)
    medians = {key: median_cost(measured) for key, measured in costs.items()}
    ours, *others = names = [contender.name for contender in tools]
    _table(
        ["wall time, CPU time, memory", *names],
        [
            [scenario, *(medians.get((scenario, name), "") for name in names)]
            for scenario in SCENARIOS
        ],
    )

    def ratio(scenario: str, other: str) -> str:
        if (scenario, other) not in medians:
            return ""
        return f"{medians[scenario, ours].seconds / medians[scenario, other].seconds:.2f}"

    _table(
        ["Stackwire's time, divided by that of", *others],
        [[scenario, *(ratio(scenario, other) for other in others)] for scenario in SCENARIOS],
    )


def _round(contender: Contender, expected: dict[str, Any]) -> Iterator[tuple[str, Cost]]:
    def timed(scenario: str, commands: list[Command]) -> tuple[str, Cost]:
        cost = measure(*commands, folder=contender.folder)
        found = _live()
        # Every tool must leave the same objects in the cluster as the first tool did.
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
    if contender.preview:
        yield timed(FIRST_PREVIEW, contender.preview)
    yield timed(FIRST, contender.deploy)
    yield timed(NOTHING, contender.deploy)
    contender.write(greetings | {"app-0": "changed"})
    if contender.preview:
        yield timed(PREVIEW, contender.preview)
    yield timed(CHANGE, contender.deploy)
    contender.write(dict.fromkeys(greetings, "all changed"))
    yield timed(CHANGE_ALL, contender.deploy)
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


def measure_growth() -> None:
    """Measure how time grows with the number of instances.

    One graph is grown in steps. The cluster has no node, because no node could run that many pods.
    """
    costs: dict[tuple[str, int], Cost] = {}
    with private_sandbox("--no-node") as folder:

        def cost_of(command: str, *flags: str, rounds: int = QUICK_ROUNDS) -> Cost:
            line = [STACKWIRE, command, str(folder / "graph"), "--sandbox", *flags]
            return median_cost(measure(line) for _ in range(rounds))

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
        median_cost(measure(command) for _ in range(QUICK_ROUNDS * 3))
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
                f"{times:.2g}",
            ]
        )
    _table(["", "first case", "second case", "ratio"], rows)
    runs = [(61, parallel, costs["parallel", parallel]) for parallel in (1, 4, 8)]
    runs += [(size, PARALLEL, costs["deploying", size]) for size in (100, 601, 1000)]
    _table(
        ["instances", "`--parallel`", "peak MiB", "MiB per running instance"],
        [
            [
                size,
                at_once,
                f"{peak:.0f}",
                f"{peak / at_once:.0f}",
            ]
            for size, at_once, (_, _, peak) in runs
        ],
    )


def profile() -> None:
    """Measure where the CPU time goes, in a first deploy and in a run with nothing changed."""
    with private_sandbox("--no-node") as folder:
        contenders.set_up_environment(folder)
        instances = applications(5)
        write_graph(folder, instances)
        deploy = [STACKWIRE, "run-graph", str(folder), "--sandbox", "--yes", "--parallel=1"]
        spent = cpu_by_program(deploy)
        rows = {
            f"`{name}`, per instance": seconds / len(instances) for name, seconds in spent.items()
        }

        def cpu(commands: Iterable[Command]) -> float:
            return median_cost(measure(command, folder=folder) for command in commands).cpu_seconds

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


def compare(comparisons: Iterable[real_clusters.Comparison]) -> None:
    rows = []
    for label, cost, baseline_label, baseline in comparisons:
        print(f"{label}: {cost}; {baseline_label}: {baseline}", file=sys.stderr, flush=True)
        ratio = f"{cost.seconds / baseline.seconds:.2g}"
        rows.append([label, cost, baseline_label, baseline, ratio])
    if rows:
        _table(["scenario", "wall time, CPU time, memory", "baseline", "", "ratio"], rows)


def _table(head: list[str], rows: list[list[Any]]) -> None:
    print(
        *(f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows)),
        "",
        sep="\n",
        flush=True,
    )


if __name__ == "__main__":
    # Compile the bytecode first. An installed wheel has it, but a checkout may not.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for package in ("library", "units", "engine", "sandbox", "importers", "designer", "benchmarks"):
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)
    parts = {
        "peers": compare_with_peers,
        "many_stacks": compare_with_many_stacks,
        "growth": measure_growth,
        "profile": profile,
    }
    scenarios = {scenario.__name__: scenario for scenario in real_clusters.SCENARIOS}
    chosen = sys.argv[1:] or [*parts, *scenarios]
    for part in (name for name in chosen if name not in scenarios):
        parts[part]()
    compare(row for name in chosen if name in scenarios for row in scenarios[name]())
