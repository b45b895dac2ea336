"""The program of the units that are generated from CRDs."""

from functools import partial
from typing import Any

from stackwire import Context, when_known
from stackwire.generated.crds import CrdUnit
from stackwire.generated.schema import from_source, python_name, to_source
from stackwire_units.kit import Live, Objects, Placement, Watch, condition, manifest

# How long to wait for a Ready condition to appear. A controller that uses the condition sets it in
# its first reconcile, if only to False.
_SECONDS_FOR_READY_CONDITION = 2


def program(unit: type[CrdUnit], ctx: Context[Any]) -> object:
    details = unit.details
    args = ctx.args
    place = Placement.ready(ctx) if details["is_namespaced"] else Placement.chosen(ctx)
    located = {
        "api_version": details["api_version"],
        "kind": details["kind"],
        "namespace": place.namespace if details["is_namespaced"] else None,
        "name": args.name or ctx.id,
    }
    objects = Objects(ctx, place.cluster, args)
    declared = manifest(*located.values()) | to_source(args)
    applied = objects.main(declared, holds_data=args.holds_data)
    readiness = _readiness(details["readiness"], args.wait, has_controllers=objects.waits)
    live = applied.live(
        partial(_wait_until_ready, is_certain=readiness == "yes") if readiness else Watch.read
    )
    ctx.status("ready", when_known(lambda now: condition(now, "Ready").get("status", ""), live))
    records = details["records"]
    fields = {}
    for key, schema in records[details["args"]]["fields"].items():
        # Declared fields come from the manifest, so that dependents know them during the plan.
        source = live if schema.get("read_only") else applied.manifest
        value = when_known(lambda known, key=key: known.get(key), source)
        fields[python_name(key)] = when_known(partial(from_source, schema, records), value)
    return unit.Outputs.model_validate({"resource": fields | located | {"cluster": place.cluster}})


def _readiness(kind_readiness: str, wait: bool | None, *, has_controllers: bool) -> str:
    """Return whether to expect a Ready condition on the object: `yes`, `maybe`, or empty for no."""
    if wait is None:
        return kind_readiness if has_controllers else ""
    return "yes" if wait else ""


def _wait_until_ready(watch: Watch, *, is_certain: bool) -> Live:
    def is_done(live: Live, elapsed: float) -> bool:
        ready = condition(live, "Ready")
        if not (ready or is_certain):
            return elapsed > _SECONDS_FOR_READY_CONDITION
        generation = live["metadata"].get("generation", 0)
        seen = ready.get("observedGeneration") or live.get("status", {}).get("observedGeneration")
        if ready.get("status") == "True" and (seen or generation) >= generation:
            return True
        why = ready.get("message") or ready.get("reason") or "no controller has reported a status"
        watch.progress(f"waiting for the {live['kind']} to be Ready: {why}")
        return False

    return watch.until(is_done)
