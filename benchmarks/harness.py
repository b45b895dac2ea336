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

from stackwire_engine.tools.catalogue import KUBECTL

STACKWIRE = str(Path(sys.executable).with_name("stackwire"))


@contextmanager
def private_sandbox() -> Iterator[Path]:
    """Yields a folder to work in. Meanwhile this process and its children see no other cluster and no other key."""
    with tempfile.TemporaryDirectory(prefix="sw-bench-") as name:
        folder = Path(name)
        os.environ.pop("STACKWIRE_KEY", None)
        os.environ["STACKWIRE_SANDBOX"] = str(folder / "sandbox")
        os.environ["STACKWIRE_KEY_FILE"] = str(folder / "key.txt")
        os.environ["KUBECONFIG"] = str(folder / "sandbox" / "kubeconfig")
        os.environ["KUBECACHEDIR"] = str(folder / "kubectl-cache")
        try:
            run(STACKWIRE, "sandbox", "up")
            yield folder
        finally:
            run(STACKWIRE, "sandbox", "down")


def run(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def kubectl(*args: str) -> Any:
    return json.loads(run(KUBECTL.ensure(print).path, *args, "--output=json"))
