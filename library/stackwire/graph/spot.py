"""Where in a graph file something is."""

from dataclasses import dataclass, replace

from stackwire.document.nodes import YamlList, YamlMap, YamlNode

Location = tuple[str | int, ...]


@dataclass(frozen=True)
class Spot:
    """A place in the file, both in words and as data."""

    label: str = ""
    """As messages name it, like `web.args.ports[0]`."""
    line: int = 0
    instance: str | None = None
    path: Location = ()
    """From the instance, or else from the top of the file."""

    @classmethod
    def of_instance(cls, name: str, line: int) -> "Spot":
        return cls(name, line, name)

    def __truediv__(self, step: str | int) -> "Spot":
        """Return the spot one key or index further in."""
        if isinstance(step, int):
            label = f"{self.label}[{step}]"
        else:
            label = f"{self.label}.{step}" if self.label else step
        return replace(self, label=label, path=(*self.path, step))

    def on(self, line: int) -> "Spot":
        return replace(self, line=line)


def descend(node: YamlNode, location: Location, spot: Spot) -> tuple[YamlNode, Spot]:
    """Follow a location into a node, and skip the steps that the text does not have."""
    for step in location:
        if isinstance(node, YamlMap) and isinstance(step, str) and step in node.values:
            key = node.keys[step]
            node = node.values[step]
            spot = (spot / step).on(node.line if node.is_passed_in else key.line)
        elif isinstance(node, YamlList) and isinstance(step, int) and step < len(node.items):
            node = node.items[step]
            spot = (spot / step).on(node.line)
    return node, spot
