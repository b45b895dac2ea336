"""Moves instances of a graph into a YAML composite, without changing what the graph deploys."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from stackwire.contract.errors import GraphError, Invalid
from stackwire.document.editing import node_data, root_of, set_in_text, source_lines
from stackwire.document.files import write_atomically
from stackwire.document.nodes import YamlMap
from stackwire.document.writing import document_text
from stackwire.graph.model import FORMAT
from stackwire.graph.outline import FROM, Link, Outline, outline_of, wires_to_input
from stackwire.graph.read.settings import check_name
from stackwire.graph.read.wiring import AFTER, ports_of
from stackwire.graph.rewrite import effective_config
from stackwire.values.tree import map_leaves

_EXPRESSION = re.compile(r"(?<!\$)\$\{\{\s*(?P<root>vars|from)\.(?P<name>[-\w]+)(?P<rest>.*?)\}\}")
_COMMENT = re.compile(r"(?<!\S)#[^\r\n]*")
_PREFIX_VAR = "id_prefix"


def extract_composite(text: str, path: Path, names: Collection[str], name: str) -> str:
    """Write the composite `NAME.yaml`, and return the graph's text that uses the composite.

    The children keep their ids, so no object is replaced. Raises, and leaves no file, if any
    environment would deploy something else.
    """
    outline = outline_of(text, path.parent)
    file = path.with_name(f"{check_name(name)}.yaml")
    if not outline.has_expressions:
        raise Invalid("a graph of format 1 has no composites", "Run `stackwire upgrade` first.")
    if name in outline.nodes.keys() - names:
        raise Invalid(f"{name} is the name of an instance", "Choose another name.")
    before = effective_config(text, path)
    extraction = _Extraction(outline, names, name)
    new_text = extraction.graph_text(text, file.name)
    content = extraction.composite_text(text).encode()
    is_new = not file.exists()  # After an undo, the same file exists already.
    if not is_new and file.read_bytes() != content:
        raise Invalid(f"{file.name} exists already", "Choose another name, or delete the file.")
    write_atomically(file, content)
    cause = "the deployment would change"
    try:
        if effective_config(new_text, path) == before:
            return new_text
    except GraphError as error:
        cause = error.problems[0].cause
    if is_new:
        file.unlink()
    raise Invalid(
        f"these instances cannot become a composite: {cause}",
        "Also select the instances that lie between them. An environment's wires, or a wire to a "
        "loop, must be moved by hand.",
    )


class _Extraction:
    def __init__(self, outline: Outline, names: Collection[str], name: str) -> None:
        self._outline = outline
        self._names = [child for child in outline.nodes if child in names]
        self._name = name
        self._args: dict[str, str] = {_PREFIX_VAR: ""}
        self._wires: dict[str, str] = {}
        self._inputs: dict[str, str] = {}
        self._outputs: dict[str, str] = {}
        self._children = {child: self._child(child) for child in self._names}

    def composite_text(self, graph_text: str) -> str:
        """Return the composite's file. Each child's comments are collected above the child."""
        sections = {
            "format": FORMAT,
            "doc": f"Has {', '.join(self._names)}. Each use needs its own `{_PREFIX_VAR}`.",
            "vars": dict.fromkeys(self._args),
            "inputs": self._inputs,
            "instances": self._children,
            "outputs": self._outputs,
        }
        text = document_text({key: section for key, section in sections.items() if section})
        lines = source_lines(text)
        keys = root_of(text).values["instances"]
        assert isinstance(keys, YamlMap)
        for child in reversed(self._names):
            rest = set_in_text(graph_text, ("instances", child), None)
            lost = Counter(_COMMENT.findall(graph_text)) - Counter(_COMMENT.findall(rest))
            comments = (f"  {comment}\n" for comment in lost if comment not in text)
            lines.insert(keys.keys[child].line - 1, "".join(comments))
        return "".join(lines)

    def graph_text(self, text: str, file_name: str) -> str:
        unit_type = f"{self._outline.name}.{self._name}"
        for node in self._outline.nodes.values():
            if node.name not in self._names:
                text = set_in_text(text, ("instances", node.name), self._user(node.name))
        for key, environment in node_data(root_of(text)).get("environments", {}).items():
            overrides = environment.get("instances", {}) if isinstance(environment, dict) else {}
            for target in overrides:
                if target.partition("/")[0] in self._names:
                    path = "environments", key, "instances"
                    text = set_in_text(text, (*path, f"{self._name}/{target}"), overrides[target])
                    text = set_in_text(text, (*path, target), None)
        for export, wire in node_data(root_of(text)).get("exports", {}).items():
            source, _, output = str(wire).partition(".")
            if source in self._names:
                text = set_in_text(text, ("exports", export), self._output_for(source, output))
        for child in reversed(self._names):
            text = set_in_text(text, ("instances", child), None)
        body = {"unit": unit_type, "inputs": self._wires, "args": self._args}
        text = set_in_text(
            text, ("instances", self._name), {key: body[key] for key in body if body[key]}
        )
        return set_in_text(text, ("units", unit_type), file_name)

    def _child(self, name: str) -> dict[str, Any]:
        """Return an instance's body inside the composite, which reads nothing outside directly."""
        node = self._outline.nodes[name]
        body: dict[str, Any] = map_leaves(node.body, self._with_vars)
        links = [link for link in node.links if link.port != FROM]
        outer = {link: self._input_for(link) for link in links if link.source not in self._names}
        inputs = body.get("inputs", {}) | self._rewired(name, outer)
        inputs |= {link.port: link.source for link in links if link.port not in inputs}
        own_id = f"${{{{ vars.{_PREFIX_VAR} }}}}{body.get('id', name)}"
        first = {"unit": body["unit"], "id": own_id} | ({"inputs": inputs} if inputs else {})
        return first | body | first

    def _user(self, name: str) -> dict[str, Any]:
        """Return the body of an instance that stays outside, wired to the composite's outputs."""
        node = self._outline.nodes[name]
        inner = {
            link: self._output_for(link.source, link.output)
            for link in node.links
            if link.source in self._names and link.port != FROM
        }
        body: dict[str, Any] = map_leaves(node.body, self._with_outputs)
        rewired = self._rewired(name, inner)
        return body | {"inputs": body.get("inputs", {}) | rewired} if rewired else body

    def _rewired(self, name: str, wires: dict[Link, str]) -> dict[str, Any]:
        """Return the inputs that have one of these links. A wire in a map keeps its name."""
        inputs = {}
        for port in dict.fromkeys(link.port for link in wires):
            shape = ports_of(self._outline.unit_of(name))[port].shape
            pairs = []
            for link in self._outline.nodes[name].links:
                if link.port == port:
                    wire = wires.get(link) or _written(link)
                    label = link.label or link.source
                    is_implied = shape != "map" or label == wire.partition(".")[0]
                    pairs.append((None if is_implied else label, wire))
            inputs[port] = wires_to_input(pairs, [] if shape in ("list", "map") else None)
        return inputs

    def _input_for(self, link: Link) -> str:
        wire = _written(link)
        wanted = link.port if link.port in ("cluster", "namespace") else link.source
        name = wanted if self._wires.get(wanted, wire) == wire else wire.replace(".", "-")
        entity = self._outline.entity_of(link)
        self._wires[name] = wire
        self._inputs[name] = entity.entity_type if entity else AFTER.entity.entity_type
        return name

    def _output_for(self, child: str, output: str) -> str:
        output = output or next(iter(self._outline.unit_of(child).output_ports), "")
        self._outputs[f"{child}-{output}"] = f"{child}.{output}"
        return f"{self._name}.{child}-{output}"

    def _with_vars(self, leaf: Any) -> Any:
        """Replace each expression that reads the outer graph with a var of the composite."""

        def as_var(found: re.Match[str]) -> str:
            if found["root"] == "from" and found["name"] in self._names:
                return found[0]
            name = re.sub(r"\W+", "_", found["name"] + found["rest"]).strip("_")
            self._args[name] = found[0]
            return f"${{{{ vars.{name} }}}}"

        return _replaced(leaf, as_var)

    def _with_outputs(self, leaf: Any) -> Any:
        def from_composite(found: re.Match[str]) -> str:
            steps = re.fullmatch(r"\.([-\w]+)(.*)", found["rest"])
            if not (steps and found["root"] == "from" and found["name"] in self._names):
                return found[0]
            return f"${{{{ from.{self._output_for(found['name'], steps[1])}{steps[2]}}}}}"

        return _replaced(leaf, from_composite)


def _replaced(leaf: Any, replace: Callable[[re.Match[str]], str]) -> Any:
    has_expression = isinstance(leaf, str) and _EXPRESSION.search(leaf)
    return _EXPRESSION.sub(replace, leaf) if has_expression else leaf


def _written(link: Link) -> str:
    return f"{link.source}.{link.output}" if link.output else link.source
