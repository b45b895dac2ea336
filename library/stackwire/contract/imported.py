"""The built-in lookup that reads one export of another graph. It has no program: the engine runs
it.
"""

from stackwire.contract import unit

IMPORTED = "value"
"""The name of an `ImportUnit`'s only output, which has the type of the export."""


class ImportUnit(unit.Unit, type="stackwire.import", lookup=True):
    """Reads an output that another graph exports."""

    class Args(unit.Args):
        export: str
        environment: str
        graph: str | None = None
        backend: str | None = None
        name: str | None = None
