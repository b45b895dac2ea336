import pulumi

from stackwire import Context, StackwireError
from stackwire._copies import telling_annotations, without_copies
from stackwire.k8s import Manifests, ManifestUnit
from stackwire.k8s.documents import read_documents
from stackwire_units.k8s.access.api import Live
from stackwire_units.k8s.identity import annotations_of
from stackwire_units.k8s.manifests.manifest import Manifest, merged, present
from stackwire_units.k8s.objects import Applied, Objects
from stackwire_units.k8s.place import Place
from stackwire_units.k8s.waits.watch import Watch, condition

_CRD = "CustomResourceDefinition"
_SERVERS_OWN = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")


def program(ctx: Context[ManifestUnit]) -> ManifestUnit.Outputs:
    args, place = ctx.args, Place.chosen(ctx.args, ctx.inputs)
    objects = Objects(ctx, place.cluster, args)
    from_files = read_documents(ctx.folder / path.expanduser() for path in args.files)
    documents = list(map(_as_declared, [*args.objects, *(each.content for each in from_files)]))
    brought = {
        (each["spec"]["group"], each["spec"]["names"]["kind"]): each["spec"]["scope"]
        == "Namespaced"
        for each in documents
        if each["kind"] == _CRD
    }

    def make(document: Manifest, *after: Applied | pulumi.Output[Live]) -> Applied:
        kind = document["apiVersion"].rpartition("/")[0], document["kind"]
        metadata = {key: value for key, value in document["metadata"].items() if key != "namespace"}
        if brought[kind] if kind in brought else objects.is_namespaced(document):
            metadata["namespace"] = document["metadata"].get("namespace") or place.namespace
        return objects.main(
            _with_secrets_marked(document | {"metadata": metadata}),
            *after,
            brings_its_kind=kind in brought,
        )

    ground = [make(each) for each in documents if each["kind"] in ("Namespace", _CRD)]
    for applied in ground:
        if applied.manifest["kind"] == _CRD:
            applied.live(_established)
    made = ground + [
        make(each, *ground) for each in documents if each["kind"] not in ("Namespace", _CRD)
    ]
    ctx.status("objects", len(made))
    names = [f"{each.manifest['kind']} {each.manifest['metadata']['name']}" for each in made]
    return ManifestUnit.Outputs(manifests=Manifests(cluster=place.cluster, objects=names))


def _with_secrets_marked(document: Manifest) -> Manifest:
    if document["kind"] != "Secret":
        return document
    parts = {
        part: pulumi.Output.secret(document[part])
        for part in document.keys() & {"data", "stringData"}
    }
    annotations = {
        name: pulumi.Output.secret(annotations_of(document)[name])
        for name in telling_annotations(document)
    }
    return merged(document | parts, {"metadata": present({"annotations": annotations})})


def _as_declared(exported: Manifest) -> Manifest:
    """Without what `kubectl get` adds: an apply may not carry it, or it holds an earlier copy of the object."""
    document = without_copies(exported) if exported["kind"] == "Secret" else exported
    metadata = {
        key: value for key, value in document["metadata"].items() if key not in _SERVERS_OWN
    }
    return document | {"metadata": metadata}


def _established(watch: Watch) -> Live:
    for crd, _ in watch.rounds():
        if condition(crd, "Established").get("status") == "True":
            return crd
        if (names := condition(crd, "NamesAccepted")).get("status") == "False":
            raise StackwireError(
                f"the CRD {crd['metadata']['name']} is refused: {names['message']}",
                "Rename its kind.",
            )
        watch.progress(f"waiting for the CRD {crd['metadata']['name']}")
    raise AssertionError("the rounds never end")
