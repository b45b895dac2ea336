"""The program of `image.build`."""

import hashlib
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stackwire import UNKNOWN, Context, Late, Secret, StackwireError, when_known
from stackwire.image import BuildUnit, Image, SandboxBuildStep
from stackwire_units.image.builders import Build, builder_for
from stackwire_units.image.context import BuildContext, fingerprint
from stackwire_units.image.registry import SANDBOX_HOST
from stackwire_units.image.stores import ImageStore, RegistryStore, SandboxStore
from stackwire_units.kit import performed


def program(ctx: Context[BuildUnit]) -> BuildUnit.Outputs:
    registry = ctx.inputs.registry
    if not (registry or ctx.is_offline):
        raise StackwireError(
            f"{ctx.name} has no registry to push its image to",
            "Wire an `image.registry` to the input `registry`, or use --sandbox.",
        )
    name = ctx.args.name or ctx.id
    repository = f"{registry.prefix}/{name}" if registry else name
    config = registry.push_config if registry else None
    store = partial(RegistryStore, ctx=ctx, repository=repository, config=config)
    pull_config = registry.pull_config if registry else None
    return _outputs(ctx, repository, "linux/amd64", store, pull_config)


def sandbox_program(ctx: Context[SandboxBuildStep]) -> BuildUnit.Outputs:
    args = ctx.args
    repository = f"{SANDBOX_HOST}/{args.name or ctx.id}"
    store = partial(
        SandboxStore,
        folder=Path(args.images),
        repository=repository,
        docker_hub_mirror=args.docker_hub_mirror,
    )
    return _outputs(ctx, repository, None, store, None)


def _outputs(
    ctx: Context[Any],
    repository: str,
    default_platform: str | None,
    store_for: Callable[..., ImageStore],
    pull_config: Secret | None,
) -> BuildUnit.Outputs:
    args: BuildUnit.Args = ctx.args
    source = ctx.fingerprint or fingerprint(args, ctx.folder, ())
    target_platform = args.platform or default_platform

    def tag_for(*values: str) -> str:
        build_args = sorted(zip(args.build_args, values, strict=True))
        recipe = source, args.target, target_platform, build_args, sorted(args.secrets)
        return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:32]

    def find_or_build(tag: str, *values: str) -> str:
        store = store_for(tag=tag)
        build_args = dict(zip(args.build_args, values, strict=True))
        return _existing(ctx, store) or _build(ctx, store, source, target_platform, build_args)

    tag = when_known(tag_for, *args.build_args.values())
    digest: Late[str]
    if ctx.is_offline:
        ctx.warn("no image is built offline, so workloads refer to the image by its tag")
        digest = when_known(str, UNKNOWN)
        reference = when_known("{}:{}".format, repository, tag)
    else:
        existing = _existing(ctx, store_for(tag=tag)) if isinstance(tag, str) else None
        digest = existing or performed(ctx, find_or_build, tag, *args.build_args.values())
        reference = when_known("{}@{}".format, repository, digest)
    ctx.status("image", reference)
    image = Image(
        reference=reference, repository=repository, tag=tag, digest=digest, pull_config=pull_config
    )
    return BuildUnit.Outputs(image=image)


def _existing(ctx: Context[Any], store: ImageStore) -> str | None:
    """Return the digest of the image to reuse. The last digest wins, since a tag can be moved."""
    if ctx.flags.recreate:
        return None
    earlier = ctx.previous_outputs.get("image", {})
    if (earlier.get("repository"), earlier.get("tag")) != (store.repository, store.tag):
        return store.find()
    if digest := store.find(earlier["digest"]):
        return digest
    if ctx.flags.operation == "rollback":
        raise StackwireError(
            f"the image {earlier['reference']} no longer exists",
            "Check out that revision's source, and run the graph.",
        )
    return store.find()


def _build(
    ctx: Context[Any],
    store: ImageStore,
    source: str,
    platform: str | None,
    build_args: dict[str, str],
) -> str:
    """Build and store the image, from a copy of exactly the files that the tag stands for.

    Given the user's folder, a builder would let a `RUN` step mount the ignored files too.
    """
    context = BuildContext(ctx.args, ctx.folder)
    # The worker's own folder is private, and in memory where possible.
    with (
        TemporaryDirectory(dir=Path.cwd()) as folder,
        TemporaryDirectory(dir=store.work_folder) as copy,
    ):
        listing = context.listing()
        context.copy(listing, Path(copy))
        shutil.copyfile(context.dockerfile, Path(folder, "Dockerfile"))
        after = context.listing()
        if after != listing or context.digest(after) != source:
            newest = max(after, key=lambda path: after[path][1], default="a file")
            raise StackwireError(
                f"{newest} in {context.folder} has changed since the plan was made",
                "Run again. If a program keeps writing the file, list it in `.dockerignore`.",
            )
        name = f"localhost/stackwire/{ctx.id}:{hashlib.sha256(ctx.owner.encode()).hexdigest()[:8]}"
        build = Build(Path(copy), name, platform, build_args, ctx.flags.recreate, Path(folder))
        builder = builder_for(ctx, build, store)
        builder.build()
        return builder.publish()
