"""Placeholders for the values that are not known during an import."""

import re

from stackwire.document.writing import EXPLICIT_NULL
from stackwire.graph.expand.expressions import escaped
from stackwire.values.tree import map_leaves
from stackwire_importers.draft import Draft, Expression

PLACEHOLDER = re.compile("\ue000([A-Za-z_][A-Za-z0-9_]*)\ue001")
"""Matches a placeholder, whose delimiters are private-use characters that Compose passes on."""


def placeholder(name: str) -> str:
    return f"\ue000{name}\ue001"


def declare_vars(draft: Draft, defaults: dict[str, str]) -> None:
    """Replace the placeholders that are left in the draft with vars of the graph."""
    names: dict[str, None] = {}

    def filled(leaf: object) -> object:
        if not (isinstance(leaf, str) and PLACEHOLDER.search(leaf)):
            return leaf
        pieces = PLACEHOLDER.split(leaf)
        used = [name.lstrip("_") or "value" for name in pieces[1::2]]
        names.update(dict.fromkeys(used))
        pieces[::2] = map(escaped, pieces[::2])
        pieces[1::2] = (f"${{{{ vars.{name} }}}}" for name in used)
        return Expression("".join(pieces))

    draft.instances = map_leaves(draft.instances, filled)
    if names:
        draft.sections["vars"] = {name: defaults.get(name, EXPLICIT_NULL) for name in names}
    if missing := [name for name in names if name not in defaults]:
        draft.blockers.append(f"Give these vars a value, or pass --var: {', '.join(missing)}")
    for notes in (draft.notes, draft.blockers):
        notes[:] = dict.fromkeys(PLACEHOLDER.sub(r"${\1}", note) for note in notes)
