"""The fetcher: a process on the host's network that downloads images and programs for the sandbox.

The only argument is the layout file. Standard input is a socket, over which the supervisor sends a
listener inside the sandbox and a listener on the host. The fetcher exits when that socket closes.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path
from threading import Lock, Thread
from typing import IO, Any, ClassVar
from urllib.parse import unquote

from stackwire import StackwireError
from stackwire_engine.system import kill_session
from stackwire_engine.tools.catalogue import CRANE
from stackwire_engine.tools.sources import ProgressCallback, SourceUnavailable
from stackwire_sandbox.addons import ENFORCER_PATH, fetch_enforcer
from stackwire_sandbox.images import BUILT_IMAGES_HOST, ImageCache, LocalImages
from stackwire_sandbox.layout import Layout
from stackwire_sandbox.machines.mirror import MIRROR_PATH, mirror_file
from stackwire_sandbox.notices import post_notice
from stackwire_sandbox.substitute_images import CONDA_IMAGES, assemble_conda_image, node_image

_REGISTRIES_VARIABLE = "STACKWIRE_REGISTRIES"
"""The environment variable that limits image pulls to a comma-separated list of hosts."""

_MANIFEST_TIMEOUT_SECONDS = 20
_REFUSAL = re.compile(r"MANIFEST_UNKNOWN|NAME_UNKNOWN|UNAUTHORIZED|DENIED|code 40[134]")
_CHUNK_BYTES = 1 << 20

_PART = r"/(?P<part>manifests|blobs)/(?P<reference>sha256:[0-9a-f]{64}|\w[-\w.]*)"
# The URL of containerd's request to a mirror. `ns` names the real registry.
_PULL = re.compile(rf"/v2/(?P<name>[a-z0-9][-\w./]*){_PART}\?ns=(?P<registry>\w[-\w.:]*)")
_OFFICIAL_PULL = re.compile(rf"/v2/library/[a-z0-9][-\w.]*{_PART}")


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, layout: Layout, *request: Any) -> None:
        self._layout = layout
        self._notify = partial(post_notice, layout)
        super().__init__(*request)

    def do_GET(self) -> None:
        try:
            if self.path == ENFORCER_PATH:
                self._send_enforcer()
            elif self.path.startswith(f"{MIRROR_PATH}/"):
                self._send_download(self.path.removeprefix(MIRROR_PATH))
            elif pull := _PULL.fullmatch(unquote(self.path)):
                self._send_part(pull)
            else:
                self.send_error(404)
        except StackwireError as error:
            # containerd reports only the status line of a response, so the message goes there.
            reason = " ".join(str(error).split()).encode("ascii", "replace").decode()
            self.send_error(424, reason)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _send_part(self, request: re.Match[str]) -> None:
        local = LocalImages(self._layout.images)
        puller = _Puller(ImageCache(), self._notifier_without_repeats())
        repository = f"{request['registry']}/{request['name']}"
        reference = request["reference"]
        is_manifest = request["part"] == "manifests"
        digest = local.digest_of(f"{repository}:{reference}") or reference
        if not (file := local.blob(digest)).is_file():
            if request["registry"] == BUILT_IMAGES_HOST:
                raise StackwireError("the sandbox has no such image. Build it again with --force")
            digest = puller.manifest(repository, reference) if is_manifest else digest
            file = puller.cache.blob(digest)
        if not file.exists():
            self._stream(digest, _Download.of(repository, digest).chunks())
            return
        self.send_response(200)
        self.send_header("Docker-Content-Digest", digest)
        if is_manifest:
            self.send_header("Content-Type", _media_type_of(json.loads(file.read_bytes())))
        self._send_content(file)

    def _stream(self, digest: str, chunks: Iterator[bytes]) -> None:
        """Send a blob while it is downloaded: containerd waits only 30 seconds for the headers."""
        first = next(chunks, b"")  # A refusal is raised here, and can still be reported.
        self.send_response(200)
        self.send_header("Docker-Content-Digest", digest)
        self.end_headers()
        with suppress(StackwireError):  # The client detects a short blob by its digest.
            self.wfile.writelines(chain([first], chunks) if self.command == "GET" else ())

    def _send_download(self, path: str) -> None:
        if file := mirror_file(path, self._layout, self._notifier_without_repeats()):
            self.send_response(200)
            self._send_content(file)
        else:
            self.send_error(404)

    def _send_content(self, file: Path) -> None:
        self.send_header("Content-Length", str(file.stat().st_size))
        self.end_headers()
        if self.command == "GET":
            with file.open("rb") as content:
                shutil.copyfileobj(content, self.wfile, _CHUNK_BYTES)

    def _notifier_without_repeats(self) -> Callable[[str], None]:
        """Return a progress callback that notifies the user once per step, ignoring its counter."""
        seen: set[str] = set()

        def notify_once(step: str) -> None:
            if (topic := step.partition(" (")[0]) not in seen:
                seen.add(topic)
                self._notify(topic)

        return notify_once

    def _send_enforcer(self) -> None:
        found = fetch_enforcer(self._notifier_without_repeats())
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(found).encode())


class _HostHandler(_Handler):
    """Serves image builders on the host.

    Other users of the host can connect too, so only Docker Hub's official images are served.
    """

    def do_GET(self) -> None:
        if self.path == "/v2/":
            self.send_response(200)
            self.end_headers()
        elif _OFFICIAL_PULL.fullmatch(self.path):
            self.path += "?ns=docker.io"
            super().do_GET()
        else:
            self.send_error(404)


class _RegistryUnreachable(StackwireError):
    """The registry could not be contacted, so it is unknown whether it has the image."""


@dataclass(frozen=True)
class _Puller:
    """Pulls images with the host's network and the user's registry credentials.

    If a registry is unreachable, the cached image is used, or else a substitute image is built.
    """

    cache: ImageCache
    progress: ProgressCallback

    def manifest(self, repository: str, reference: str) -> str:
        """Cache the image manifest that a tag or a digest refers to, and return its digest."""
        if ":" in reference:
            is_cached = self.cache.blob(reference).exists()
            return reference if is_cached else self._pull(f"{repository}@{reference}")

        name = f"{repository}:{reference}"
        try:
            digest = self._pull(name)
        except _RegistryUnreachable as unreachable:
            return self._without_registry(repository, reference, unreachable)
        self.cache.remember(name, digest)
        return digest

    def _without_registry(
        self, repository: str, tag: str, unreachable: _RegistryUnreachable
    ) -> str:
        name = f"{repository}:{tag}"
        if digest := self.cache.digest_of(name):
            self.progress(f"Using the cached copy of {name}, because {unreachable.cause}")
            return digest
        try:
            if image := node_image(name):
                digest, content = image.assemble(self.cache, self.progress)
            elif repository in CONDA_IMAGES:
                digest, package = assemble_conda_image(
                    CONDA_IMAGES[repository], tag, self.cache, self.progress
                )
                content = f"conda-forge's {package}"
            else:
                raise unreachable
        except SourceUnavailable as error:
            raise _RegistryUnreachable(
                f"{unreachable.cause}, and a substitute image could not be built: {error}"
            ) from None
        self.progress(
            f"Using a substitute for {name}, built with {content}, because {unreachable.cause}"
        )
        return digest

    def _pull(self, name: str) -> str:
        with self.cache.draft() as draft:
            _run_crane("manifest", name, draft, _MANIFEST_TIMEOUT_SECONDS)
            return self.cache.keep(draft)


class _Download:
    """The download of a blob into the cache, which any number of requests can read meanwhile."""

    _running: ClassVar[dict[str, "_Download"]] = {}
    _lock = Lock()

    def __init__(self, name: str, digest: str) -> None:
        self._cache = ImageCache()
        self._draft = self._cache.draft()
        self._error: StackwireError | None = None
        self._thread = Thread(target=self._run, args=[name, digest], daemon=True)
        self._thread.start()

    @classmethod
    def of(cls, repository: str, digest: str) -> "_Download":
        with cls._lock:
            if digest not in cls._running:
                cls._running[digest] = cls(f"{repository}@{digest}", digest)
            return cls._running[digest]

    def chunks(self) -> Iterator[bytes]:
        offset = 0
        while True:
            is_running = self._thread.is_alive()
            if chunk := os.pread(self._draft.fileno(), _CHUNK_BYTES, offset):
                offset += len(chunk)
                yield chunk
            elif is_running:
                time.sleep(0.02)
            elif self._error:
                raise self._error
            else:
                return

    def _run(self, name: str, digest: str) -> None:
        """Download the blob. The temporary file is deleted once its last reader has finished."""
        try:
            _run_crane("blob", name, self._draft, None)
            self._cache.keep(self._draft)
        except StackwireError as error:
            self._error = error
        finally:
            with self._lock:
                del self._running[digest]


def _run_crane(part: str, name: str, output: IO[bytes], timeout: int | None) -> None:
    """Download a manifest or a blob with the user's registry credentials."""
    registry = name.partition("/")[0]
    allowed = os.environ.get(_REGISTRIES_VARIABLE)
    names = {registry, registry.partition(":")[0]}
    if allowed is not None and names.isdisjoint(allowed.split(",")):
        raise _RegistryUnreachable(
            f"the registry {registry} is not listed in {_REGISTRIES_VARIABLE}"
        )

    try:
        command = [str(CRANE.ensure(lambda _: None).path), part, "--", name]
    except StackwireError as error:  # Without a network, a cached or substitute image still works.
        raise _RegistryUnreachable(error.cause) from None
    try:
        done = subprocess.run(
            command, stdout=output, stderr=subprocess.PIPE, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise _RegistryUnreachable(
            f"the registry {registry} did not answer within {timeout} seconds"
        ) from None
    reason = done.stderr.rpartition("Error: ")[2].strip()
    if done.returncode and _REFUSAL.search(reason):
        remedy = f"If the image is private, run `docker login {registry}` on the host."
        raise StackwireError(f"the registry {registry} refused the image pull: {reason}.", remedy)
    if done.returncode:
        raise _RegistryUnreachable(
            f"the registry {registry} cannot be reached ({reason.rpartition(': ')[2]})"
        )


def _media_type_of(manifest: dict[str, Any]) -> str:
    kind = "index" if "manifests" in manifest else "manifest"
    return str(manifest.get("mediaType", f"application/vnd.oci.image.{kind}.v1+json"))


def _serve(layout: Layout, supervisor: socket.socket) -> None:
    _, descriptors, _, _ = socket.recv_fds(supervisor, 1, 2)
    for descriptor, handler in zip(descriptors, (_Handler, _HostHandler), strict=False):
        server = ThreadingHTTPServer(("", 0), partial(handler, layout), bind_and_activate=False)
        server.socket = socket.socket(fileno=descriptor)
        Thread(target=server.serve_forever, daemon=True).start()
    supervisor.recv(1)


if __name__ == "__main__":
    try:
        _serve(Layout.read(sys.argv[1]), socket.socket(fileno=0))
    finally:
        kill_session(os.getpid())
