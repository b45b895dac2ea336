"""What the measurements share: a sandbox of their own, and ways to call the real commands."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from stackwire.document.writing import document_text
from stackwire_engine.tools.catalogue import KUBECTL

STACKWIRE = str(Path(sys.executable).with_name("stackwire"))
SERVE = ["sh", "-c", 'echo "$GREETING" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
_REPOSITORY = Path(__file__).parents[1]
_PACKAGES = ("library", "units", "engine", "designer")


@contextmanager
def private_sandbox(*flags: str) -> Iterator[Path]:
    """Yield a folder to work in, with a sandbox and a key of its own for this process and its
    children.
    """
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


@contextmanager
def use_release(commit: str | None, folder: Path) -> Iterator[None]:
    """Make `STACKWIRE` run the code of a commit of this repository, unpacked into `folder`.

    With no commit, the command stays that of the working tree.
    """
    if not commit:
        yield
        return
    folder.mkdir()
    archive = folder / "release.tar"
    run("git", "-C", _REPOSITORY, "archive", f"--output={archive}", commit, *_PACKAGES)
    run("tar", "-xf", archive, "-C", folder)
    path = os.pathsep.join(str(folder / name) for name in _PACKAGES)
    with patch.dict(os.environ, PYTHONPATH=path):
        yield


def run(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(
            f"{' '.join(map(str, command))} exited with "
            f"{done.returncode}:\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def applications(count: int, first_greeting: str = "hello") -> dict[str, Any]:
    """Return a cluster, and that many times a workload, a service and a route."""
    instances: dict[str, Any] = {"cluster": {"unit": "k8s.existing-cluster"}}
    for index in range(count):
        name = f"app-{index}"
        env = {"GREETING": "hello" if index else first_greeting}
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


def write_graph(folder: Path, instances: dict[str, Any], **settings: str) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "graph.yaml").write_text(
        document_text({"format": 1, "name": "bench", **settings, "instances": instances})
    )


def kubectl(*args: str) -> Any:
    return json.loads(run(KUBECTL.ensure(print).path, *args, "--output=json"))
