"""The last line of defence: takes known secrets out of text that comes from programs and tools."""

import json
from base64 import b64encode
from collections.abc import Callable

from stackwire.contract.secret import MASK, hidden_text
from stackwire.values.tree import Tree, leaves, map_leaves

# Masking anything shorter would garble every message, and hide nothing.
_SHORTEST_VALUE = 4
_SHORTEST_LINE = 16


Redactor = Callable[[str], str]


def redact(text: str, holders: Tree) -> str:
    """Mask every secret and credential in `holders`, as it is and as it is commonly encoded."""
    return redactor(holders)(text)


def redact_tree(tree: Tree, holders: Tree) -> Tree:
    masked = redactor(holders)
    return map_leaves(tree, lambda leaf: masked(leaf) if isinstance(leaf, str) else leaf)


def redactor(holders: Tree) -> Redactor:
    """Return what masks the secrets that `holders` has now. For many texts, it looks only once."""
    longest_first = sorted(_forms(holders), key=len, reverse=True)

    def masked(text: str) -> str:
        for form in longest_first:
            text = text.replace(form, MASK)
        return text

    return masked


def _forms(holders: Tree) -> set[str]:
    forms = set()
    for leaf in leaves(holders):
        value = hidden_text(leaf)
        if value and len(value.strip()) >= _SHORTEST_VALUE:
            forms |= {
                value.strip(),
                b64encode(value.encode()).decode(),
                json.dumps(value)[1:-1],
                repr(value)[1:-1],
            }
            forms |= {
                line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_LINE
            }
    return forms
