from base64 import b64encode

from stackwire import Context
from stackwire.k8s import ConfigMap, ConfigMapUnit
from stackwire.k8s.args.config_files import files_by_key
from stackwire_units.kit import Objects, Placement, checksum, manifest, secret_checksum


def program(ctx: Context[ConfigMapUnit]) -> ConfigMapUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    texts = dict(args.data)
    binaries = {}
    for key, path in files_by_key(args.files, ctx.folder, args.data).items():
        content = path.read_bytes()
        try:
            texts[key] = content.decode()
        except UnicodeDecodeError:
            binaries[key] = b64encode(content).decode()
    body = manifest("v1", "ConfigMap", place.namespace, name, data=texts, binaryData=binaries)
    Objects(ctx, place.cluster, args).main(body)
    content_by_key = {**texts, **binaries}
    ctx.status("keys", list(content_by_key))
    digest = checksum(content_by_key)
    if args.inline_secrets:
        digest = checksum({"data": digest, "secrets": secret_checksum(ctx, args.inline_secrets)})
    config = ConfigMap(**place.located(name), keys=list(content_by_key), checksum=digest)
    return ConfigMapUnit.Outputs(config=config)
