"""Deploys tests/release/VERSION/graph.yaml, and leaves beside it what later releases must open and
carry on from.

For a release that changes a format: copy the last folder's graph, give its namespace the new
version's name, add what is new, and run this once.
"""

import json
import os
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

from harness.commands import STACKWIRE, kubectl, private_sandbox, run

SPECIMEN = Path(__file__).parent.parent / "tests" / "release" / version("stackwire")
_NAMESPACE = f"specimen-{SPECIMEN.name.replace('.', '-')}"
_KINDS = (
    "configmaps,secrets,serviceaccounts,deployments,statefulsets,"
    "services,ingresses,persistentvolumeclaims"
)


def main() -> None:
    if (SPECIMEN / "state").exists():
        raise SystemExit(f"{SPECIMEN} was written by a release, and stays as it is.")
    with private_sandbox("--no-node") as folder:
        graph = shutil.copytree(SPECIMEN, folder / "graph")
        shutil.copy(os.environ["KUBECONFIG"], graph / "kubeconfig")
        subprocess.run(
            [STACKWIRE, "secret", "set", graph, "token"], input=b"specimen-token", check=True
        )
        os.environ["GITHUB_ACTOR"] = "specimen"  # Or the revisions would name this machine.
        for tag in ("first", "second"):
            run(STACKWIRE, "run-graph", graph, "--yes", f"--var=tag={tag}")
        shutil.copy(graph / "graph.secrets.yaml", SPECIMEN)
        shutil.copy(os.environ["STACKWIRE_KEY_FILE"], SPECIMEN / "test-key.txt")
        copies = shutil.ignore_patterns(
            "history", "backups", "locks", "*.bak", "*.attrs", ".gitignore"
        )
        shutil.copytree(graph / "state", SPECIMEN / "state", ignore=copies)
        for stack in SPECIMEN.glob("state/.pulumi/stacks/*/*.json"):
            stack.write_text(
                json.dumps(json.loads(stack.read_text(), object_hook=_without_local_paths))
            )
        for home in SPECIMEN.glob("state/homes/*.json"):
            home.write_text(home.read_text().replace(str(graph), "/specimen"))
        objects = [
            kubectl("get", "namespace", _NAMESPACE, "--show-managed-fields"),
            *kubectl("get", _KINDS, f"--namespace={_NAMESPACE}", "--show-managed-fields")["items"],
        ]
        world = {
            "cluster": kubectl("get", "namespace", "kube-system")["metadata"]["uid"],
            "objects": [each for each in objects if _is_deployed(each)],
            "outputs": json.loads(run(STACKWIRE, "outputs", graph, "--json", "--show-secrets"))[
                "instances"
            ],
        }
        (SPECIMEN / "world.json").write_text(json.dumps(world))


def _without_local_paths(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in fields.items() if key not in ("sourcePosition", "stackTrace")
    }


def _is_deployed(live: dict[str, Any]) -> bool:
    return "stackwire/owner" in live["metadata"].get("annotations", {})


if __name__ == "__main__":
    main()
