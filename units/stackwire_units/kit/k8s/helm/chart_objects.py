"""The objects in a chart's rendered text, as the cluster will have them and with their secrets
marked.
"""

from collections.abc import Collection, Iterator
from typing import Any

from stackwire import Secret
from stackwire.kit.documents import parse_manifests
from stackwire.kit.kinds import CLUSTER_WIDE_KINDS
from stackwire.values.copies import holds_any
from stackwire.values.tree import map_leaves
from stackwire_units.kit.k8s.access.api import Api
from stackwire_units.kit.k8s.access.discovery import served_version
from stackwire_units.kit.k8s.manifests import Manifest, with_encoded_data

_SHORTEST_SECRET = 4


def objects_in(text: str, namespace: str, api: Api | None) -> Iterator[Manifest]:
    """Yield the objects in a rendered chart, by default in the release's namespace.

    Offline there is no API to ask which kinds have one.
    """
    for _, document in parse_manifests(text, "the chart", is_rendered=True):
        metadata = {key: value for key, value in document["metadata"].items() if key != "namespace"}
        if _is_namespaced(document, api):
            metadata["namespace"] = document["metadata"].get("namespace") or namespace
        yield with_encoded_data(document) | {"metadata": metadata}


def with_secrets_marked(manifest: Manifest, secrets: Collection[str]) -> Manifest:
    """Mark as secret a Secret's values, and every text that holds one of the release's secret
    values.
    """
    telling = [each.strip() for each in secrets if len(each.strip()) >= _SHORTEST_SECRET]

    def marked(leaf: Any) -> Any:
        return Secret(leaf) if holds_any(leaf, telling) else leaf

    whole = dict(map_leaves(manifest, marked))
    if manifest["kind"] == "Secret" and "data" in manifest:
        whole["data"] = map_leaves(manifest["data"], lambda leaf: Secret(str(leaf)))
    return whole


def _is_namespaced(document: Manifest, api: Api | None) -> bool:
    if api and (api_version := served_version(api, document["apiVersion"], document["kind"])):
        return bool(api.resource(api_version, document["kind"])["namespaced"])
    return document["kind"] not in CLUSTER_WIDE_KINDS
