"""A workload's autoscaler and its disruption budget, which become its args."""

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import Args, Draft, Key, present, renamed


def add_scaling(draft: Draft, key: Key) -> None:
    """Take them in. One that turns out to say more is tried again as a plain manifest."""
    if key.kind not in ("Deployment", "StatefulSet"):
        return
    args = draft.args_of(key)
    for other, autoscaler in draft.of_kinds("HorizontalPodAutoscaler", "ScaledObject"):
        target = autoscaler["spec"]["scaleTargetRef"]
        if other.beside(target.get("kind", "Deployment"), target["name"]) != key:
            continue
        if other.kind != "ScaledObject" and draft.may_be_a_part(other):
            args["autoscale"] = _named(other, key) | _autoscale(autoscaler["spec"])
            args.pop("replicas", None)
            draft.parts[other] = draft.names[key]
        elif "replicas" not in args:
            args["scaled_elsewhere"] = True
    selector = draft.objects[key]["spec"].get("selector")
    for other, budget in draft.of_kinds("PodDisruptionBudget"):
        is_its = other.namespace == key.namespace and budget["spec"].get("selector") == selector
        if is_its and draft.may_be_a_part(other) and "disruption_budget" not in args:
            limits = renamed(
                budget["spec"], min_available="minAvailable", max_unavailable="maxUnavailable"
            )
            args["disruption_budget"] = _named(other, key) | limits
            draft.parts[other] = draft.names[key]


def _named(part: Key, workload: Key) -> Args:
    return {} if part.name == workload.name else {"name": part.name}


def _autoscale(spec: Manifest) -> Args:
    metrics = spec.get("metrics", [])
    resources = (metric.get("resource", {}) for metric in metrics)
    targets = {it.get("name"): it.get("target", {}).get("averageUtilization") for it in resources}
    shares = renamed(targets, cpu="cpu", memory="memory")
    is_simple = list(shares) == list(targets) and len(shares) == len(metrics)
    bounds = renamed(spec, min="minReplicas", max="maxReplicas", behavior="behavior")
    return bounds | (shares if is_simple else present({"metrics": metrics}))
