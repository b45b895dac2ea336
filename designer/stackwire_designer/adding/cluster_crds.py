"""Reads the CRDs of a graph's cluster, with the credentials that the graph has for it."""

import json
import subprocess

from stackwire import Graph, Invalid, StackwireError
from stackwire.kit.documents import SourcedManifest
from stackwire_engine import Engine
from stackwire_engine.reporting.events import Listener

_LISTING = ("kubectl", "get", "--raw", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
_LONGEST_WAIT = 120


def crds_in_cluster(graph: Graph, instance: str | None, emit: Listener) -> list[SourcedManifest]:
    name = instance or _only_cluster(graph)
    with Engine(graph, on_event=emit).terminal(name, _LISTING, name="kubectl") as launch:
        done = subprocess.run(
            [*launch.argv, f"--request-timeout={_LONGEST_WAIT}s"],
            env=launch.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise StackwireError(f"the CRDs of '{name}' cannot be listed: {said}", "Add them as files.")
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return [SourcedManifest(name, each | head) for each in json.loads(done.stdout)["items"]]


def _only_cluster(graph: Graph) -> str:
    names = [name for name, each in graph.declared.items() if "cluster" in each.unit.output_ports]
    if not names:
        raise Invalid("the graph has no cluster", "Add a `k8s.existing-cluster` first.")
    if len(names) > 1:
        raise Invalid("the graph has several clusters", f"Say which, like `--cluster {names[0]}`.")
    return names[0]
