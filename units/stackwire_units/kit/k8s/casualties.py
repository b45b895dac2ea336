"""What the cluster deletes along with an object: a namespace's content, a CRD's objects, an
operator's volumes.
"""

from collections.abc import Iterator
from contextlib import suppress

from stackwire.contract.detailed_claim import Casualty
from stackwire_units.kit.k8s.access.api import Api, Live
from stackwire_units.kit.k8s.access.discovery import group_of, is_custom, served_kinds
from stackwire_units.kit.k8s.access.refusals import Forbidden
from stackwire_units.kit.k8s.helm.records import (
    RECORD_TYPE,
    mark_in,
    mark_of,
    release_of,
    revisions_of,
)
from stackwire_units.kit.k8s.holders import own_bare_pods
from stackwire_units.kit.k8s.identity import HOLDS_DATA, key_of, label_of, release_key
from stackwire_units.kit.k8s.kept_inside import kept_in

_STORES = (("v1", "PersistentVolumeClaim"), ("apps/v1", "StatefulSet"))
_BOOKKEEPING_KINDS = ("Event", "Endpoints", "PodMetrics")
_IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))
_POD_FIELDS = {"template", "jobTemplate", "containers"}


def casualties_of(api: Api, cluster_id: str, doomed: Live) -> Iterator[Casualty]:
    yield from kept_in(doomed)
    try:
        found = [each for each in _dependents(api, doomed) if _is_worth_naming(each)]
    except Forbidden:
        label = f"whatever is in {label_of(doomed)}, which this user may not list"
        yield Casualty("", label, mark="unknown", holds_data=True, is_precious=True)
        return
    is_crd = doomed["kind"] == "CustomResourceDefinition"
    yield from {
        each.label: each for each in (_casualty(api, cluster_id, live, is_crd) for live in found)
    }.values()


def _dependents(api: Api, doomed: Live) -> Iterator[Live]:
    metadata = doomed["metadata"]
    if doomed["kind"] == "Namespace":
        yield from _content(api, metadata["name"])
    elif doomed["kind"] == "CustomResourceDefinition":
        spec = doomed["spec"]
        for version in [each["name"] for each in spec["versions"] if each["served"]][:1]:
            api_version = f"{spec['group']}/{version}"
            yield from api.items(f"/apis/{api_version}/{spec['names']['plural']}")
    elif doomed["kind"] == "PersistentVolumeClaim":
        yield from own_bare_pods(api, doomed)
    elif doomed["kind"] == "StatefulSet" or is_custom(doomed["apiVersion"]):
        with suppress(Forbidden):
            for api_version, kind in _STORES:
                for each in _listed(api, api_version, kind, metadata.get("namespace")):
                    if any(
                        owner["uid"] == metadata["uid"]
                        for owner in each["metadata"].get("ownerReferences", ())
                    ):
                        yield each


def _content(api: Api, namespace: str) -> Iterator[Live]:
    seen = set()
    for api_version, resource in served_kinds(api):
        group_and_kind = group_of(api_version), resource["kind"]
        is_stored = resource["namespaced"] and {"list", "delete"} <= set(resource["verbs"])
        if is_stored and group_and_kind not in seen and resource["kind"] not in _BOOKKEEPING_KINDS:
            seen.add(group_and_kind)
            try:
                yield from _listed(api, api_version, resource["kind"], namespace)
            except Forbidden:
                # Even a namespace's administrator may not list every kind.
                if resource["kind"] in HOLDS_DATA:
                    raise


def _listed(api: Api, api_version: str, kind: str, namespace: str | None) -> list[Live]:
    return [
        each | {"apiVersion": api_version, "kind": kind}
        for each in api.items(api.path(api_version, kind, namespace))
    ]


def _is_worth_naming(live: Live) -> bool:
    metadata = live["metadata"]
    if live["kind"] in HOLDS_DATA:
        return True
    is_derived = any(owner.get("controller") for owner in metadata.get("ownerReferences", ()))
    return not (
        is_derived
        or "deletionTimestamp" in metadata
        or (live["kind"], metadata["name"]) in _IN_EVERY_NAMESPACE
    )


def _label_with_what_is_kept(live: Live) -> str:
    kept = ", ".join(sorted(each.label for each in kept_in(live)))
    return f"{label_of(live)} (with {kept})" if kept else label_of(live)


def _casualty(api: Api, cluster_id: str, live: Live, goes_with_its_crd: bool) -> Casualty:
    if live["kind"] == "Secret" and live.get("type") == RECORD_TYPE:
        namespace = live["metadata"]["namespace"]
        name = live["metadata"]["labels"]["name"]
        mark = mark_in(revisions_of(api, namespace, name))
        key = release_key(cluster_id, namespace, name)
        return Casualty(
            key, f"Release {namespace}/{name}", mark, holds_data=False, is_precious=True
        )
    release = release_of(live)
    holds_data = live["kind"] in HOLDS_DATA
    runs_pods = isinstance(live.get("spec"), dict) and not _POD_FIELDS.isdisjoint(live["spec"])
    return Casualty(
        key=release_key(cluster_id, *release) if release else key_of(cluster_id, live),
        label=_label_with_what_is_kept(live),
        mark=mark_of(api, live),
        holds_data=holds_data,
        is_precious=holds_data
        or runs_pods
        or goes_with_its_crd
        or live["kind"] in ("Secret", "ConfigMap"),
    )
