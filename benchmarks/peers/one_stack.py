"""Contender B: a Pulumi program that puts all applications in one stack."""

import json
from pathlib import Path

from benchmarks.peers.resources import route, service, workload

for name, greeting in json.loads(Path("greetings.json").read_text()).items():
    route(name, service(name, workload(name, greeting)))
