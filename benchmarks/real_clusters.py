"""Benchmarks under realistic conditions: slow pods, large objects, many CRDs, API latency, and a
remote backend. Each scenario yields comparisons of a measurement with a baseline.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import contenders
from benchmarks.contenders import APPLICATIONS, PARALLEL
from benchmarks.measuring import Command, Cost, measure, median_cost
from harness import servers as backends
from harness.api_faults import FaultyApi
from harness.commands import STACKWIRE, applications, private_sandbox, run, write_graph
from stackwire_engine.tools.catalogue import KUBECTL

_ROUNDS = 3
_CLUSTER = {"unit": "k8s.existing-cluster"}


class Comparison(NamedTuple):
    label: str
    cost: Cost
    baseline_label: str
    baseline: Cost


def slow_pods() -> Iterator[Comparison]:
    with private_sandbox() as folder:
        instances = _workloads(APPLICATIONS, ready_after=15)
        write_graph(folder, instances)
        rendered = folder / "all.yaml"
        rendered.write_text(run(STACKWIRE, "render", folder))
        kubectl = KUBECTL.ensure(print).path
        apply: Command = [kubectl, "apply", "--server-side", "-f", rendered]
        theirs = measure(apply, [kubectl, "rollout", "status", "deployment"])
        diff = median_cost(
            measure([kubectl, "diff", "--server-side", "-f", rendered]) for _ in range(_ROUNDS)
        )
        run(kubectl, "delete", "--cascade=foreground", "-f", rendered)
        yield Comparison("20 workloads whose pods need 15 s", _deploy(folder), "kubectl", theirs)
        drift = median_cost(measure([STACKWIRE, "drift", folder]) for _ in range(_ROUNDS))
        yield Comparison("`drift` on the same workloads", drift, "`kubectl diff`", diff)


def many_waiting() -> Iterator[Comparison]:
    """Measure runs whose pods cannot be scheduled, until every instance is waiting for its pods."""
    with private_sandbox() as folder:
        costs = []
        for count in (100, PARALLEL):
            instances = _workloads(count, ready_after=0)
            for name in instances.keys() - {"cluster"}:
                nowhere = {"scheduling": {"node_selector": {"no": "where"}}, "patience": "1h"}
                instances[name]["args"] |= nowhere | {"name": f"{name}-of-{count}"}
            write_graph(graph := folder / str(count), instances)
            costs.append(measure([sys.executable, "-m", "benchmarks.until_all_wait", graph]))
        yield Comparison("100 waiting instances", costs[0], f"{PARALLEL} instances", costs[1])


def inline_applications() -> Iterator[Comparison]:
    with private_sandbox() as folder:
        contenders.set_up_environment(folder)
        helmfile = contenders.Helmfile(folder)
        helmfile.write({f"app-{index}": "hello" for index in range(APPLICATIONS)})
        theirs = measure(*helmfile.deploy, folder=helmfile.folder)
        measure(*helmfile.destroy, folder=helmfile.folder)
        separate = applications(APPLICATIONS)
        instances = _workloads(APPLICATIONS, ready_after=0)
        for name in instances.keys() - {"cluster"}:
            instances[name]["args"] |= {"service": {}, "route": separate[f"{name}-route"]["args"]}
        write_graph(folder, instances)
        what = "20 applications, service and route inline"
        yield Comparison(what, _deploy(folder), "Helmfile", theirs)


def large_inputs() -> Iterator[Comparison]:
    with private_sandbox("--no-node") as folder:

        def cost_of(name: str, objects: list[dict[str, Any]]) -> Cost:
            held = {
                "unit": "k8s.manifest",
                "inputs": {"cluster": "cluster"},
                "args": {"files": ["all.json"]},
            }
            write_graph(folder / name, {"cluster": _CLUSTER, name: held})
            (folder / name / "all.json").write_text(json.dumps({"kind": "List", "items": objects}))
            return _deploy(folder / name)

        small = cost_of("small", _config_maps("small", 1))
        yield Comparison(
            "a CRD of 8,000 fields", cost_of("crd", [crd("Large", 12)]), "a config map", small
        )
        few, many = (cost_of(f"of-{n}", _config_maps(f"of-{n}", n)) for n in (30, 300))
        yield Comparison("a manifest of 300 objects", many, "30 objects", few)

        for what, source in (("wires on an instance", "note-{}"), ("misspelt wires", "nope-{}")):
            few, many = (_check(folder / "wires", count, source) for count in (200, 2000))
            yield Comparison(f"`check`, 2,000 {what}", many, "200 wires", few)


def distant_cluster() -> Iterator[Comparison]:
    """Measure the cost of API latency and many CRDs. The cluster has no node, so no pods run."""
    with private_sandbox("--no-node") as folder:
        instances = applications(APPLICATIONS)
        instances["cluster"]["args"] = {"quirks": {"runs_pods": False}}
        write_graph(folder, instances)
        bare = _deploy(folder), _destroy(folder)
        crds = [crd(f"Kind{index}", 8) for index in range(120)]
        (folder / "crds.json").write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": crds})
        )
        run(KUBECTL.ensure(print).path, "create", "-f", folder / "crds.json")
        with FaultyApi(Path(os.environ["KUBECONFIG"])) as proxy:
            proxy.latency = 0.03
            (folder / "distant").write_text(proxy.kubeconfig())
            instances["cluster"]["args"]["kubeconfig"] = "distant"
            write_graph(folder, instances)
            distant = _deploy(folder), _destroy(folder)
        for what, cost, other in zip(("first deploy", "destroy"), distant, bare, strict=True):
            yield Comparison(
                f"{what}, with 120 CRDs and 30 ms of latency", cost, "no CRDs, no latency", other
            )


def fresh_checkout() -> Iterator[Comparison]:
    os.environ |= {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
    }
    for name, server in (("PostgreSQL", backends.postgres), ("S3", backends.s3)):
        with private_sandbox() as folder, server() as url:
            contenders.set_up_environment(folder)
            os.environ |= {"PULUMI_BACKEND_URL": url, "PULUMI_DIY_BACKEND_PARALLEL": "1"}
            one_stack = contenders.OneStack(folder)
            one_stack.write({f"app-{index}": "hello" for index in range(APPLICATIONS)})
            runs = [measure(*one_stack.deploy, folder=one_stack.folder) for _ in range(1 + _ROUNDS)]
            measure(*one_stack.destroy, folder=one_stack.folder)
            write_graph(graph := folder / "graph", applications(APPLICATIONS), backend=url)
            _deploy(graph)
            ours = []
            for _ in range(_ROUNDS):
                shutil.rmtree(graph / ".stackwire")
                ours.append(_deploy(graph))
        what = f"nothing changed, from a fresh checkout, on {name}"
        yield Comparison(what, median_cost(ours), "one Pulumi stack", median_cost(runs[1:]))


SCENARIOS = (
    slow_pods,
    many_waiting,
    inline_applications,
    large_inputs,
    distant_cluster,
    fresh_checkout,
)


def _deploy(folder: Path) -> Cost:
    return measure([STACKWIRE, "run-graph", folder, "--yes", f"--parallel={PARALLEL}"])


def _destroy(folder: Path) -> Cost:
    return measure([STACKWIRE, "destroy", folder, "--yes", f"--parallel={PARALLEL}"])


def _workloads(count: int, ready_after: int) -> dict[str, Any]:
    found = {
        name: instance
        for name, instance in applications(count).items()
        if not name.endswith(("service", "route"))
    }
    for name in found.keys() - {"cluster"}:
        found[name]["args"]["probes"]["readiness"]["initial_delay"] = ready_after
    return found


def _config_maps(stem: str, count: int) -> list[dict[str, Any]]:
    head = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"key": "value"}}
    return [head | {"metadata": {"name": f"{stem}-{index}"}} for index in range(count)]


def crd(kind: str, depth: int) -> dict[str, Any]:
    """Return a CRD whose schema is a binary tree of that depth."""
    schema: dict[str, Any] = {"type": "string", "description": "A field."}
    for _ in range(depth):
        schema = {
            "type": "object",
            "description": "A group.",
            "properties": {"f0": schema, "f1": schema},
        }
    plural = f"{kind.lower()}s"
    spec = {
        "group": "bench.test",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
        ],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return head | {"metadata": {"name": f"{plural}.bench.test"}, "spec": spec}


def _check(folder: Path, count: int, source: str) -> Cost:
    note = {"unit": "k8s.config-map", "inputs": {"cluster": "cluster"}}
    wires = {"cluster": "cluster", "config": [source.format(index) for index in range(count)]}
    reader = {"unit": "k8s.workload", "inputs": wires, "args": {"image": "busybox"}}
    notes = {f"note-{index}": note for index in range(count)}
    write_graph(folder, {"cluster": _CLUSTER, **notes, "reader": reader})
    command: Command = ["sh", "-c", '"$0" check "$1"; test $? != 1', STACKWIRE, folder]
    return median_cost(measure(command) for _ in range(_ROUNDS))
