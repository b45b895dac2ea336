from stackwire import Context
from stackwire.k8s import Volume, VolumeUnit
from stackwire_units.k8s.manifests.volumes import volume_spec
from stackwire_units.kit import Objects, Placement, VolumeClaim, manifest


def program(ctx: Context[VolumeUnit]) -> VolumeUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    claim = manifest("v1", "PersistentVolumeClaim", place.namespace, name, spec=volume_spec(args))
    applied = Objects(ctx, place.cluster, args).keeping(args.keep).main(claim)
    ctx.claim(VolumeClaim.of(ctx, place.cluster.id, applied.manifest))
    ctx.status("size", args.size)
    volume = Volume(**place.located(name), source=ctx.source, access_modes=[*args.access_modes])
    return VolumeUnit.Outputs(volume=volume)
