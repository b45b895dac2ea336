"""Checks of one command's result against snapshots taken before and after the command."""

from collections.abc import Iterator
from typing import Any

from tests.campaign.data.commands import Result
from tests.campaign.data.model import HOME, Graph
from tests.campaign.data.world import Snapshot

_WORKLOADS = {"server": "StatefulSet", "storage": "StatefulSet", "backup": "CronJob"}


def check_command(result: Result, before: Snapshot, after: Snapshot) -> Iterator[str]:
    command = result.command
    if result.outcome != "killed" and (
        result.status not in (0, 1) or not result.document or "Traceback" in result.stderr
    ):
        yield "the command did not end in an orderly way"
    if result.refused_losses:
        yield from _check_refusal(result, before, after)
    if result.status == 0 and command.deploys_whole_graph:
        yield from (f"exit 0, and {mismatch}" for mismatch in _mismatches(command.graph, after))
    if result.status == 0 and command.verb == "destroy":
        remaining = _expected_objects(command.graph) & after.objects.keys()
        yield from (f"exit 0, and {_label(key)} is left over" for key in remaining)
    if (rollback := result.document.get("rollback")) and not rollback["ok"]:
        yield "the rollback of an atomic run failed"
    if not command.has("--recreate"):
        yield from _dangling_references(after)


def changed_objects(before: Snapshot, after: Snapshot, *kinds: str) -> list[str]:
    """Return the objects of these kinds that were made, deleted, or given other values."""

    def identity(live: Any) -> object:
        if not live:
            return None
        return live["metadata"]["uid"], live["metadata"].get("generation"), live.get("data")

    return [
        _label(key)
        for key in sorted(before.objects.keys() | after.objects.keys())
        if key[0] in kinds and identity(before.objects.get(key)) != identity(after.objects.get(key))
    ]


def _check_refusal(result: Result, before: Snapshot, after: Snapshot) -> Iterator[str]:
    kinds = ("PersistentVolumeClaim", "Secret", "Deployment", "StatefulSet", "CronJob", "Job")
    changes = changed_objects(before, after, *kinds)
    changes += map(str, before.data.keys() ^ after.data.keys())
    if changes:
        yield f"the refusal came after a change of {', '.join(changes)}"
    if result.suggested_flags and not all(loss["flag"] for loss in result.refused_losses):
        yield "the refusal suggests flags, although it lists a loss that no flag allows"


def _mismatches(graph: Graph, world: Snapshot) -> Iterator[str]:
    for data in graph.declarations():
        if data.location.kind != "Backups" and data.location not in world.data:
            yield f"{data.location} is missing"
    for key in _expected_objects(graph) - world.objects.keys():
        yield f"{_label(key)} is missing"
    for app in graph.enabled("app").values():
        if not (live := world.objects.get(("Deployment", graph.namespace, app.object_name))):
            continue
        pod = live["spec"]["template"]["spec"]
        variables = {
            variable["name"]: variable.get("value") for variable in pod["containers"][0]["env"]
        }
        if variables["VERSION"] != str(app.version):
            yield f"the app has version {variables['VERSION']} in place of {app.version}"
        wired = {instance.object_name for instance in graph.enabled("volume", "config").values()}
        if (used := {name for _, name in _references(live)}) != wired:
            yield f"the app uses {sorted(used)} in place of {sorted(wired)}"
        if not live["status"].get("readyReplicas"):
            yield "the app is not ready"


def _expected_objects(graph: Graph) -> set[tuple[str, str, str]]:
    expected = set()
    for instance in graph.enabled().values():
        if kind := _WORKLOADS.get(instance.kind):
            expected.add((kind, HOME, instance.object_name))
        elif kind := {"app": "Deployment", "config": "ConfigMap"}.get(instance.kind):
            expected.add((kind, graph.namespace, instance.object_name))
    return expected


def _dangling_references(world: Snapshot) -> Iterator[str]:
    for key, live in world.objects.items():
        if key[0] == "Deployment":
            for kind, name in _references(live):
                if not world.uid(kind, key[1], name):
                    yield f"{kind} {name} is gone, and {_label(key)} still uses it"


def _references(deployment: Any) -> Iterator[tuple[str, str]]:
    pod = deployment["spec"]["template"]["spec"]
    for source in pod["containers"][0].get("envFrom", ()):
        if "configMapRef" in source:
            yield "ConfigMap", source["configMapRef"]["name"]
    for volume in pod.get("volumes", ()):
        if "persistentVolumeClaim" in volume:
            yield "PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]


def _label(key: tuple[str, str, str]) -> str:
    return "{} {}/{}".format(*key)
