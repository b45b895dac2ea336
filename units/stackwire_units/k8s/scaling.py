import pulumi

from stackwire_units.kit import Applied, Manifest, Objects

_HOLDER = "stackwire-handover"


def hand_over_replicas(
    objects: Objects, workload: Manifest, autoscaler: Applied
) -> pulumi.Output[None]:
    """Have another manager hold a workload's `replicas`.

    Leaving `replicas` out of a running workload would reset it to 1, unless the autoscaler holds
    the field.
    """

    def hand_over(_: str) -> None:
        if pulumi.runtime.is_dry_run():
            return
        watch = objects.watch(workload)
        live = objects.api.get(watch.path)
        entries = live["metadata"].get("managedFields", []) if live else []
        holders = [each for each in entries if "f:replicas" in each["fieldsV1"].get("f:spec", {})]
        if live and not any(
            "subresource" in each or each["manager"] == _HOLDER for each in holders
        ):
            held = {
                "apiVersion": workload["apiVersion"],
                "kind": workload["kind"],
                "metadata": {"name": workload["metadata"]["name"]},
                "spec": {"replicas": live["spec"]["replicas"]},
            }
            objects.api.apply(watch.path, held, _HOLDER)

    return autoscaler.resource.urn.apply(hand_over)
