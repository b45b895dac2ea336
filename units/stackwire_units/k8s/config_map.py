from base64 import b64encode

from stackwire import Context, Invalid
from stackwire.k8s import ConfigMap, ConfigMapUnit
from stackwire_units.k8s.key_values import checksum
from stackwire_units.k8s.manifests.manifest import manifest
from stackwire_units.k8s.objects import Objects
from stackwire_units.k8s.place import Place

_MAX_BYTES = 1 << 20


def program(ctx: Context[ConfigMapUnit]) -> ConfigMapUnit.Outputs:
    args, place = ctx.args, Place.ready(ctx)
    name, texts, binaries = args.name or ctx.id, dict(args.data), {}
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
