"""The lookup that stands for one export of another graph. The engine runs it itself."""

from stackwire.contract import unit

IMPORTED = "value"
"""Its one output, whose type is the export's."""


class ImportUnit(unit.Unit, type="stackwire.import", lookup=True):
    """An export of another graph."""

    class Args(unit.Args):
        export: str
        environment: str
        graph: str | None = None
        backend: str | None = None
        name: str | None = None
