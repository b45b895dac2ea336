"""Tab completion in forms, for wire names, config keys and `${{ }}` expressions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from stackwire import Graph
from stackwire.contract.unit import wired_inputs
from stackwire.graph.expand.expressions import OPENING
from stackwire.graph.outline import Outline, source_of, wires_of
from stackwire_designer.tui.forms.rows import Body, RowPath
from stackwire_designer.tui.model.edits import is_wire_name_arg
from stackwire_designer.tui.model.environments import value_at

_PARTIAL_WORD = re.compile(r"[\w./-]*$")
_KEY_BEFORE = re.compile(r"(\w+): +\[?$")
_CONFIG = re.compile(r"\bconfig: +([\w-]+)")


@dataclass(frozen=True)
class Completer:
    name: str
    outline: Outline
    graph: Graph | None
    var_names: list[str]

    def completions(self, before: str, path: RowPath, body: Body) -> tuple[str, list[str]]:
        """Return the partial word at the end of `before`, and its possible completions."""
        prefix = _PARTIAL_WORD.findall(before)[0]
        head = before.removesuffix(prefix)
        if head.rstrip().endswith(OPENING) and self.outline.has_expressions:
            words = list(self._references(prefix, body))
        else:
            key = _KEY_BEFORE.search(head)
            words = list(self._names((*path, key[1]) if key else path, head, body))
        return prefix, [
            word for word in dict.fromkeys(words) if word.startswith(prefix) and word != prefix
        ]

    def _references(self, prefix: str, body: Body) -> Iterator[str]:
        """Yield completions for a reference in `${{ }}`, up to the segment that is being typed."""
        root, *steps = prefix.split(".")
        if not steps:
            yield from ("vars.", "from.", "environment", *["each."] * ("for_each" in body))
        elif root == "vars":
            yield from (f"vars.{name}" for name in self.var_names)
        elif root == "each":
            yield from ("each.key", "each.value")
        elif root == "from" and len(steps) == 1:
            later = self.outline.downstream(self.name)
            yield from (f"from.{name}." for name in self.outline.nodes if name not in later)
        elif root == "from" and (source := self.outline.nodes.get(steps[0])) and source.unit:
            for output, port in source.unit.output_ports.items():
                stem = f"from.{source.name}.{output}."
                fields = port.entity.model_fields if len(steps) > 2 else [""]
                yield from (stem + field for field in fields)

    def _names(self, path: RowPath, head: str, body: Body) -> Iterator[str]:
        inputs = body.get("inputs")
        wires = {
            port: {label or source_of(wire): wire for label, wire in wires_of(given)}
            for port, given in (inputs.items() if isinstance(inputs, dict) else ())
        }
        for port, named in wires.items():
            if is_wire_name_arg(port, path):
                yield from named
        if "mounts" in path:
            for own in (value_at(body, ("args", key)) for key in ("volumes", "claims")):
                yield from own if isinstance(own, dict) else ()
        if path[-1:] == ("key",):
            typed = _CONFIG.search(head)
            config = typed[1] if typed else value_at(body, (*path[:-1], "config"))
            yield from self._keys_of(wires.get("config", {}).get(str(config), ""))

    def _keys_of(self, wire: str) -> list[str]:
        source = self.graph.instances.get(source_of(wire)) if self.graph else None
        if not (source and source.unit.output_ports):
            return []
        output = wire.partition(".")[2] or next(iter(source.unit.output_ports))
        foreseen = source.unit.foresee(
            output, source.args, wired_inputs(source.unit, source.inputs)
        )
        return list((foreseen or {}).get("keys", ()))


def common_prefix(words: list[str]) -> str:
    columns = zip(*words, strict=False)
    length = next((at for at, letters in enumerate(columns) if len(set(letters)) > 1), None)
    return min(words, key=len, default="")[:length]
