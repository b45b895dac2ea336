"""The fetcher: a process on the host's network that downloads images and programs for the sandbox.

The only argument is the layout file. Standard input is a socket, over which the supervisor sends a
listener that is bound inside the sandbox. The fetcher exits when that socket closes.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import unquote

from stackwire import StackwireError
from stackwire_engine.system import kill_session
from stackwire_engine.tools.catalogue import CRANE
from stackwire_engine.tools.sources import ProgressCallback, SourceUnavailable
from stackwire_sandbox.addons import ENFORCER_PATH, fetch_enforcer
from stackwire_sandbox.images import ImageCache
from stackwire_sandbox.layout import Layout
from stackwire_sandbox.machines.mirror import MIRROR_PATH, mirror_file
from stackwire_sandbox.notices import post_notice
from stackwire_sandbox.substitute_images import CONDA_IMAGES, assemble_conda_image, node_image

_REGISTRIES_VARIABLE = "STACKWIRE_REGISTRIES"
"""The environment variable that limits image pulls to a comma-separated list of hosts."""

_MANIFEST_TIMEOUT_SECONDS = 20
_REFUSAL = re.compile(r"MANIFEST_UNKNOWN|NAME_UNKNOWN|UNAUTHORIZED|DENIED|code 40[134]")

# The URL of containerd's request to a mirror. `ns` names the real registry.
_PULL = re.compile(
    r"/v2/(?P<name>[a-z0-9][-\w./]*)/(?P<part>manifests|blobs)"
    r"/(?P<reference>sha256:[0-9a-f]{64}|\w[-\w.]*)\?ns=(?P<registry>\w[-\w.:]*)"
)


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
        puller = _Puller(ImageCache(), self._notifier_without_repeats())
        is_manifest = request["part"] == "manifests"
        find = puller.manifest if is_manifest else puller.blob
        digest = find(f"{request['registry']}/{request['name']}", request["reference"])
        file = puller.cache.blob(digest)
        self.send_response(200)
        self.send_header("Docker-Content-Digest", digest)
        if is_manifest:
            self.send_header("Content-Type", _media_type_of(json.loads(file.read_bytes())))
        self._send_content(file)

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
                shutil.copyfileobj(content, self.wfile, 1 << 20)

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
            return self._cached_or_pulled("manifest", repository, reference)

        name = f"{repository}:{reference}"
        try:
            digest = self._pull("manifest", name)
        except _RegistryUnreachable as unreachable:
            return self._without_registry(repository, reference, unreachable)
        self.cache.remember(name, digest)
        return digest

    def blob(self, repository: str, digest: str) -> str:
        return self._cached_or_pulled("blob", repository, digest)

    def _cached_or_pulled(self, part: str, repository: str, digest: str) -> str:
        is_cached = self.cache.blob(digest).exists()
        return digest if is_cached else self._pull(part, f"{repository}@{digest}")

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

    def _pull(self, part: str, name: str) -> str:
        registry = name.partition("/")[0]
        allowed = os.environ.get(_REGISTRIES_VARIABLE)
        if allowed is not None and {registry, registry.partition(":")[0]}.isdisjoint(
            allowed.split(",")
        ):
            raise _RegistryUnreachable(
                f"the registry {registry} is not listed in {_REGISTRIES_VARIABLE}"
            )

        command = [str(CRANE.ensure(lambda _: None).path), part, "--", name]
        limit = _MANIFEST_TIMEOUT_SECONDS if part == "manifest" else None
        with self.cache.draft() as draft:
            try:
                done = subprocess.run(
                    command, stdout=draft, stderr=subprocess.PIPE, text=True, timeout=limit
                )
            except subprocess.TimeoutExpired:
                raise _RegistryUnreachable(
                    f"the registry {registry} did not answer within {limit} seconds"
                ) from None
            if done.returncode == 0:
                return self.cache.keep(draft)

        reason = done.stderr.rpartition("Error: ")[2].strip()
        if _REFUSAL.search(reason):
            remedy = f"If the image is private, run `docker login {registry}` on the host."
            raise StackwireError(
                f"the registry {registry} refused the image pull: {reason}.", remedy
            )
        raise _RegistryUnreachable(
            f"the registry {registry} cannot be reached ({reason.rpartition(': ')[2]})"
        )


def _media_type_of(manifest: dict[str, Any]) -> str:
    kind = "index" if "manifests" in manifest else "manifest"
    return str(manifest.get("mediaType", f"application/vnd.oci.image.{kind}.v1+json"))


def _serve(layout: Layout, supervisor: socket.socket) -> None:
    _, descriptors, _, _ = socket.recv_fds(supervisor, 1, 1)
    for descriptor in descriptors:
        server = ThreadingHTTPServer(("", 0), partial(_Handler, layout), bind_and_activate=False)
        server.socket = socket.socket(fileno=descriptor)
        Thread(target=server.serve_forever, daemon=True).start()
    supervisor.recv(1)


if __name__ == "__main__":
    try:
        _serve(Layout.model_validate_json(Path(sys.argv[1]).read_bytes()), socket.socket(fileno=0))
    finally:
        kill_session(os.getpid())
