"""Composites: units whose body adds and wires other instances."""

from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast

from stackwire.contract.errors import Invalid
from stackwire.contract.unit import Args, Inputs, Outputs, Unit
from stackwire.contract.wire import Wire, Wiring

A = TypeVar("A", bound=Args)
I = TypeVar("I", bound=Inputs)  # noqa: E741
O = TypeVar("O", bound=Outputs)  # noqa: E741
A_co = TypeVar("A_co", bound=Args, covariant=True)
I_co = TypeVar("I_co", bound=Inputs, covariant=True)
O_co = TypeVar("O_co", bound=Outputs, covariant=True)


class Declaration(Protocol[A_co, I_co, O_co]):
    """A unit, as a type checker sees it."""

    @property
    def Args(self) -> type[A_co]: ...  # noqa: N802
    @property
    def Inputs(self) -> type[I_co]: ...  # noqa: N802
    @property
    def Outputs(self) -> type[O_co]: ...  # noqa: N802


@dataclass(frozen=True)
class Part:
    id: str | None
    unit: type[Unit]
    args: Args | None
    inputs: dict[str, Wiring]


@dataclass
class Parts:
    """Collects a composite's children."""

    id: str
    """The composite's id. A child's is by default `ID-NAME`."""
    _prefix: str
    _added: dict[str, Part] = field(default_factory=dict)

    def add(
        self,
        name: str,
        unit: type[Declaration[A, I, O]],
        args: A | None = None,
        inputs: I | None = None,
        *,
        id: str | None = None,
    ) -> O:
        """Add a child. Its outputs are references, to pass on as inputs or outputs."""
        return add_part(
            self._added, self._prefix + name, unit, args, inputs, id or f"{self.id}-{name}"
        )


class Composite(Unit, type="stackwire.composite"):
    """A unit made of others. Its children are planned, skipped and pruned as any instance is.

    `compose` runs when the graph is read, so `inputs` holds references: it can pass them on, and
    see which are wired.
    """

    @classmethod
    def compose(cls, parts: Parts, args: Any, inputs: Any) -> Outputs:
        """Add the children to `parts`, and return those of their outputs that are passed on."""
        raise Invalid(f"the composite {cls.unit_type} has no `compose` method", "Give it one.")


def add_part(
    added: dict[str, Part],
    name: str,
    declared: type[Declaration[A, I, O]],
    args: A | None,
    inputs: I | None,
    id: str | None,
) -> O:
    unit = cast(type[Unit], declared)
    if name in added:
        raise Invalid(f"there already is an instance {name!r}", "Choose another name.")
    for given, expected in ((args, unit.Args), (inputs, unit.Inputs)):
        if given is not None and not isinstance(given, expected):
            raise Invalid(
                f"{name}: {type(given).__qualname__} is not for {unit.unit_type}",
                f"Pass {expected.__qualname__}.",
            )
    wiring = {port: value for port, value in inputs or () if value}
    for port, value in wiring.items():
        listed = value if isinstance(value, list) else [value]
        items = value.values() if isinstance(value, dict) else listed
        if not all(isinstance(item, Wire) for item in items):
            raise Invalid(
                f"{name}: the input '{port}' is given a value",
                "Give it an output of another instance.",
            )
    added[name] = Part(id, unit, args, wiring)
    references: dict[str, Any] = {port: Wire(name, port) for port in unit.output_ports}
    return cast(O, unit.Outputs.model_construct(None, **references))
