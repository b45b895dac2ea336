"""References to outputs. In a builder or a composite they stand where entities will be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Wire:
    instance: str
    output: str

    def __str__(self) -> str:
        return f"{self.instance}.{self.output}"


Wiring = Wire | list[Wire] | dict[str, Wire]

ORDER_PORT = "$after"
"""Among an instance's inputs, the wires that only say what runs first. They name no output."""
VALUE_PORT = "$from"
"""Among an instance's inputs, the wires that its args read. Its program does not get them."""


def port_label(port: str) -> str:
    """Return a port's name as users know it."""
    return port.removeprefix("$")


def wires_in(wiring: object) -> Iterator[Wire]:
    """Yield the wires in what one port, or a map of ports, is given."""
    if isinstance(wiring, Wire):
        yield wiring
    elif isinstance(wiring, list | dict):
        for item in wiring.values() if isinstance(wiring, dict) else wiring:
            yield from wires_in(item)


def map_wires(wiring: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(wiring, dict):
        return {name: map_wires(item, change) for name, item in wiring.items()}
    if isinstance(wiring, list):
        return [map_wires(item, change) for item in wiring]
    return change(wiring)
