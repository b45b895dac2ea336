"""How far loops, vars and includes may make a graph grow."""

from dataclasses import dataclass

from stackwire.document.files import MAX_BYTES, BadText
from stackwire.document.nodes import MAX_NODES, MAX_REPEATED_TEXT

MAX_LOOP_ITEMS = 1_000
MAX_MADE_INSTANCES = 5_000
MAX_NESTING = 10
"""Of composites within composites, and of files that include files."""
MAX_INCLUDED_FILES = 100


class TooLarge(BadText):
    """A limit is passed. Reading stops at once."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause, "Make it smaller, or split the graph.")


@dataclass
class Budget:
    """What one environment has grown by so far."""

    values: int = 0
    characters: int = 0
    repeated: int = 0
    """The characters of the values that are used again."""
    instances: int = 0

    def spend(
        self,
        line: int,
        *,
        values: int = 0,
        characters: int = 0,
        repeated: int = 0,
        instances: int = 0,
    ) -> None:
        self.repeated += repeated
        self.values += values
        self.characters += characters
        self.instances += instances
        if self.instances > MAX_MADE_INSTANCES:
            cause = f"loops and composites make more than {MAX_MADE_INSTANCES:,} instances"
            raise TooLarge(line, cause)
        if self.values > MAX_NODES:
            raise TooLarge(line, f"vars and loops make more than {MAX_NODES:,} values")
        if self.characters > MAX_BYTES:
            raise TooLarge(line, f"expressions make more than {MAX_BYTES >> 20} MiB of text")
        if self.repeated > MAX_REPEATED_TEXT:
            cause = f"vars and loops repeat more than {MAX_REPEATED_TEXT >> 20} MiB of text"
            raise TooLarge(line, cause)
