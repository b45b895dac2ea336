"""The CRDs that Traefik watches. Other controllers may need them too, so they are never deleted."""

import shutil
from pathlib import Path

from stackwire import Context, StackwireError
from stackwire.k8s import Manifests
from stackwire.kit import read_manifests
from stackwire.traefik.controller import CrdFilesStep
from stackwire_units.k8s.manifest import established
from stackwire_units.kit import Live, Manifest, Objects, Placement, as_declared, owner_of

_KIND = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_NEEDED = {
    "gateway.networking.k8s.io": (
        "backendtlspolicies gatewayclasses gateways grpcroutes httproutes referencegrants tlsroutes"
    ),
    "traefik.io": (
        "ingressroutes ingressroutetcps ingressrouteudps middlewares middlewaretcps "
        "serverstransports serverstransporttcps tlsoptions tlsstores traefikservices"
    ),
}


def released(ctx: Context[CrdFilesStep]) -> CrdFilesStep.Outputs:
    file = shutil.which("traefik-crds")
    if file is None:
        raise StackwireError("the CRDs have not been fetched", "Name their files in `crds`.")
    return _install(ctx, [Path(file)])


def program(ctx: Context[CrdFilesStep]) -> CrdFilesStep.Outputs:
    return _install(ctx, [ctx.folder / path.expanduser() for path in ctx.args.files])


def _install(ctx: Context[CrdFilesStep], files: list[Path]) -> CrdFilesStep.Outputs:
    cluster = Placement.chosen(ctx).cluster
    objects = Objects(ctx, cluster).keeping()
    documents = (each.content for each in read_manifests(files))
    given = {each["metadata"]["name"]: each for each in documents if each["kind"] == _KIND[1]}
    names = [f"{kind}.{group}" for group, kinds in _NEEDED.items() for kind in kinds.split()]
    can_look = cluster.kubeconfig.is_issued
    missing = []
    for name in names:
        live = objects.api.get(objects.api.path(*_KIND, None, name)) if can_look else None
        if name in given and (not live or _is_its_own(objects, given[name], live)):
            objects.apply(as_declared(given[name])).live(established)
        elif can_look and not live:
            missing.append(name)
    if missing:
        cause = f"Traefik needs CRDs that neither the cluster nor `crds` has: {', '.join(missing)}"
        raise StackwireError(cause, "Name their files too, or write `crds: release`.")
    return CrdFilesStep.Outputs(crds=Manifests(cluster=cluster, objects=names))


def _is_its_own(objects: Objects, crd: Manifest, live: Live) -> bool:
    """Whether the instance has installed it, or an earlier life of its graph has left it."""
    mark = owner_of(live)
    owner = objects.ctx.owner
    was_left = bool(mark) and mark != owner and mark.split("/")[:2] == owner.split("/")[:2]
    return was_left or objects.has_made(crd)
