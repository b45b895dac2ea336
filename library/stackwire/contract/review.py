"""Findings that `check` reports, and that do not keep a graph from being read.

Release 0.1.0 took graphs with such mistakes, and may have deployed a part of them. `status` and
`destroy` must still open those.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

from stackwire.contract.errors import Invalid
from stackwire.contract.wire import Wire

OWN_INSTANCE = Wire("", "")
"""In `Unit.review`, pass this to `foresee` for what is known of the reviewed instance itself."""


@dataclass(frozen=True)
class Remark:
    """One finding of `Unit.review`. Unless it is a warning, `check` fails."""

    fault: Invalid
    is_warning: bool = False
    conflict_key: Hashable = field(default=None, kw_only=True)
    """If set, the fault counts only when an earlier instance has a remark with the same key.

    That instance's name is put before the cause, and `preview` and `run-graph` refuse too.
    """
    conflict_value: Hashable = field(default=None, kw_only=True)
    """If set, instances that have the same value do not conflict."""
