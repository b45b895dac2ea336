"""The program of `image.registry`."""

import json
from base64 import b64encode

from stackwire import Context, Secret
from stackwire.image import Registry, RegistryUnit, SandboxRegistryStep

SANDBOX_HOST = "sandbox.localhost"
_DOCKER_HUB = {"docker.io": "https://index.docker.io/v1/"}


def program(ctx: Context[RegistryUnit]) -> RegistryUnit.Outputs:
    args = ctx.args
    host = args.prefix.partition("/")[0]
    push = _docker_config(host, args.user, args.password)
    pull = _docker_config(host, args.pull_user, args.pull_password) or push
    ctx.status("prefix", args.prefix)
    registry = Registry(prefix=args.prefix, push_config=push, pull_config=pull)
    return RegistryUnit.Outputs(registry=registry)


def sandbox_program(_: Context[SandboxRegistryStep]) -> RegistryUnit.Outputs:
    return RegistryUnit.Outputs(registry=Registry(prefix=SANDBOX_HOST))


def _docker_config(host: str, user: str | None, password: Secret | None) -> Secret | None:
    if password is None:
        return None
    login = b64encode(f"{user}:{password.reveal()}".encode()).decode()
    return Secret(json.dumps({"auths": {_DOCKER_HUB.get(host, host): {"auth": login}}}))
