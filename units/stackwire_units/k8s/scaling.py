import pulumi

from stackwire_units.k8s.identity import identity
from stackwire_units.k8s.manifests.manifest import Manifest
from stackwire_units.k8s.objects import Applied, Objects

_HOLDER = "stackwire-handover"


def hand_over_replicas(
    objects: Objects, workload: Manifest, autoscaler: Applied
) -> pulumi.Output[None]:
    """Leaving `replicas` out of a running workload would reset it to 1, unless the autoscaler holds the field."""

    def hand_over(_: str) -> None:
        if pulumi.runtime.is_dry_run():
            return
        api_version, kind, namespace, name = identity(workload)
        path = objects.api.path(api_version, kind, namespace, name)
        live = objects.api.get(path)
        entries = live["metadata"].get("managedFields", []) if live else []
        holders = [each for each in entries if "f:replicas" in each["fieldsV1"].get("f:spec", {})]
        if live and not any(
            "subresource" in each or each["manager"] == _HOLDER for each in holders
        ):
            held = {
                "apiVersion": api_version,
                "kind": kind,
                "spec": {"replicas": live["spec"]["replicas"]},
            }
            objects.api.apply(path, held | {"metadata": {"name": name}}, _HOLDER)

    return autoscaler.resource.urn.apply(hand_over)
