"""Container images that are built from source, and the registries that store them."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

import stackwire
from stackwire import Entity, Invalid, Late, SandboxInfo, Secret, Unit
from stackwire.kit import text_rule


def _rule(what: str, pattern: str, limit: int, remedy: str) -> AfterValidator:
    return AfterValidator(text_rule(what, pattern, limit, remedy))


_PATH = r"[a-z0-9]+(([.]|__?|-+)[a-z0-9]+)*"
_HOST = r"(localhost(:[0-9]{1,5})?|[-a-zA-Z0-9]+((\.[-a-zA-Z0-9]+)+(:[0-9]{1,5})?|:[0-9]{1,5}))"
Prefix = Annotated[
    str,
    _rule(
        "the prefix",
        rf"{_HOST}(/{_PATH})*",
        200,
        "Write a host and a path in lower case, with no scheme, like ghcr.io/acme or "
        "docker.io/acme.",
    ),
]
RepositoryName = Annotated[
    str, _rule("the name", rf"{_PATH}(/{_PATH})*", 100, "Write it in lower case, like shop/web.")
]
Identifier = Annotated[
    str, _rule("the name", r"\w[-.\w]*", 200, "Use letters, digits, `_`, `-` and `.`.")
]
Platform = Annotated[
    str, _rule("the platform", r"linux/\w+(/\w+)?", 50, "Write one platform, like linux/arm64.")
]


class Registry(Entity, type="image.registry"):
    """A place in a container registry to push images to, with the credentials for that."""

    prefix: str
    push_config: Secret | None = None
    """The credentials for pushing, in the format of Docker's config.json."""
    pull_config: Secret | None = None
    """The credentials for pulling, as the `.dockerconfigjson` of a Kubernetes pull secret."""


class Image(Entity, type="image.image"):
    """A container image that was built from source."""

    reference: Late[str]
    """The image's name, pinned by digest: `REPOSITORY@DIGEST`."""
    repository: str
    tag: Late[str]
    """A hash of everything that the image was built from."""
    digest: Late[str]
    pull_config: Secret | None = None
    """The credentials for pulling, as the `.dockerconfigjson` of a Kubernetes pull secret."""


class RegistryUnit(
    Unit,
    type="image.registry",
    category="Images",
    program="stackwire_units.image.registry:program",
    lookup=True,
    providers=[],
    shows=["prefix"],
    role="supporting",
    icon=("◇", "blue"),
):
    """An existing container registry, to which `image.build` pushes.

    Each workload that runs such an image gets a pull secret. The sandbox uses no registry.
    """

    sandbox_unit = "stackwire.image:SandboxRegistryStep"

    class Args(stackwire.Args):
        prefix: Prefix
        """The registry's host and a path, like `ghcr.io/acme`. Each image's name is appended."""
        user: str | None = None
        """The user that pushes. By default, your `docker login` is used, and pods get no pull
        secret.
        """
        password: Secret | None = None
        """The password or token of `user`."""
        pull_user: str | None = None
        """The user that pods pull as. By default `user`. Set a read-only user, so that the cluster
        does not hold credentials that can push.
        """
        pull_password: Secret | None = None
        """The password or token of `pull_user`."""

        @model_validator(mode="after")
        def _check_pairs(self) -> Self:
            for user, password in (("user", "password"), ("pull_user", "pull_password")):
                if (getattr(self, user) is None) != (getattr(self, password) is None):
                    cause = f"`{user}` and `{password}` must be set together"
                    raise Invalid(cause, "Set both, or neither.")
            return self

    class Outputs(stackwire.Outputs):
        registry: Registry


class SandboxRegistryStep(
    Unit,
    type="image.sandbox-registry",
    program="stackwire_units.image.registry:sandbox_program",
    lookup=True,
    providers=[],
):
    """Replaces every registry in the sandbox, so that nothing is pushed and no secret is read."""

    class Args(stackwire.Args):
        pass

    Outputs = RegistryUnit.Outputs


class BuildUnit(
    Unit,
    type="image.build",
    category="Images",
    program="stackwire_units.image.build:program",
    fingerprint="stackwire_units.image.context:fingerprint",
    providers=[],
    shows=["context"],
    role="supporting",
    icon=("◇", "blue"),
    essential=["context", "dockerfile", "build_args"],
):
    """Builds a container image from a Dockerfile, with Docker, Podman or buildah.

    The image is built only if the registry has no image of the same files and args. Wire the image
    to a workload's `image` input.
    """

    sandbox_unit = "stackwire.image:SandboxBuildStep"

    class Args(stackwire.Args):
        context: Path = Path()
        """The folder to build from. Files that its `.dockerignore` lists do not count."""
        dockerfile: Path = Path("Dockerfile")
        """The Dockerfile's path, relative to `context`."""
        target: Identifier | None = None
        """The stage to build. By default, the last stage."""
        build_args: dict[Identifier, Late[str]] = {}
        """The values of `ARG` instructions. Anyone who has the image can read these values."""
        secrets: dict[Identifier, Secret] = {}
        """Build secrets by id, for `RUN --mount=type=secret,id=ID`. Changing a secret's value does
        not cause a build.
        """
        platform: Platform | None = None
        """The platform to build for. By default `linux/amd64`, and in the sandbox the sandbox's."""
        name: RepositoryName | None = None
        """The image's name after the registry's prefix. By default, the instance's id."""

    class Inputs(stackwire.Inputs):
        registry: Registry | None = None
        """The registry to push to. Required outside the sandbox."""

    class Outputs(stackwire.Outputs):
        image: Image


class SandboxBuildStep(
    BuildUnit,
    type="image.sandbox-build",
    program="stackwire_units.image.build:sandbox_program",
):
    """Replaces `image.build` in the sandbox, and stores the image in the sandbox."""

    class Args(BuildUnit.Args):
        images: str
        """The sandbox's folder of images."""
        docker_hub_mirror: str | None = None

        def sandbox_overrides(self, sandbox: SandboxInfo) -> dict[str, Any]:
            return {"images": str(sandbox.images), "docker_hub_mirror": sandbox.docker_hub_mirror}
