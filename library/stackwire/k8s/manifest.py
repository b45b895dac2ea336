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
    """The objects that a `k8s.manifest` applied. Wire this to an `after` input to deploy an
    instance after them.
    """

    cluster: Cluster
    objects: list[str]
    files: list[str] = []
    """The manifest files that contained objects. The next run uses this list to detect files that
    have become empty.
    """


class ManifestUnit(
    PlacedUnit,
    type="k8s.manifest",
    program="stackwire_units.k8s.manifest:program",
    role="supporting",
    shows=["objects.kind", "files"],
):
    """Applies any Kubernetes objects, including CRDs.

    Namespaces and CRDs are applied first. The unit does not wait for pods. `annotations` and
    `patch` apply to every object.
    """

    class Args(InlineSecretArgs):
        __reads_as_kubectl__ = True

        objects: list[dict[str, Any]] = []
        """Manifests written inline in the graph file."""
        files: Annotated[list[Path], MANIFEST_FILES] = []
        """YAML or JSON manifest files, or folders of such files."""
        namespace: DnsLabel | None = None
        """The namespace for objects that do not specify one, if no namespace is wired. By default,
        the cluster's default namespace.
        """
        holds_data: bool = True
        """Whether to treat the custom resources as holding data, like a database managed by an
        operator. Volumes are always treated as holding data.
        """

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        manifests: Manifests

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        for index, document in enumerate(args.objects):
            if problem := manifest_fault(document):
                yield Invalid(
                    f"the manifest is not a Kubernetes object: {problem}",
                    "Give it `apiVersion`, `kind` and `metadata.name`.",
                    ("objects", index),
                )
            elif document["kind"] == "Secret" and (
                document.get("data") or document.get("stringData")
            ):
                yield Invalid(
                    "a Secret's values cannot be written in the graph file",
                    "Use the unit k8s.secret.",
                    ("objects", index),
                )
