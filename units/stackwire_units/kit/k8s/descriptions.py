"""Describes live Kubernetes objects to a person: status, events and use of resources."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

import yaml

from stackwire import StackwireError
from stackwire.kit.quantity import amount_of
from stackwire_units.kit.k8s.api import Api, Live
from stackwire_units.kit.k8s.manifests import present

_METADATA = ("name", "namespace", "creationTimestamp", "labels", "finalizers")


def description(api: Api, kind: str, live: Live) -> str:
    """Return an object's status and events. Its spec and annotations may hold secrets."""
    metadata = live["metadata"]
    events = api.items(
        f"/api/v1/namespaces/{metadata.get('namespace', 'default')}/events",
        fieldSelector=f"involvedObject.uid={metadata['uid']}",
    )
    fields = {
        "kind": kind,
        **{key: metadata.get(key) for key in _METADATA},
        "node": live["spec"].get("nodeName") if kind == "Pod" else None,
        "events": event_lines(events),
        "status": live.get("status"),
    }
    return yaml.safe_dump(present(fields), sort_keys=False, allow_unicode=True, width=1000)


def event_lines(events: Iterable[Live]) -> list[str]:
    """Return each distinct event with the local time at which it last occurred, oldest first."""
    latest = {
        f"{event.get('reason')}: {event.get('message', '').strip()}": _time_of(event)
        for event in sorted(events, key=_time_of)
    }
    return [f"{latest[text]:%H:%M:%S} {text}" for text in sorted(latest, key=latest.__getitem__)]


def pod_usage(api: Api, pod: Live) -> str:
    """Return a pod's use of CPU and memory, or '' if the metrics API does not have the pod."""
    path = "/apis/metrics.k8s.io/v1beta1/namespaces/{namespace}/pods/{name}"
    with suppress(StackwireError):
        if metrics := api.get(path.format_map(pod["metadata"])):
            usages = [container["usage"] for container in metrics["containers"]]
            cpu, memory = (
                sum((amount_of(usage[key]) for usage in usages), Decimal())
                for key in ("cpu", "memory")
            )
            return f"{cpu * 1000:.0f}m {memory / 2**20:.0f}Mi"
    return ""


def _time_of(event: Live) -> datetime:
    times = event.get("lastTimestamp"), event.get("eventTime")
    text = next(filter(None, times), event["metadata"]["creationTimestamp"])
    return datetime.fromisoformat(text).astimezone()
