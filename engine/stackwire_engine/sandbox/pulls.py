"""Gets images for the node: from their registries, else from the cache, else as stand-ins."""

import os
import re
import subprocess
from dataclasses import dataclass

from stackwire import StackwireError
from stackwire_engine.sandbox.assembling import assembled
from stackwire_engine.sandbox.image_cache import ImageCache
from stackwire_engine.sandbox.machines.node_images import node_image
from stackwire_engine.sandbox.stand_ins import STAND_INS
from stackwire_engine.tools.sandbox_extras import CRANE
from stackwire_engine.tools.source import Progress, Unavailable

REGISTRIES_VARIABLE = "STACKWIRE_REGISTRIES"
"""If set, the only hosts that images are pulled from, with commas between them."""

_SECONDS_FOR_A_MANIFEST = 20
_REFUSAL = re.compile(r"MANIFEST_UNKNOWN|NAME_UNKNOWN|UNAUTHORIZED|DENIED|code 40[134]")


class OutOfReach(StackwireError):
    """The registry has given no answer about the image, neither yes nor no."""


@dataclass(frozen=True)
class Puller:
    """Runs on the host, and so with the user's network and registry credentials."""

    cache: ImageCache
    tell: Progress

    def manifest(self, repository: str, reference: str) -> str:
        """Return the digest of the manifest that a tag or a digest means, which is then cached."""
        if ":" in reference:
            return self._cached_or_pulled("manifest", repository, reference)

        name = f"{repository}:{reference}"
        try:
            digest = self._pull("manifest", name)
        except OutOfReach as silence:
            return self._without_registry(repository, reference, silence)
        self.cache.remember(name, digest)
        return digest

    def blob(self, repository: str, digest: str) -> str:
        return self._cached_or_pulled("blob", repository, digest)

    def _cached_or_pulled(self, part: str, repository: str, digest: str) -> str:
        is_cached = self.cache.blob(digest).exists()
        return digest if is_cached else self._pull(part, f"{repository}@{digest}")

    def _without_registry(self, repository: str, tag: str, silence: OutOfReach) -> str:
        name = f"{repository}:{tag}"
        if digest := self.cache.digest_of(name):
            self.tell(f"{name} is as it was last pulled: {silence.cause}")
            return digest
        try:
            if image := node_image(name):
                digest, content = image.assembled(self.cache, self.tell)
            elif repository in STAND_INS:
                digest, package = assembled(STAND_INS[repository], tag, self.cache, self.tell)
                content = f"conda-forge's {package}"
            else:
                raise silence
        except Unavailable as error:
            raise OutOfReach(f"{silence.cause}; and conda-forge has no stand-in: {error}") from None
        self.tell(f"{name} is a stand-in with {content}: {silence.cause}")
        return digest

    def _pull(self, part: str, name: str) -> str:
        registry = name.partition("/")[0]
        allowed = os.environ.get(REGISTRIES_VARIABLE)
        if allowed is not None and {registry, registry.partition(":")[0]}.isdisjoint(
            allowed.split(",")
        ):
            raise OutOfReach(f"{registry} is not among {REGISTRIES_VARIABLE}")

        command = [str(CRANE.ensure(lambda _: None).path), part, "--", name]
        limit = _SECONDS_FOR_A_MANIFEST if part == "manifest" else None
        with self.cache.draft() as draft:
            try:
                done = subprocess.run(
                    command, stdout=draft, stderr=subprocess.PIPE, text=True, timeout=limit
                )
            except subprocess.TimeoutExpired:
                raise OutOfReach(f"{registry} has not answered in {limit} seconds") from None
            if done.returncode == 0:
                return self.cache.keep(draft)

        why = done.stderr.rpartition("Error: ")[2].strip()
        if _REFUSAL.search(why):
            remedy = f"If it is private, run `docker login {registry}` on the host."
            raise StackwireError(f"{registry} does not give it: {why}.", remedy)
        raise OutOfReach(f"{registry} cannot be reached ({why.rpartition(': ')[2]})")
