"""One port of a pod on this machine's loopback, by kubectl."""

import re
import subprocess
import tempfile
from pathlib import Path
from threading import Thread
from typing import IO

from stackwire import Credential, StackwireError
from stackwire.document.private_files import private_files

LOOPBACK = "127.0.0.1"


class PortForward:
    """Lasts until it is closed, or its pod is gone. `target` is `pod/NAME` or `service/NAME`."""

    def __init__(
        self, kubectl: str | Path, kubeconfig: Credential, namespace: str, target: str, port: int
    ) -> None:
        with (
            tempfile.TemporaryDirectory(prefix="stackwire-") as folder,
            private_files(Path(folder), {"kubeconfig": kubeconfig.read()}),
        ):
            settings = ["--kubeconfig=kubeconfig", "--cache-dir=cache", f"--namespace={namespace}"]
            way = [f"--address={LOOPBACK}", "--pod-running-timeout=20s", target, f":{port}"]
            self._process = subprocess.Popen(
                [kubectl, *settings, "port-forward", *way],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            self.local_port = self._await_listening(target)

    @property
    def is_open(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _await_listening(self, target: str) -> int:
        lines = self._process.stdout
        assert lines
        said = ""
        for line in lines:
            if listening := re.match(r"Forwarding from \S+:(\d+)", line):
                # It says a line for each connection, and would stop at a full pipe.
                Thread(target=_drain, args=[lines], daemon=True).start()
                return int(listening[1])
            said += line
        self.close()
        raise StackwireError(
            f"{target} cannot be reached: {said.strip()}",
            "It must be running, and you must be allowed to forward ports to its pod.",
        )


def _drain(lines: IO[str]) -> None:
    with lines:
        for _ in lines:
            pass
