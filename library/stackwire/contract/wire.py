"""Wires: references to instances' outputs, used in place of entities until the graph runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Wire:
    """A reference to one output of one instance."""

    instance: str
    output: str

    def __str__(self) -> str:
        return f"{self.instance}.{self.output}"


Wiring = Wire | list[Wire] | dict[str, Wire]

ORDER_PORT = "$after"
"""The hidden input for wires that only set the run order, and pass no entity to the program."""
VALUE_PORT = "$from"
"""The hidden input for wires that `${{ from.… }}` in args reads. The program does not get them."""


def port_label(port: str) -> str:
    """Return an input's name for display, without the `$` that hidden inputs start with."""
    return port.removeprefix("$")


def wires_in(wiring: object) -> Iterator[Wire]:
    """Yield every wire in a single wire, or in nested lists and maps of wires."""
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
