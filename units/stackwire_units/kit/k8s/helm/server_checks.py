"""The two steps that Helm leaves out: a dry run of a chart's objects, and upgrades of its CRDs."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from stackwire import StackwireError
from stackwire_units.kit.k8s.api import Api, Live, Rejected
from stackwire_units.kit.k8s.helm.records import HELM_MANAGER, RELEASE_NAME
from stackwire_units.kit.k8s.managed_fields import entries_of
from stackwire_units.kit.k8s.manifests import (
    OWNER_ANNOTATION,
    Manifest,
    annotations_of,
    identity,
    is_subset,
    label_of,
    merged,
)


def refuse_invalid_objects(api: Api, manifests: Iterable[Manifest]) -> None:
    """Raise if the API server would reject one of a chart's objects."""
    with ThreadPoolExecutor(8) as pool:
        refusals = list(filter(None, pool.map(partial(_refusal, api), manifests)))
    if refusals:
        raise Rejected("\n".join(refusals), "Correct the chart's values.")


def outdated_crds(api: Api, crds: Iterable[Manifest]) -> list[Manifest]:
    """Return the CRDs of a `crds` folder that Helm has installed, and that have changed since.

    Raises if the new CRD lacks a version in which objects are stored.
    """
    outdated = []
    for crd in crds:
        live = api.get(api.path(*identity(crd)))
        if not (live and _is_from_crds_folder(live)) or is_subset(crd["spec"], live["spec"]):
            continue
        versions = {version["name"] for version in crd["spec"]["versions"]}
        if dropped := sorted({*live["status"]["storedVersions"]} - versions):
            raise StackwireError(
                f"the chart's {label_of(crd)} drops {dropped[0]}, which is a stored version",
                "Upgrade to a chart that has both versions, and migrate the stored objects as its "
                "release notes say. Then remove the version from `status.storedVersions`.",
            )
        outdated.append(crd)
    return outdated


def _is_from_crds_folder(live: Live) -> bool:
    """Whether only Helm has written the CRD's spec, and no instance or release owns the CRD."""
    managers = {entry["manager"] for entry in entries_of(live) if "f:spec" in entry["fieldsV1"]}
    is_owned = annotations_of(live).keys() & {OWNER_ANNOTATION, RELEASE_NAME}
    return managers <= {HELM_MANAGER, "helm"} and not is_owned


def _refusal(api: Api, manifest: Manifest) -> str | None:
    # The run may first create a missing namespace, kind or webhook, so only validation counts.
    with suppress(StackwireError):
        try:
            _try_on_server(api, manifest)
        except Rejected as refusal:
            if "admission webhook" not in refusal.cause:
                return f"{label_of(manifest)}: {refusal.cause}"
    return None


def _try_on_server(api: Api, manifest: Manifest) -> None:
    api_version, kind, namespace, _ = identity(manifest)
    path = api.path(*identity(manifest))
    if not (live := api.get(path)):
        api.try_create(api.path(api_version, kind, namespace), manifest)
    elif not is_subset(manifest, live):
        # Helm's patch keeps other managers' fields like an apply, and drops its own like a replace.
        try:
            api.try_apply(path, manifest, HELM_MANAGER)
        except Rejected:
            version = {"resourceVersion": live["metadata"]["resourceVersion"]}
            api.try_replace(path, merged(manifest, {"metadata": version}))
