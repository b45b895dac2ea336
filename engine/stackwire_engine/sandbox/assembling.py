"""Makes a stand-in image: busybox and the host's C library, under packages from conda-forge."""

import io
import json
import re
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from stackwire_engine.sandbox.image_cache import ImageCache
from stackwire_engine.sandbox.images import add_file, busybox_layer, libraries_of, manifest_of
from stackwire_engine.sandbox.stand_ins import PREFIX, StandIn
from stackwire_engine.system.file_lock import exclusively
from stackwire_engine.system.locations import tools_folder
from stackwire_engine.tools.catalogue import BUSYBOX
from stackwire_engine.tools.conda import Conda, install_packages
from stackwire_engine.tools.source import Progress

# conda-forge's packages bring every library but these.
_C_LIBRARY = re.compile(
    r"lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|nss_files|nss_dns)\.so\.[0-9]+"
)
_NEVER_RUN = re.compile(r"(include|man|share/(doc|man|info)|conda-meta)$|.*\.a$")
_CONTENT = "org.opencontainers.image.description"


def assembled(stand_in: StandIn, tag: str, cache: ImageCache, tell: Progress) -> tuple[str, str]:
    """Return the digest of the image's manifest, and the package and version that it has."""
    specs = stand_in.specs(tag)
    name = f"{stand_in} {specs}"
    if not cache.digest_of(name):
        busybox = BUSYBOX.ensure(tell).path
        with exclusively(tools_folder() / f"{Conda.__name__}.lock"):
            if not cache.digest_of(name):
                tell(f"Assembling an image of {specs[0]} from conda-forge, once.")
                cache.remember(name, _assemble(stand_in, specs, busybox, cache))

    digest = str(cache.digest_of(name))
    return digest, json.loads(cache.blob(digest).read_bytes())["annotations"][_CONTENT]


def _assemble(stand_in: StandIn, specs: list[str], busybox: Path, cache: ImageCache) -> str:
    package = stand_in.packages[0]
    with tempfile.TemporaryDirectory(dir=cache.folder) as staging, cache.draft() as draft:
        install_packages(specs, Path(staging), Path(PREFIX))
        [record] = Path(staging, "conda-meta").glob(f"{package}-[0-9]*.json")
        version = json.loads(record.read_bytes())["version"]
        with tarfile.open(fileobj=draft, mode="w") as layer:
            layer.add(staging, PREFIX.lstrip("/"), filter=_if_needed)
        top = cache.keep(draft)

    layers = [cache.add(base_layer(busybox, stand_in.user, stand_in.files)), top]
    settings = {
        "Env": [f"PATH=/usr/local/bin:{stand_in.programs}:/usr/bin:/bin"],
        "Entrypoint": stand_in.entry_point,
        "Cmd": stand_in.command,
        "StopSignal": stand_in.stop_signal,
    }
    return stored_image(cache, layers, settings, f"{package} {version}")


def stored_image(
    cache: ImageCache, layers: list[str], settings: Mapping[str, object], content: str
) -> str:
    """Store an image of layers that are in the cache, and return its manifest's digest."""
    sized = {digest: cache.blob(digest).stat().st_size for digest in layers}
    manifest = manifest_of(sized, settings, cache.add)
    manifest["annotations"] = {_CONTENT: content}
    return cache.add(json.dumps(manifest).encode())


def _if_needed(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if _NEVER_RUN.match(f"/{member.name}".removeprefix(f"{PREFIX}/")):
        return None
    member.mode |= 0o555 if member.isdir() or member.mode & 0o100 else 0o444
    return member


def base_layer(
    busybox: Path, user: tuple[str, int] | None = None, more: Mapping[str, str] | None = None
) -> bytes:
    """Return a layer of busybox and the C library, with a user and more files."""
    accounts = {"root": 0, "nobody": 65534} | dict(filter(None, [user]))
    files = {
        "etc/passwd": "".join(f"{n}:x:{id}:{id}::/tmp:/bin/sh\n" for n, id in accounts.items()),
        "etc/group": "".join(f"{name}:x:{id}:\n" for name, id in accounts.items()),
        "etc/nsswitch.conf": "hosts: files dns\n",
        **(more or {}),
    }
    libc = next(path for path in libraries_of([]).values() if path.name.startswith("libc.so"))
    buffer = io.BytesIO(busybox_layer(busybox))
    with tarfile.open(fileobj=buffer, mode="a") as layer:
        for library in sorted(libc.parent.iterdir()):
            if _C_LIBRARY.fullmatch(library.name):
                add_file(layer, str(library).lstrip("/"), library.read_bytes())
        for locale in Path("/usr/lib/locale").glob("C.*8"):
            layer.add(locale)
        for name, text in files.items():
            add_file(layer, name, text.encode())
        add_file(layer, "usr/bin/env", type=tarfile.SYMTYPE, linkname="/bin/busybox")
    return buffer.getvalue()
