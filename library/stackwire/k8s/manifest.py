from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import stackwire
from stackwire import Entity, Invalid
from stackwire.k8s.entities import Cluster
from stackwire.kit import (
    MANIFEST_FILES,
    DnsLabel,
    InlineSecretArgs,
    PlacedInputs,
    PlacedUnit,
    manifest_fault,
)


class Manifests(Entity, type="k8s.manifests"):
    """Objects that have been applied. Wire this to `after` to come after them."""

    cluster: Cluster
    objects: list[str]
    files: list[str] = []
    """The files that had objects, so that the next run can tell which have become empty."""


class ManifestUnit(PlacedUnit, type="k8s.manifest", program="stackwire_units.k8s.manifest:program"):
    """Any objects, CRDs included. Namespaces and CRDs go first, and nothing waits for pods.

    `annotations` and `patch` apply to every object.
    """

    class Args(InlineSecretArgs):
        __reads_as_kubectl__ = True

        objects: list[dict[str, Any]] = []
        """Manifests, inline."""
        files: Annotated[list[Path], MANIFEST_FILES] = []
        """YAML or JSON files, or folders of them."""
        namespace: DnsLabel | None = None
        """For objects that name none, if none is wired. By default, the cluster's."""
        holds_data: bool = True
        """Whether its custom resources hold data, as an operator's database does.
        Volumes always do.
        """

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        manifests: Manifests

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        for index, document in enumerate(args.objects):
            if fault := manifest_fault(document):
                yield Invalid(
                    f"this is not a Kubernetes object: {fault}", "Add that.", ("objects", index)
                )
            elif document["kind"] == "Secret" and (
                document.get("data") or document.get("stringData")
            ):
                yield Invalid(
                    "secrets are never in this file", "Use the unit k8s.secret.", ("objects", index)
                )
