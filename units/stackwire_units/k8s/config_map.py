from base64 import b64encode

from stackwire import Context, Invalid
from stackwire.k8s import ConfigMap, ConfigMapUnit
from stackwire_units.kit import Objects, Placement, checksum, manifest

_MAX_BYTES = 1 << 20


def program(ctx: Context[ConfigMapUnit]) -> ConfigMapUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    texts = dict(args.data)
    binaries = {}
    for key, path in args.files.items():
        content = (ctx.folder / path.expanduser()).read_bytes()
        if len(content) > _MAX_BYTES:
            raise Invalid(
                f"{path} is larger than a config map may be, 1 MiB",
                "Put it in an image or a volume.",
            )
        try:
            texts[key] = content.decode()
        except UnicodeDecodeError:
            binaries[key] = b64encode(content).decode()
    body = manifest("v1", "ConfigMap", place.namespace, name, data=texts, binaryData=binaries)
    Objects(ctx, place.cluster, args).main(body)
    content_by_key = {**texts, **binaries}
    ctx.status("keys", list(content_by_key))
    config = ConfigMap(
        **place.located(name), keys=list(content_by_key), checksum=checksum(content_by_key)
    )
    return ConfigMapUnit.Outputs(config=config)
