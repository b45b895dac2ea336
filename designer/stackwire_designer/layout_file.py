"""The `.layout.json` file beside a graph, which stores card positions and groups.

Only the designer uses the layout. It has no effect on plans.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Point = tuple[int, int]

# Format 1 files are ignored: their positions assume cards of equal width and no frames.
_FORMAT = 2


@dataclass(frozen=True)
class SavedLayout:
    """The card positions and groups that the user chose in the designer."""

    positions: Mapping[str, Point] = field(default_factory=dict)
    """The top left corner of each card. Empty while the layout is automatic."""
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path) -> "SavedLayout":
        """Read a layout file. A missing or invalid file gives an empty, automatic layout."""
        try:
            return cls.from_json(json.loads(file.read_bytes()))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError):
            return cls()

    @classmethod
    def from_json(cls, document: Any) -> "SavedLayout":
        if document["format"] != _FORMAT:
            return cls()
        return cls(
            {str(name): (int(x), int(y)) for name, (x, y) in document["positions"].items()},
            {
                str(name): tuple(map(str, members))
                for name, members in document.get("groups", {}).items()
            },
        )

    @property
    def text(self) -> str:
        """The layout as JSON, with one line per card, so that moving a card changes one line."""
        positions = _json_one_entry_per_line(self.positions)
        groups = _json_one_entry_per_line(self.groups)
        return f'{{"format": {_FORMAT}, "positions": {positions}, "groups": {groups}}}\n'

    def renamed(self, old: str, new: str) -> "SavedLayout":
        return SavedLayout(
            {new if name == old else name: at for name, at in self.positions.items()},
            {
                group: tuple(new if name == old else name for name in members)
                for group, members in self.groups.items()
            },
        )


def layout_file(graph_path: Path) -> Path:
    return graph_path.with_name(f"{graph_path.stem}.layout.json")


def _json_one_entry_per_line(entries: Mapping[str, object]) -> str:
    lines = [f"  {json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries)]
    return "{\n" + ",\n".join(lines) + "\n}" if lines else "{}"
