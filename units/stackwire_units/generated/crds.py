"""The program of a CRD's unit."""

from functools import partial
from typing import Any

from stackwire import Context, when_known
from stackwire.generated.crds import CrdUnit
from stackwire.generated.schema import from_source, python_name, to_source
from stackwire_units.kit import Live, Objects, Placement, Watch, condition, manifest

# A controller that sets Ready at all does so at its first look, if only to False.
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
        # What is declared is known before the deploy, and so to the plans of its readers.
        whole = live if schema.get("read_only") else applied.manifest
        value = when_known(lambda known, key=key: known.get(key), whole)
        fields[python_name(key)] = when_known(partial(from_source, schema, records), value)
    return unit.Outputs.model_validate({"resource": fields | located | {"cluster": place.cluster}})


def _readiness(of_its_kind: str, wait: bool | None, *, has_controllers: bool) -> str:
    """Return whether the object gets a Ready condition: `yes`, `maybe`, or nothing for no."""
    if wait is None:
        return of_its_kind if has_controllers else ""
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
        why = ready.get("message") or ready.get("reason") or "no controller has reported on it"
        watch.progress(f"waiting for the {live['kind']} to be Ready: {why}")
        return False

    return watch.until(is_done)
