"""Measures how much the generated AWS units slow down `check` and the designer's palette.

Usage: python -m benchmarks.generated [FOLDER]

FOLDER is a graph to which the whole AWS provider was already added. It saves a minute or two.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import yaml

from benchmarks.screen import designer
from harness.commands import STACKWIRE, run

_AWS = "hashicorp/aws@6.46.0"
_ROUNDS = 15
_ORDINARY = {
    "cluster": {"unit": "k8s.existing-cluster"},
    "web": {
        "unit": "k8s.workload",
        "inputs": {"cluster": "cluster"},
        "args": {"image": "nginx", "ports": {"http": 80}},
    },
    "web-service": {"unit": "k8s.service", "inputs": {"workload": "web"}},
}
_AWS_ARGS = {
    "s3-bucket": {"bucket": "assets"},
    "route53-zone": {"name": "example.com", "comment": "${{ from.s3-bucket.resource.arn }}"},
    "iam-role": {"assume_role_policy": "{}"},
    "instance": {"ami": "ami-1", "instance_type": "t3.micro"},
    "db-instance": {"instance_class": "db.t3.micro"},
}
_QUERIES = ("s3 bucket", "route53", "iam-role", "awsinst", "workload", "zzz")


def write(folder: Path, instances: dict[str, Any], **keys: Any) -> None:
    folder.mkdir(exist_ok=True)
    graph = {"format": 2, "name": "bench", **keys, "instances": instances}
    (folder / "graph.yaml").write_text(yaml.safe_dump(graph))


def check_seconds(folders: list[Path]) -> list[float]:
    """Return each graph's median `check` time. Graphs alternate, so noise affects all equally."""
    times: dict[Path, list[float]] = {folder: [] for folder in folders}
    for _ in range(_ROUNDS):
        for folder in folders:
            began = time.perf_counter()
            run(STACKWIRE, "check", folder)
            times[folder].append(time.perf_counter() - began)
    return list(map(median, times.values()))


def palette_keys(folder: Path) -> list[float]:
    """Return the milliseconds from each key press in the palette to the end of the repaint."""
    with designer(folder) as screen:
        screen.until(b"workload")
        screen.settle(2)
        screen.send(b"a")
        screen.until(b"Add a unit")
        screen.settle(0.4)  # The palette's cursor blinks twice a second.
        keys = b"".join(query.encode() + b"\x7f" * len(query) for query in _QUERIES)
        return [screen.response_to(bytes([key])) for key in keys]


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        without = Path(root, "without")
        with_aws = Path(root, "with")
        write(without, _ORDINARY)
        write(with_aws, {})
        if sys.argv[1:]:
            shutil.copytree(Path(sys.argv[1], "schemas"), with_aws / "schemas")
        else:
            run(STACKWIRE, "add", "provider", _AWS, "--graph", with_aws)
        used = {name: {"unit": f"aws.{name}", "args": args} for name, args in _AWS_ARGS.items()}
        write(with_aws, _ORDINARY | used, sources={"aws": {"provider": _AWS}})
        plain, full = check_seconds([without, with_aws])
        print(f"check: {plain:.2f} s without, {full:.2f} s with ({full / plain:.2f} times)")
        for title, folder in (("without", without), ("with", with_aws)):
            keys = palette_keys(folder)
            slow = quantiles(keys, n=20)[-1]
            print(f"palette {title}: median {median(keys):.0f} ms, 95th percentile {slow:.0f} ms")


if __name__ == "__main__":
    main()
