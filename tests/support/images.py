"""Small applications to build, and a private Podman."""

import json
import os
import resource
import shutil
import subprocess
from contextlib import contextmanager

from stackwire_engine.tools.catalogue import BUSYBOX
from stackwire_engine.tools.sources import Conda
from stackwire_engine.tools.tool import Tool
from stackwire_sandbox import isolation
from stackwire_sandbox.layout import write_files
from tests.support.project import instance

PODMAN = Tool("podman", ("--version",), None, (Conda("podman", "5.8", extras=("netavark",)),))
SERVE = 'CMD ["/bin/busybox", "httpd", "-f", "-vv", "-p", "8080", "-h", "/site"]\n'

_FILES = {
    "a.md",
    "README.md",
    "b.py",
    "docs/c.md",
    "docs/deep/d.md",
    "docs/deep/e.py",
    "x[1]",
    "#f",
}
IGNORE_CASES = {
    "*.md": {"a.md", "README.md"},
    "**.py": {"b.py", "docs/deep/e.py"},
    "docs\n!**/e.py": {"docs/c.md", "docs/deep/d.md"},
    "*/*.md": {"docs/c.md"},
    "**/*.md\n!README*": {"a.md", "docs/c.md", "docs/deep/d.md"},
    "!a.md\n?.md": {"a.md"},
    "/docs/": {"docs/c.md", "docs/deep/d.md", "docs/deep/e.py"},
    "docs\n!docs/deep/e.py": {"docs/c.md", "docs/deep/d.md"},
    "docs/**/d.md": {"docs/deep/d.md"},
    "docs/**": {"docs/c.md", "docs/deep/d.md", "docs/deep/e.py"},
    "*\n!docs\n! b.py": {"a.md", "README.md", "x[1]", "#f"},
    "\ufeff#f\r\n  ./docs/../b.py  \r\n\r\n": {"b.py"},
    "[a-b].*\nx\\[1\\]": {"a.md", "b.py", "x[1]"},
    "[^a].*\ndeep": {"b.py"},
}
"""The files that each `.dockerignore` leaves out."""


def write_ignore_case(project, patterns):
    """Write the files and the `.dockerignore`, and return the files that stay in the context."""
    for name in _FILES:
        project.put(name, "")
    project.put("Dockerfile", "FROM scratch\nCOPY . /\n")
    project.put(".dockerignore", patterns)
    return _FILES - IGNORE_CASES[patterns]


def write_site(project, page, *steps):
    """Write an application in the folder `app` that needs no base image."""
    project.put("app/index.html", page)
    head = 'FROM scratch\nCOPY busybox /bin/\nRUN ["/bin/busybox", "--install", "-s", "/bin"]\n'
    project.put("app/Dockerfile", "\n".join([head, *steps, "COPY index.html /site/", SERVE]))
    shutil.copy(BUSYBOX.ensure(print).path, project.folder / "app/busybox")


def site(project, inputs=None, **args):
    """A workload of the image `code`, at the host that is named after the project's namespace."""
    route = {"hosts": [f"{project.namespace}.localhost"]}
    basics = {"name": project.namespace, "ports": {"http": 8080}, "termination_grace": 0}
    wires = {"cluster": "cluster", "image": "code", **(inputs or {})}
    return instance("k8s.workload", wires, **basics | {"route": route} | args)


@contextmanager
def private_podman(folder, monkeypatch):
    """Put a `podman` on PATH whose settings, images and containers are in `folder`."""
    program = PODMAN.ensure(print).path
    prefix = program.parents[1]
    helpers = [str(prefix / name) for name in ("bin", "lib/podman", "libexec/podman")]
    limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    ulimits = [f"{name}={resource.getrlimit(limit)[1]}" for name, limit in limits.items()]
    files = {
        "containers.conf": f'[containers]\ndefault_ulimits = {ulimits}\nnetns = "slirp4netns"\n'
        '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
        f'helper_binaries_dir = {json.dumps(helpers)}\ntmp_dir = "{folder}/tmp"\n',
        "storage.conf": f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/root"\n'
        f'runroot = "{folder}/run"\n',
        ".config/containers/policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
        "bin/podman": "#!/bin/sh\n"
        # A build ignores `netns`, and would add a bridge to this machine's network.
        '[ "$1" != build ] || { shift; set -- build --network=host "$@"; }\n'
        f'HOME="{folder}" PATH="$PATH:{prefix}/bin" exec {program} "$@"\n',
        "bin/docker": "#!/bin/sh\nexit 1\n",
    }
    write_files(folder, files)
    for name in ("podman", "docker"):
        (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(folder / "storage.conf"))
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    try:
        yield
    finally:
        subprocess.run(["podman", "rm", "--all", "--force"], capture_output=True)
        subprocess.run(["umount", folder / "root/overlay"], capture_output=True)
        isolation.remove_folder(folder)
