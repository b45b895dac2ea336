"""Builds substitutes for well-known images whose registry cannot be reached.

A `CondaImage` combines busybox, the host's C library and conda-forge packages. It has the official
image's programs on PATH, its user and its default command. Only those of PostgreSQL and
Gitea have an entry point script. A `NodeImage` replaces an image that kubeadm's nodes run.
"""

import io
import json
import re
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from stackwire_engine.system import file_lock, tools_folder
from stackwire_engine.tools.catalogue import (
    BUSYBOX,
    COREDNS,
    IPTABLES,
    RECENT_ETCD,
    kubernetes_tool,
)
from stackwire_engine.tools.sources import Conda, ProgressCallback, install_packages
from stackwire_engine.tools.tool import Tool
from stackwire_sandbox.images import (
    BUSYBOX_IMAGES,
    PAUSE_COMMAND,
    ImageCache,
    add_file,
    busybox_layer,
    libraries_of,
    manifest_of,
)

_PREFIX = "/opt/conda"
_RECIPES = "recipes 2"
"""Part of each cached image's name. Count up when this module builds images differently."""

_NGINX = {
    "usr/local/bin/nginx": (
        f'#!/bin/sh\nexec {_PREFIX}/sbin/nginx -e stderr -c /etc/nginx/nginx.conf "$@"\n'
    ),
    "etc/nginx/nginx.conf": f"""user nginx;
pid /tmp/nginx.pid;
error_log stderr notice;
events {{}}
http {{
  include {_PREFIX}/etc/nginx/mime.types;
  access_log /dev/stdout;
  client_body_temp_path /tmp/body;
  proxy_temp_path /tmp/proxy;
  fastcgi_temp_path /tmp/fastcgi;
  uwsgi_temp_path /tmp/uwsgi;
  scgi_temp_path /tmp/scgi;
  include /etc/nginx/conf.d/*.conf;
}}
""",
    "etc/nginx/conf.d/default.conf": "server {\n  listen 80;\n  root /usr/share/nginx/html;\n}\n",
    "usr/share/nginx/html/index.html": "<h1>Welcome to nginx!</h1>\n<p>This is a stand-in.</p>\n",
}

# conda-forge builds PostgreSQL 15 and 16 without ICU, unlike the official images.
_POSTGRES = {
    "usr/local/bin/initdb": f"""#!/bin/sh
pg_config --configure | grep -q with-icu || for argument; do
  shift
  case $argument in --locale-provider=icu|--icu-locale=*) ;; *) set -- "$@" "$argument";; esac
done
exec {_PREFIX}/bin/initdb "$@"
""",
    "usr/local/bin/docker-entrypoint.sh": """#!/bin/sh
set -eu
case $1 in -*) set -- postgres "$@";; esac
[ "$1" = postgres ] || exec "$@"
export PGDATA="${PGDATA:-/var/lib/postgresql/data}"
if [ "$(id -u)" = 0 ]; then
  export POSTGRES_PASSWORD="${POSTGRES_PASSWORD:-$(cat "$POSTGRES_PASSWORD_FILE")}"
  mkdir -p "$PGDATA" && chown -R postgres: "$PGDATA" && chmod 700 "$PGDATA"
  exec su -p -s /bin/sh postgres -c 'exec "$0" "$@"' "$0" "$@"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  user=${POSTGRES_USER:-postgres}
  printf '%s\\n' "$POSTGRES_PASSWORD" >/dev/shm/password
  initdb --username="$user" --pwfile=/dev/shm/password ${POSTGRES_INITDB_ARGS:-}
  rm /dev/shm/password
  echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
  echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
  echo "CREATE DATABASE \\"${POSTGRES_DB:-$user}\\"" | postgres --single template1
fi
exec "$@"
""",
}

_GITEA = {
    "usr/bin/entrypoint": """#!/bin/sh
set -eu
mkdir -p /data/git /data/gitea/conf && chown -R git: /data/git /data/gitea
exec su -p -s /bin/sh git -c 'exec "$0" "$@"' "$@"
""",
    "usr/local/bin/gitea": f"""#!/bin/sh
export USER=git HOME=/data/git GITEA_WORK_DIR=/data/gitea GITEA_CUSTOM=/data/gitea
exec {_PREFIX}/bin/gitea "$@"
""",
}

# conda-forge's packages include every library except these.
_C_LIBRARY = re.compile(
    r"lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|nss_files|nss_dns)\.so\.[0-9]+"
)
_UNNEEDED_FILES = re.compile(r"(include|man|share/(doc|man|info)|conda-meta)$|.*\.a$")
_DESCRIPTION = "org.opencontainers.image.description"

_KUBERNETES = re.compile(
    r"registry\.k8s\.io/(kube-(?:apiserver|controller-manager|scheduler|proxy)):v([0-9.]+)"
)
# A cluster upgrade runs the pause image with `-v` to read its version.
_PAUSE = ("sh", "-c", f'[ "$0" != -v ] || exit 0; {PAUSE_COMMAND[-1]}')
# conda-forge's CoreDNS is too old for the `disable` lines in kubeadm's Corefile.
_COREDNS = (
    "sh",
    "-c",
    'grep -v "^ *disable " "$2" >/dev/shm/Corefile && exec coredns -conf /dev/shm/Corefile',
    "coredns",
)


@dataclass(frozen=True)
class CondaImage:
    """A recipe for a substitute container image, built from conda-forge packages."""

    packages: tuple[str, ...]
    """The conda packages to install. The image tag gives the version of the first package."""
    series_digits: int
    """How many leading numbers of the image tag the package versions must match.

    The newest matching version is installed.
    """
    command: tuple[str, ...]
    entry_point: tuple[str, ...] = ()
    user: tuple[str, int] | None = None
    """The user name and uid that the official image runs its server as."""
    files: Mapping[str, str] = field(default_factory=dict)
    programs: str = f"{_PREFIX}/bin"
    stop_signal: str = "SIGTERM"

    def specs(self, tag: str) -> list[str]:
        version = re.match(r"[0-9]+(\.[0-9]+)*", tag.removeprefix("v"))
        series = ".".join(version[0].split(".")[: self.series_digits]) if version else ""
        return [f"{package}={series}" if series else package for package in self.packages]


CONDA_IMAGES = {
    "docker.io/library/postgres": CondaImage(
        ("postgresql",),
        1,
        ("postgres",),
        entry_point=("docker-entrypoint.sh",),
        user=("postgres", 999),
        files=_POSTGRES,
        stop_signal="SIGINT",
    ),
    "docker.io/library/mysql": CondaImage(
        ("mysql-server", "mysql-client"), 2, ("mysqld",), user=("mysql", 999)
    ),
    "docker.io/valkey/valkey": CondaImage(
        ("valkey-server",), 1, ("valkey-server",), user=("valkey", 999)
    ),
    "docker.io/library/redis": CondaImage(
        ("redis-server",),
        1,
        # The official image is built with protected mode switched off.
        ("redis-server", "--protected-mode", "no", "--dir", "/data"),
        user=("redis", 999),
    ),
    "docker.io/library/rabbitmq": CondaImage(
        ("rabbitmq-server",),
        1,
        ("rabbitmq-server",),
        user=("rabbitmq", 999),
        # The programs in `bin` are wrappers that write to their own folder.
        programs=f"{_PREFIX}/lib/rabbitmq/sbin:{_PREFIX}/bin",
    ),
    "docker.io/chrislusf/seaweedfs": CondaImage(
        ("seaweedfs",), 1, (), entry_point=("weed",), user=("seaweed", 1000)
    ),
    "docker.io/rclone/rclone": CondaImage(("rclone",), 1, (), ("rclone",), user=("rclone", 1009)),
    "docker.io/restic/restic": CondaImage(("restic",), 2, (), ("restic",)),
    "docker.io/alpine/kubectl": CondaImage(("kubernetes-client",), 2, (), ("kubectl",)),
    "docker.io/library/nginx": CondaImage(
        ("nginx",), 1, ("nginx", "-g", "daemon off;"), user=("nginx", 101), files=_NGINX
    ),
    "docker.io/gitea/gitea": CondaImage(
        ("gitea",), 2, ("gitea", "web"), ("/usr/bin/entrypoint",), ("git", 1000), _GITEA
    ),
    "docker.io/library/traefik": CondaImage(("traefik",), 2, ("traefik",)),
    "docker.io/library/python": CondaImage(("python",), 2, ("python3",)),
}


@dataclass(frozen=True)
class NodeImage:
    """A recipe for a substitute Kubernetes system image: busybox plus a tool that Stackwire has."""

    tool: Tool | None = None
    settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    has_iptables: bool = False

    def assemble(self, cache: ImageCache, progress: ProgressCallback) -> tuple[str, str]:
        """Build the image unless it is cached. Return its manifest's digest and a description."""
        busybox = BUSYBOX.ensure(progress).path
        program = self.tool.ensure(progress) if self.tool else None
        content = f"{program.path.name} from {program.origin}" if program else "busybox"
        name = f"{_RECIPES} {program and program.path} {self.settings} {self.has_iptables}"
        if not cache.digest_of(name):
            layers = [cache.add(_base_layer(busybox))]
            if program:
                layers.append(cache.add(self._layer(program.path, progress)))
            settings = {"Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"], **self.settings}
            cache.remember(name, _store_image(cache, layers, settings, content))
        return str(cache.digest_of(name)), content

    def _layer(self, program: Path, progress: ProgressCallback) -> bytes:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as layer:
            add_file(layer, f"usr/local/bin/{program.name}", program.read_bytes())
            if self.has_iptables:
                _add_iptables(layer, progress)
        return buffer.getvalue()


def assemble_conda_image(
    image: CondaImage, tag: str, cache: ImageCache, progress: ProgressCallback
) -> tuple[str, str]:
    """Build the image for a tag, unless it is cached.

    Return the digest of its manifest, and the name and version of its main package.
    """
    specs = image.specs(tag)
    name = f"{_RECIPES} {image} {specs}"
    if not cache.digest_of(name):
        busybox = BUSYBOX.ensure(progress).path
        with file_lock(tools_folder() / f"{Conda.__name__}.lock"):
            if not cache.digest_of(name):
                progress(
                    f"Building an image of {specs[0]} from conda-forge. This happens only once."
                )
                cache.remember(name, _build_conda_image(image, specs, busybox, cache))

    digest = str(cache.digest_of(name))
    return digest, json.loads(cache.blob(digest).read_bytes())["annotations"][_DESCRIPTION]


def node_image(name: str) -> NodeImage | None:
    """Return the substitute for a Kubernetes system image, given as `name:tag`, or None."""
    if found := _KUBERNETES.fullmatch(name):
        return NodeImage(kubernetes_tool(found[1], found[2]), has_iptables=found[1] == "kube-proxy")
    if name in BUSYBOX_IMAGES:
        return NodeImage(settings={"Cmd": ("sh",)})
    return {
        "registry.k8s.io/etcd": NodeImage(RECENT_ETCD),
        "registry.k8s.io/pause": NodeImage(settings={"Entrypoint": _PAUSE}),
        "registry.k8s.io/coredns/coredns": NodeImage(COREDNS, {"Entrypoint": _COREDNS}),
    }.get(name.rpartition(":")[0])


def _build_conda_image(
    image: CondaImage, specs: list[str], busybox: Path, cache: ImageCache
) -> str:
    package = image.packages[0]
    with tempfile.TemporaryDirectory(dir=cache.folder) as staging, cache.draft() as draft:
        install_packages(specs, Path(staging), Path(_PREFIX))
        [record] = Path(staging, "conda-meta").glob(f"{package}-[0-9]*.json")
        version = json.loads(record.read_bytes())["version"]
        with tarfile.open(fileobj=draft, mode="w") as layer:
            layer.add(staging, _PREFIX.lstrip("/"), filter=_runtime_file)
        top = cache.keep(draft)

    layers = [cache.add(_base_layer(busybox, image.user, image.files)), top]
    settings = {
        "Env": [f"PATH=/usr/local/bin:{image.programs}:/usr/bin:/bin"],
        "Entrypoint": image.entry_point,
        "Cmd": image.command,
        "StopSignal": image.stop_signal,
    }
    return _store_image(cache, layers, settings, f"{package} {version}")


def _store_image(
    cache: ImageCache, layers: list[str], settings: Mapping[str, object], content: str
) -> str:
    """Cache an image made of already cached layers, and return the digest of its manifest."""
    sized = {digest: cache.blob(digest).stat().st_size for digest in layers}
    manifest = manifest_of(sized, settings, cache.add)
    manifest["annotations"] = {_DESCRIPTION: content}
    return cache.add(json.dumps(manifest).encode())


def _runtime_file(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if _UNNEEDED_FILES.match(f"/{member.name}".removeprefix(f"{_PREFIX}/")):
        return None
    member.mode |= 0o555 if member.isdir() or member.mode & 0o100 else 0o444
    return member


def _base_layer(
    busybox: Path, user: tuple[str, int] | None = None, extra_files: Mapping[str, str] | None = None
) -> bytes:
    """Return an image layer with busybox, the host's C library, and optional user and files."""
    accounts = {"root": 0, "nobody": 65534} | dict(filter(None, [user]))
    files = {
        "etc/passwd": "".join(f"{n}:x:{id}:{id}::/tmp:/bin/sh\n" for n, id in accounts.items()),
        "etc/group": "".join(f"{name}:x:{id}:\n" for name, id in accounts.items()),
        "etc/nsswitch.conf": "hosts: files dns\n",
        **(extra_files or {}),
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
    return _without_overwritten_files(buffer.getvalue())


def _without_overwritten_files(layer: bytes) -> bytes:
    """Keep the last entry of each path, because buildah refuses a layer with duplicates."""
    result = io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(layer)) as old,
        tarfile.open(fileobj=result, mode="w") as new,
    ):
        for member in {member.name: member for member in old}.values():
            new.addfile(member, old.extractfile(member) if member.isfile() else None)
    return result.getvalue()


def _add_iptables(layer: tarfile.TarFile, progress: ProgressCallback) -> None:
    # Always use the unpacked packages: an iptables on PATH has no libraries next to it.
    program = replace(IPTABLES, accepted=None).ensure(progress).path
    packages = program.parents[2]
    for file in [program, *packages.glob("usr/lib/*-linux-*"), *packages.glob("lib/*-linux-*")]:
        layer.add(file, str(file.relative_to(packages)))
    for family in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            link = f"usr/sbin/{family}{suffix}"
            add_file(layer, link, type=tarfile.SYMTYPE, linkname=program.name)
