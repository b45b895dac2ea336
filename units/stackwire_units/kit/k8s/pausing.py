"""Stops a workload's pods, and starts them again. An annotation says how to undo the stop."""

import json
from typing import Any

from stackwire_units.kit.k8s.access.api import Live
from stackwire_units.kit.k8s.health.verdicts import LASTING_KINDS
from stackwire_units.kit.k8s.identity import annotations_of
from stackwire_units.kit.k8s.waits.pods import controller_of, has_ended
from stackwire_units.kit.k8s.waits.rollout import rolled_out
from stackwire_units.kit.k8s.waits.watch import Watch

RESUME_ANNOTATION = "stackwire/resume-with"
"""A merge patch for the workload's `spec`."""
_MANAGER = "stackwire-pause"
_SECONDS_OF_PATIENCE = 60


def pause_workload(watch: Watch) -> None:
    """Stop the workload, and wait until its pods have ended. A running Job is left to finish."""
    live = watch.read()
    if live["kind"] != "Job" and RESUME_ANNOTATION not in annotations_of(live):
        stop, undo = _patches(live)
        annotations = {RESUME_ANNOTATION: json.dumps(undo)}
        watch.api.merge(
            watch.path, {"metadata": {"annotations": annotations}, "spec": stop}, _MANAGER
        )

    def has_stopped(live: Live, _: float) -> bool:
        watch.progress(f"waiting for the pods of {live['metadata']['name']} to end")
        if live["kind"] not in LASTING_KINDS:
            return not live.get("status", {}).get("active")
        is_seen = live.get("status", {}).get("observedGeneration") == live["metadata"]["generation"]
        return is_seen and not _pods(watch, live)

    watch.until(has_stopped)


def resume_workload(watch: Watch, applied: dict[str, Any]) -> None:
    """Start a stopped workload. A declared field gets its declared value, which may be new."""
    if stored := annotations_of(watch.read()).get(RESUME_ANNOTATION):
        undo = json.loads(stored)
        declared = applied.get("spec", {})
        undo |= {name: declared[name] for name in undo.keys() & declared.keys() - {"template"}}
        annotations = {RESUME_ANNOTATION: None}
        watch.api.merge(
            watch.path, {"metadata": {"annotations": annotations}, "spec": undo}, _MANAGER
        )


def await_workload(watch: Watch) -> None:
    if watch.read()["kind"] in LASTING_KINDS:
        rolled_out(watch, _SECONDS_OF_PATIENCE)


def _patches(live: Live) -> tuple[Live, Live]:
    """Return the patch that stops the workload, and the patch that undoes the stop."""
    spec = live["spec"]
    if live["kind"] == "CronJob":
        return {"suspend": True}, {"suspend": spec.get("suspend", False)}
    if live["kind"] == "DaemonSet":
        return _on_nodes_with("true"), _on_nodes_with(None)
    return {"replicas": 0}, {"replicas": spec["replicas"]}


def _on_nodes_with(value: str | None) -> Live:
    return {"template": {"spec": {"nodeSelector": {"stackwire/paused": value}}}}


def _pods(watch: Watch, live: Live) -> list[Live]:
    """Return the workload's pods that still run. Another workload's pods may have the labels."""
    metadata = live["metadata"]
    return [
        pod
        for pod in watch.api.items(watch.api.path("v1", "Pod", metadata["namespace"]))
        if controller_of(pod) == (live["kind"], metadata["name"]) and not has_ended(pod)
    ]
