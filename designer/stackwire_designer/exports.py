"""Formats Kubernetes manifests as YAML, and graphs as Mermaid or Graphviz diagrams."""

from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from stackwire import Graph
from stackwire.contract.wire import port_label, wires_in
from stackwire.document.writing import reads_as_text


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML leaves `y` and `1e3` unquoted, which kubectl would not read as strings.
        quoting = None if reads_as_text(data) else '"'
        style = "|" if "\n" in data else quoting
        if not data.replace("\n", "").isprintable():
            style = '"'  # Only this style escapes, and so preserves, Unicode line breaks.
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def manifests_text(manifests: Iterable[dict[str, Any]]) -> str:
    return yaml.dump_all(
        manifests,
        Dumper=_Dumper,
        sort_keys=False,
        explicit_start=True,
        allow_unicode=True,
        width=1 << 20,
    )


def mermaid(graph: Graph) -> str:
    nodes = _nodes(graph)
    # Use generated ids, because an instance name such as `end` is a Mermaid keyword.
    ids = {name: f"n{index}" for index, name in enumerate(nodes)}
    boxes = (f'  {ids[name]}["{name}<br/>{kind}"]' for name, kind in nodes.items())
    arrows = (
        f'  {ids[source]} -->|"{port}"| {ids[target]}' for source, target, port in _edges(graph)
    )
    return "\n".join(["flowchart LR", *boxes, *arrows, ""])


def dot(graph: Graph) -> str:
    boxes = (f'  "{name}" [label="{name}\\n{kind}"];' for name, kind in _nodes(graph).items())
    arrows = (
        f'  "{source}" -> "{target}" [label="{port}"];' for source, target, port in _edges(graph)
    )
    return "\n".join(
        [
            f'digraph "{graph.name}" {{',
            "  rankdir=LR;",
            "  node [shape=box, style=rounded];",
            *boxes,
            *arrows,
            "}",
            "",
        ]
    )


def _nodes(graph: Graph) -> dict[str, str]:
    """Map each instance name to its unit type, and each imported wire source to "import"."""
    declared = {name: instance.unit.unit_type for name, instance in graph.declared.items()}
    return {source: "import" for source, _, _ in _edges(graph) if source not in declared} | declared


def _edges(graph: Graph) -> Iterator[tuple[str, str, str]]:
    for name, instance in graph.declared.items():
        for port, wiring in instance.inputs.items():
            yield from ((wire.instance, name, port_label(port)) for wire in wires_in(wiring))
