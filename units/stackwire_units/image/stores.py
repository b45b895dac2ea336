"""The places that a built image is stored in: a registry, or the sandbox's folder of images."""

import gzip
import hashlib
import json
import os
import re
import shutil
import subprocess
import tarfile
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

from stackwire import Context, Secret, StackwireError
from stackwire.document.files import private_files, write_atomically
from stackwire_units.image.context import cache_folder

_MISSING = re.compile(r"MANIFEST_UNKNOWN|NAME_UNKNOWN|NOT_FOUND|code 404")
_REFUSED = re.compile(r"UNAUTHORIZED|DENIED|code 40[13]")
_LOOKUP_SECONDS = 60
_OCI = "application/vnd.oci.image"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}


@dataclass(frozen=True, kw_only=True)
class ImageStore(ABC):
    """The place for the image `repository:tag`."""

    repository: str
    tag: str
    config: Secret | None = None
    """The credentials, in the format of Docker's config.json."""
    docker_hub_mirror: str | None = None

    @property
    def login(self) -> str:
        return self.config.reveal() if self.config else "{}"

    @property
    @abstractmethod
    def work_folder(self) -> Path:
        """An existing folder on disk, for the builder's layers and temporary files."""

    @abstractmethod
    def find(self, digest: str | None = None) -> str | None:
        """Return the digest if the store has that image, or by default the tag's digest."""

    @abstractmethod
    def add_archive(self, archive: Path) -> str:
        """Store the image in an archive from `docker save`, and return its digest."""

    @abstractmethod
    def buildah_destination(self, folder: Path) -> list[str]:
        """Return the flags and the destination of a `buildah push` that runs in `folder`.

        The folder is empty, and inside `work_folder`.
        """

    def pushed(self, digest: str) -> str:
        """Finish a push to `buildah_destination`, and return the digest."""
        return digest


@dataclass(frozen=True, kw_only=True)
class RegistryStore(ImageStore):
    ctx: Context[Any]

    @property
    def work_folder(self) -> Path:
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        return cache_folder()

    def find(self, digest: str | None = None) -> str | None:
        name = f"{self.repository}@{digest}" if digest else f"{self.repository}:{self.tag}"
        with suppress(_NoSuchImage):
            return self._crane("digest", name, timeout=_LOOKUP_SECONDS)
        return None

    def add_archive(self, archive: Path) -> str:
        self.ctx.progress(f"pushing to {self.repository}")
        return self._crane("push", archive, f"{self.repository}:{self.tag}").rpartition("@")[2]

    def buildah_destination(self, folder: Path) -> list[str]:
        return [f"docker://{self.repository}:{self.tag}"]

    def _crane(self, *words: str | Path, timeout: int | None = None) -> str:
        host = self.repository.partition("/")[0]
        with (
            TemporaryDirectory() as folder,
            private_files(Path(folder), {"config.json": self.login}),
        ):
            try:
                done = subprocess.run(
                    [self.ctx.find_tool("crane"), *words],
                    env=os.environ | ({"DOCKER_CONFIG": folder} if self.config else {}),
                    capture_output=True,
                    text=True,
                    timeout=timeout,
                )
            except subprocess.TimeoutExpired:
                cause = f"the registry {host} did not answer within {timeout} seconds"
                raise StackwireError(cause, "Check the registry's `prefix`.") from None
        if not done.returncode:
            return done.stdout.strip()
        reason = done.stderr.rpartition("Error: ")[2].strip()
        if _REFUSED.search(reason):
            raise StackwireError(
                f"the registry {host} refused access to {self.repository}: {reason}",
                f"Check `user` and `password` of the registry, or run `docker login {host}`.",
            )
        kind = _NoSuchImage if _MISSING.search(reason) else StackwireError
        raise kind(f"a request to the registry {host} failed: {reason}", "Check its `prefix`.")


@dataclass(frozen=True, kw_only=True)
class SandboxStore(ImageStore):
    """The folder `SandboxInfo.images`."""

    folder: Path

    @property
    def work_folder(self) -> Path:
        # These layers may come from substitute base images, so no other build may reuse them.
        (self.folder / "builds").mkdir(parents=True, exist_ok=True)
        return self.folder / "builds"

    def find(self, digest: str | None = None) -> str | None:
        if digest:
            return digest if self._blob(digest).exists() else None
        return self._tag_file.read_text() if self._tag_file.exists() else None

    def add_archive(self, archive: Path) -> str:
        with tarfile.open(archive) as members:

            def opened(name: str) -> BufferedReader:
                content = members.extractfile(name)
                assert isinstance(content, BufferedReader)
                return content

            [image] = json.load(opened("manifest.json"))
            manifest = {
                "schemaVersion": 2,
                "mediaType": f"{_OCI}.manifest.v1+json",
                "config": self._add_blob(opened(image["Config"]), "config.v1+json"),
                "layers": [
                    self._add_blob(opened(name), "layer.v1.tar") for name in image["Layers"]
                ],
            }
        content = json.dumps(manifest).encode()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        write_atomically(self._blob(digest), content)
        return self._tagged(digest)

    def buildah_destination(self, folder: Path) -> list[str]:
        """Push to a temporary OCI layout that shares the sandbox's blobs."""
        self._blob("sha256:").mkdir(parents=True, exist_ok=True)
        (folder / "blobs").symlink_to(self.folder / "blobs")
        return ["oci:."]

    def pushed(self, digest: str) -> str:
        # buildah compresses a layer again at every push, unless the uncompressed layer is stored.
        for layer in json.loads(self._blob(digest).read_bytes())["layers"]:
            if layer["mediaType"].endswith("gzip"):
                with gzip.open(self._blob(layer["digest"])) as content:
                    self._add_blob(content, "layer.v1.tar")
        return self._tagged(digest)

    def _tagged(self, digest: str) -> str:
        write_atomically(self._tag_file, digest.encode())
        return digest

    @property
    def _tag_file(self) -> Path:
        name = f"{self.repository}:{self.tag}"
        return self.folder / "tags" / hashlib.sha256(name.encode()).hexdigest()

    def _blob(self, digest: str) -> Path:
        return self.folder.joinpath("blobs", *digest.split(":"))

    def _add_blob(self, content: BufferedIOBase, kind: str) -> dict[str, object]:
        """Store a blob unless the folder has it, and return its OCI descriptor."""
        compression = _COMPRESSIONS.get(content.read(2), "")
        content.seek(0)
        digest = f"sha256:{hashlib.file_digest(content, 'sha256').hexdigest()}"
        if not (blob := self._blob(digest)).exists():
            blob.parent.mkdir(parents=True, exist_ok=True)
            content.seek(0)
            with NamedTemporaryFile(dir=self.work_folder, delete=False) as partial:
                shutil.copyfileobj(content, partial)
            Path(partial.name).replace(blob)
        media_type = f"{_OCI}.{kind}{compression}"
        return {"mediaType": media_type, "digest": digest, "size": blob.stat().st_size}


class _NoSuchImage(StackwireError):
    pass
