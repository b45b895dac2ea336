"""Reads a chart's `values.yaml` for its values and for the comments that explain them."""

import re
from pathlib import Path

from stackwire.document.editing import source_lines
from stackwire.document.files import BadText, read_text
from stackwire.document.kubectl_yaml import as_kubectl_reads
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, parse
from stackwire_designer.adding.json_schemas import Preset

_PARAMETER = re.compile(r"^\s*#+ @param (\S+) (?:\[[^]]*\] )?(.*)", re.MULTILINE)


def presets_in(file: Path) -> Preset:
    if not file.exists():
        return Preset({})
    text = read_text(file).text
    nodes = parse(text, [], last_key_wins=True)
    if nodes and not isinstance(nodes[0], YamlMap):
        raise BadText(nodes[0].line, "the values are not a map", "Write `name: value` pairs.")
    return _Comments(text).preset(nodes[0], "", "") if nodes else Preset({})


class _Comments:
    def __init__(self, text: str) -> None:
        self._lines = source_lines(text)
        self._by_path: dict[str, str] = dict(_PARAMETER.findall(text))
        """Bitnami's charts say which value each comment is about."""

    def preset(self, node: YamlNode, path: str, doc: str) -> Preset:
        if not isinstance(node, YamlMap):
            value = as_kubectl_reads(node, keeps_nulls=True)
            return Preset(value, doc, is_null=value is None)
        children = {}
        for name, child in node.values.items():
            inner = f"{path}.{name}".removeprefix(".")
            said = self._by_path.get(inner) or self._above(node.keys[name]) or self._after(child)
            children[name] = self.preset(child, inner, said)
        return Preset({}, doc, children)

    def _above(self, key: Scalar) -> str:
        """Return the comment above a key. One that is indented further is the last key's."""
        comment = []
        for line in reversed(self._lines[: key.line - 1]):
            if not line.startswith(" " * key.start.column + "#"):
                break
            text = line.strip().lstrip("#").strip()
            if not text.startswith("@"):
                comment.append(text.removeprefix("-- "))
            if text.startswith("-- "):
                break  # With this, helm-docs marks where a value's own comment begins.
        return " ".join(reversed(comment))

    def _after(self, value: YamlNode) -> str:
        if value.line != value.end.line or value.is_blank:
            return ""
        rest = self._lines[value.end.line - 1][value.end.column :].strip()
        return rest.lstrip("#").strip() if rest.startswith("#") else ""
