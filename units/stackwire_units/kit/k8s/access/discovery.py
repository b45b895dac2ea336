"""Which kinds a cluster serves, and in which versions."""

from collections.abc import Iterator
from contextlib import suppress

from stackwire import Deferred, StackwireError
from stackwire_units.kit.k8s.access.api import Api, Live


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def is_custom(api_version: str) -> bool:
    """Whether its kinds come from CRDs.

    The Gateway API is the one common exception to the rule of names.
    """
    group = group_of(api_version)
    return group == "gateway.networking.k8s.io" or ("." in group and not group.endswith(".k8s.io"))


def served_version(api: Api, api_version: str, kind: str) -> str | None:
    """Return that version if the cluster serves the kind in it, or else another of its group that
    does.
    """

    def candidates() -> Iterator[str]:
        yield api_version
        if group := group_of(api_version):
            yield from (
                each["groupVersion"]
                for each in (api.get(f"/apis/{group}") or {}).get("versions", ())
            )

    for candidate in candidates():
        with suppress(Deferred):
            api.resource(candidate, kind)
            return candidate
    return None


def served_kinds(api: Api) -> Iterator[tuple[str, Live]]:
    """Yield each resource after its API version, with a group's preferred version first."""
    groups = (api.get("/apis") or {}).get("groups", ())
    for api_version in (
        "v1",
        *(each["groupVersion"] for group in groups for each in group["versions"]),
    ):
        try:
            yield from ((api_version, resource) for resource in api.kinds(api_version).values())
        except StackwireError:
            if not _is_aggregated(api, api_version):
                raise


def _is_aggregated(api: Api, api_version: str) -> bool:
    """Whether a server of its own answers for it, as for metrics.

    Those are often down, and store nothing here.
    """
    group, _, version = api_version.rpartition("/")
    registration = api.get(f"/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}") or {}
    return bool(registration.get("spec", {}).get("service"))
