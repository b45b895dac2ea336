"""Findings that `check` reports, and that do not keep a graph from being read.

Release 0.1.0 took graphs with such mistakes, and may have deployed a part of them. `status` and
`destroy` must still open those.
"""

from dataclasses import dataclass

from stackwire.contract.errors import Invalid


@dataclass(frozen=True)
class Remark:
    """One finding of `Unit.review`. Unless it is a warning, `check` fails."""

    fault: Invalid
    is_warning: bool = False
