"""Kills runs at random moments, and checks that the next command recovers without manual work.

Usage: python -m tests.campaign.kills [ROUNDS [SEED [folder|postgres]]]
"""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from harness.commands import STACKWIRE, kubectl, private_sandbox, run
from tests.campaign.state import backend_setting, using_backend

Apps = dict[str, str]
"""Maps each application's name to its greeting."""

_MARK = "FAULT_CAMPAIGN"
_VICTIMS: dict[str, Callable[[psutil.Process, int], bool]] = {
    "the command": lambda process, command: process.pid == command,
    "everything": lambda process, command: True,
    "all but Pulumi": lambda process, command: "pulumi" not in process.name(),
    "Pulumi": lambda process, command: process.name() == "pulumi",
}


def main(rounds: str = "100", seed: str = "1", backend: str = "folder") -> int:
    rng = random.Random(int(seed))
    converged = Counter[str]()
    with private_sandbox() as folder, using_backend(backend):
        apps: Apps = {}
        while converged.total() < int(rounds):
            apps = _edited(rng, apps)
            _write(folder, apps)
            interrupted = "destroy" if rng.random() < 0.25 and _live() else "run-graph"
            victim = rng.choice(list(_VICTIMS))
            delay = rng.uniform(0.5, 4)
            if not _kill_during(folder, interrupted, victim, delay):
                continue
            recovery = rng.choice(["the same graph", "another graph", "destroy"])
            apps = _edited(rng, apps) if recovery == "another graph" else apps
            print(
                f"{converged.total() + 1:3}. killed {victim} {delay:.1f}s into {interrupted}; "
                f"then {recovery}",
                flush=True,
            )
            _recover(folder, {} if recovery == "destroy" else apps)
            converged[victim] += 1
    print(f"{converged.total()} kills, {converged.total()} converged: {dict(converged)}")
    return 0


def _edited(rng: random.Random, apps: Apps) -> Apps:
    names = rng.sample("abc", rng.randint(1, 2))
    return {
        name: apps[name] if name in apps and rng.random() < 0.3 else str(rng.randrange(10**6))
        for name in names
    }


def _write(folder: Path, apps: Apps) -> None:
    instances: dict[str, Any] = {"cluster": {"unit": "k8s.existing-cluster"}}
    for name, greeting in apps.items():
        env = {"GREETING": greeting, "TOKEN": {"env": "PATH"}}
        args = {
            "image": "busybox:stable",
            "command": ["sleep", "9999"],
            "ports": {"http": 80},
            "env": env,
        }
        instances |= {
            name: {
                "unit": "k8s.workload",
                "inputs": {"cluster": "cluster"},
                "args": args | {"termination_grace": 0, "wait": False},
            },
            f"{name}-service": {"unit": "k8s.service", "inputs": {"workload": name}},
            f"{name}-route": {
                "unit": "k8s.http-route",
                "inputs": {"service": f"{name}-service"},
                "args": {"hosts": [f"h{greeting}.localhost"]},
            },
        }
    (folder / "graph.yaml").write_text(
        json.dumps(
            {"format": 1, "name": "faults", "instances": instances} | backend_setting(folder)
        )
    )


def _kill_during(folder: Path, command: str, victim: str, delay: float) -> bool:
    """Kill a command midway. Return False if the command had already ended."""
    flags = ["--yes", "--prune"] if command == "run-graph" else ["--yes"]
    env = os.environ | {_MARK: str(folder)}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [STACKWIRE, command, folder, *flags], env=env, stdout=quiet, stderr=quiet
    ) as process:
        time.sleep(delay)
        victims = []
        for candidate in _campaign_processes(folder):
            with suppress(psutil.NoSuchProcess):
                if _VICTIMS[victim](candidate, process.pid):
                    # Suspend all before killing any, so that none can clean up after another.
                    candidate.suspend()
                    victims.append(candidate)
        for suspended in victims:
            with suppress(psutil.NoSuchProcess):
                suspended.kill()
    return bool(victims) and process.returncode != 0


def _recover(folder: Path, apps: Apps) -> None:
    if apps:
        _write(folder, apps)
        run(STACKWIRE, "run-graph", folder, "--yes", "--prune")
        run(STACKWIRE, "preview", folder, "--prune", "--detailed-exit-code")
    else:
        run(STACKWIRE, "destroy", folder, "--yes")
    expected: dict[str, str] = {}
    for name, greeting in apps.items():
        expected |= {
            f"Deployment/{name}": greeting,
            f"Secret/{name}-env": "",
            f"Service/{name}-service": "",
        }
        expected[f"Ingress/{name}-route"] = f"h{greeting}.localhost"
    if (found := _live()) != expected or _campaign_processes(folder):
        raise RuntimeError(
            f"expected {expected}\nfound {found}\nstill running: {_campaign_processes(folder)}"
        )


def _live() -> dict[str, str]:
    def edited_content(item: Any) -> str:
        if item["kind"] == "Deployment":
            return str(item["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"])
        return str(item["spec"]["rules"][0]["host"]) if item["kind"] == "Ingress" else ""

    items = kubectl(
        "get",
        "deployments,secrets,services,ingresses",
        "--field-selector=metadata.name!=kubernetes",
    )["items"]
    return {f"{item['kind']}/{item['metadata']['name']}": edited_content(item) for item in items}


def _campaign_processes(folder: Path) -> list[psutil.Process]:
    running = (
        process
        for process in psutil.process_iter(["environ", "status"])
        if process.info["status"] != psutil.STATUS_ZOMBIE
    )
    return [
        process for process in running if (process.info["environ"] or {}).get(_MARK) == str(folder)
    ]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
