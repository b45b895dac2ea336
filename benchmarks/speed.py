"""Times Stackwire against other tools and on large graphs, for docs/performance.md.

Usage: python -m benchmarks.speed [PART]...
A part is peers, many_stacks, growth, commands, profile, or a scenario of real_clusters.py or
images.py.
"""

import compileall
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import contenders, images, real_clusters
from benchmarks.commands import TEAMS, time_commands
from benchmarks.contenders import APPLICATIONS, PARALLEL, Contender
from benchmarks.measuring import Command, Cost, cpu_by_program, measure, median_cost
from harness import servers
from harness.commands import STACKWIRE, applications, kubectl, private_sandbox, write_graph
from stackwire_engine.tools.catalogue import PULUMI
from stackwire_units.kit.k8s.manifests import is_subset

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
    """Compare Stackwire with the other tools for many stacks, which take minutes for a round."""
    with private_sandbox() as folder:
        contenders.set_up_environment(folder)
        kinds = contenders.Stackwire, contenders.Terragrunt, contenders.ManyStacks
        _compare([kind(folder) for kind in kinds], 1)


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
        # Every tool must leave the first tool's objects. Terraform's provider adds some defaults.
        wanted = expected.setdefault(scenario, found)
        for name in wanted | found:
            if name not in wanted or not is_subset(wanted[name], found.get(name)):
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
        found[f"{item['kind']} {item['metadata']['name']}"] = [
            spec,
            bool(item["status"].get("availableReplicas")),
        ]
    return found


def measure_growth() -> None:
    """Measure a first deploy of 61 and of 601 instances. No node could run that many pods."""
    costs = []
    for count in (APPLICATIONS, APPLICATIONS * 10):
        with private_sandbox("--no-node") as folder:
            write_graph(folder, applications(count))
            deploy = "run-graph", "--sandbox", "--yes", f"--parallel={PARALLEL}"
            costs.append(measure([STACKWIRE, *deploy], folder=folder))
    compare([real_clusters.Comparison("601 instances", costs[1], "61 instances", costs[0])])


def measure_commands() -> None:
    _table(
        ["seconds", *(f"{teams * 6 + 1} instances" for teams in TEAMS), "ratio"],
        [
            [name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"]
            for name, (small, large) in time_commands().items()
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
        "commands": measure_commands,
        "profile": profile,
    }
    measured = (*real_clusters.SCENARIOS, images.dev_loop, images.large_context)
    scenarios = {scenario.__name__: scenario for scenario in measured}
    chosen = sys.argv[1:] or [*parts, *scenarios]
    for part in (name for name in chosen if name not in scenarios):
        parts[part]()
    compare(row for name in chosen if name in scenarios for row in scenarios[name]())
