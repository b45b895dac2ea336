"""Starts a private sandbox, writes sample graphs, and runs the real commands."""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from configparser import ConfigParser
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any
from unittest.mock import patch

from stackwire.document.writing import document_text
from stackwire_engine.tools.catalogue import KUBECTL

STACKWIRE = str(Path(sys.executable).with_name("stackwire"))
SERVE = ["sh", "-c", 'echo "$GREETING" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
_REPOSITORY = Path(__file__).parents[1]


@contextmanager
def private_sandbox(*flags: str) -> Iterator[Path]:
    """Start a temporary sandbox, point this process at that sandbox, and yield a work folder."""
    with tempfile.TemporaryDirectory(prefix="sw-bench-") as name:
        folder = Path(name)
        os.environ.pop("STACKWIRE_KEY", None)
        os.environ["STACKWIRE_SANDBOX"] = str(folder / "sandbox")
        os.environ["STACKWIRE_KEY_FILE"] = str(folder / "key.txt")
        os.environ["KUBECONFIG"] = str(folder / "sandbox" / "kubeconfig")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["KUBECACHEDIR"] = str(folder / "kubectl-cache")
        try:
            run(STACKWIRE, "sandbox", "up", *flags)
            yield folder
        finally:
            run(STACKWIRE, "sandbox", "down")


def unpack_release(commit: str, folder: Path) -> str:
    """Unpack the code of a commit into `folder`, and return the PYTHONPATH that runs that code."""
    archive = folder / "release.tar"
    run("git", "-C", _REPOSITORY, "archive", f"--output={archive}", commit)
    run("tar", "-xf", archive, "-C", folder)
    settings = tomllib.loads((folder / "pyproject.toml").read_text())

    # The commit's own entry points must hide those of the installed working tree.
    metadata = folder / "metadata" / "stackwire-0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(
        f"Name: stackwire\nVersion: {settings['project']['version']}"
    )
    entry_points = ConfigParser()
    entry_points.read_dict(settings["project"]["entry-points"])
    with (metadata / "entry_points.txt").open("w") as file:
        entry_points.write(file)

    packages = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    paths = [metadata, *(folder / package for package in packages)]
    return os.pathsep.join(str(path.parent) for path in paths)


@contextmanager
def use_release(commit: str | None, folder: Path) -> Iterator[None]:
    """Make `STACKWIRE` run the code of a commit, or of the working tree if `commit` is None."""
    if not commit:
        yield
        return
    folder.mkdir()
    with patch.dict(os.environ, PYTHONPATH=unpack_release(commit, folder)):
        yield


def run(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(
            f"{' '.join(map(str, command))} exited with "
            f"{done.returncode}:\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def applications(count: int, greetings: Mapping[str, str] = MappingProxyType({})) -> dict[str, Any]:
    """Return the instances of a cluster and `count` workloads, each with a service and a route."""
    instances: dict[str, Any] = {"cluster": {"unit": "k8s.existing-cluster"}}
    for index in range(count):
        name = f"app-{index}"
        env = {"GREETING": greetings.get(name, "hello")}
        args: dict[str, Any] = {
            "image": "busybox:stable",
            "command": SERVE,
            "ports": {"http": 8080},
            "env": env,
        }
        args |= {"probes": {"readiness": {"period": 1}}, "termination_grace": 0}
        route = {"hosts": [f"{name}.localhost"], "patience": 0}
        instances |= {
            name: {"unit": "k8s.workload", "inputs": {"cluster": "cluster"}, "args": args},
            f"{name}-service": {"unit": "k8s.service", "inputs": {"workload": name}},
            f"{name}-route": {
                "unit": "k8s.http-route",
                "inputs": {"service": f"{name}-service"},
                "args": route,
            },
        }
    return instances


def write_graph(folder: Path, instances: dict[str, Any], **settings: object) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "graph.yaml").write_text(
        document_text({"format": 1, "name": "bench", **settings, "instances": instances})
    )


def kubectl(*args: str) -> Any:
    return json.loads(run(KUBECTL.ensure(print).path, *args, "--output=json"))
