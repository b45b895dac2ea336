from collections.abc import Iterator

from stackwire import Context, Invalid, StackwireError
from stackwire.k8s import Manifests, ManifestUnit
from stackwire.kit import read_manifests
from stackwire_units.kit import (
    Applied,
    Live,
    Manifest,
    Objects,
    Placement,
    Watch,
    as_declared,
    condition,
)

_CRD = "CustomResourceDefinition"
_FIRST_KINDS = ("Namespace", _CRD)


def program(ctx: Context[ManifestUnit]) -> ManifestUnit.Outputs:
    args = ctx.args
    place = Placement.chosen(ctx)
    objects = Objects(ctx, place.cluster, args)
    manifests = list(map(as_declared, [*args.objects, *_from_files(ctx)]))
    scopes = dict(_kind_and_scope(each) for each in manifests if each["kind"] == _CRD)

    def make(manifest: Manifest, *after: Applied) -> Applied:
        scope = scopes.get((manifest["apiVersion"].rpartition("/")[0], manifest["kind"]))
        metadata = dict(manifest["metadata"])
        namespace = metadata.pop("namespace", None)
        if scope == "Namespaced" if scope else objects.is_namespaced(manifest):
            metadata["namespace"] = namespace or place.namespace
        return objects.main(manifest | {"metadata": metadata}, *after, brings_its_kind=bool(scope))

    first = [make(each) for each in manifests if each["kind"] in _FIRST_KINDS]
    for applied in first:
        if applied.manifest["kind"] == _CRD:
            applied.live(established)
    made = first + [make(each, *first) for each in manifests if each["kind"] not in _FIRST_KINDS]
    ctx.status("objects", len(made))
    names = [f"{each.manifest['kind']} {each.manifest['metadata']['name']}" for each in made]
    return ManifestUnit.Outputs(manifests=Manifests(cluster=place.cluster, objects=names))


def _from_files(ctx: Context[ManifestUnit]) -> Iterator[Manifest]:
    for path in ctx.args.files:
        found = [each.content for each in read_manifests([ctx.folder / path.expanduser()])]
        if not found:
            # A failed `kustomize build > all.yaml` leaves such a file.
            ctx.warn(f"{path} holds no objects, so any that came from it before are deleted")
        yield from found


def _kind_and_scope(crd: Manifest) -> tuple[tuple[str, str], str]:
    try:
        spec = crd["spec"]
        return (spec["group"], spec["names"]["kind"]), spec["scope"]
    except (KeyError, TypeError):
        cause = f"the CRD {crd['metadata']['name']} is not whole"
        raise Invalid(cause, "Its spec needs `group`, `names.kind` and `scope`.") from None


def established(watch: Watch) -> Live:
    def is_established(crd: Live, _: float) -> bool:
        if condition(crd, "Established").get("status") == "True":
            return True
        name = f"the CRD {crd['metadata']['name']}"
        naming = condition(crd, "NamesAccepted")
        if naming.get("status") == "False":
            raise StackwireError(f"{name} is refused: {naming['message']}", "Rename its kind.")
        watch.progress(f"waiting for {name}")
        return False

    return watch.until(is_established)
