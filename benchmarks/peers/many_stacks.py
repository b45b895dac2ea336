"""Contender A: one Pulumi stack per instance, through the stock Automation API.

Usage: python -m benchmarks.peers.many_stacks up|preview|destroy PARALLEL
"""

import json
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import Any

import pulumi
from pulumi import automation

from benchmarks.peers.resources import route, service, workload


def application(verb: str, name: str, greeting: str) -> None:
    def stack(part: str, program: Callable[[], Any]) -> automation.Stack:
        return automation.create_or_select_stack(
            f"{name}-{part}", "bench", lambda: pulumi.export("result", program())
        )

    def result(part: str, program: Callable[[], Any], mock: object = None) -> Any:
        chosen = stack(part, program)
        if verb == "preview":
            chosen.preview()
        outputs = chosen.outputs() if verb == "preview" else chosen.up().outputs
        return outputs["result"].value if "result" in outputs else mock

    if verb == "destroy":
        for part in ("route", "service", "workload"):
            stack(part, lambda: None).destroy(remove=True)
        return
    selector = result("workload", lambda: workload(name, greeting), {"app": "mock"})
    service_name = result("service", lambda: service(name, selector), "mock")
    result("route", lambda: route(name, service_name))


if __name__ == "__main__":
    greetings = json.loads(Path("greetings.json").read_text())
    with ProcessPoolExecutor(int(sys.argv[2])) as pool:
        list(pool.map(application, repeat(sys.argv[1]), greetings, greetings.values()))
