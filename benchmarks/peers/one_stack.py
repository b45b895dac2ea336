"""B: the program of one stack that holds everything."""

import json
from pathlib import Path

from benchmarks.peers.resources import route, service, workload

for name, greeting in json.loads(Path("greetings.json").read_text()).items():
    route(name, service(name, workload(name, greeting)))
